#include <algorithm>
#include <deque>
#include <exception>

#include <fmt/core.h>
#include <zip.h>

#include <halfulp/numerics.hpp>

#include "io/json.hpp"
#include "io/npy.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

/// Refuses a name that would not be read back.
std::string member_name(const std::string& key) {
  require_utf8(key);
  std::string name = key + ".npy";
  // libzip takes a name with a control character for damage.
  const auto is_control = [](unsigned char letter) {
    return letter < ' ' && letter != '\t' && letter != '\n' && letter != '\r';
  };
  if (name.size() > 0xffff || is_archivers_own(name) || std::any_of(name.begin(), name.end(), is_control)) {
    throw NameError(
        fmt::format(".npz cannot hold the name {}; write safetensors", in_quotes(key.substr(0, 80))));
  }
  return name;
}

/// An array as an .npy file, which libzip reads.
struct Member {
  std::string name, header;
  std::uint64_t size;
  std::exception_ptr& failure;
  std::vector<Tensor> pieces;
  std::size_t next = 0;
  std::optional<Tensor> packed;
  std::string_view unread;

  zip_int64_t answer(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) *static_cast<zip_stat_t*>(data) = {.valid = ZIP_STAT_SIZE, .size = size};
    if (command == ZIP_SOURCE_OPEN) unread = header;
    if (command == ZIP_SOURCE_CLOSE) packed.reset();
    if (command != ZIP_SOURCE_READ) return 0;
    if (unread.empty() && next < pieces.size())
      unread = bytes_in(packed.emplace(pieces[next++].contiguous()));
    const std::size_t count = unread.copy(static_cast<char*>(data), length);
    unread.remove_prefix(count);
    return count;
  }
};

/// A sink as an empty archive, which libzip writes.
struct Destination {
  Sink& sink;
  std::exception_ptr& failure;
  zip_int64_t position = 0, end = 0;

  zip_int64_t answer(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_WRITABLE;
    if (command == ZIP_SOURCE_TELL_WRITE) return position;
    if (command == ZIP_SOURCE_SEEK_WRITE)
      position = zip_source_seek_compute_offset(position, end, data, length, nullptr);
    if (command != ZIP_SOURCE_WRITE) return position < 0 ? -1 : 0;
    const std::string_view bytes(static_cast<const char*>(data), length);
    position < end ? sink.rewrite(position, bytes) : sink.write(bytes);
    end = std::max(end, position += length);
    return length;
  }
};

/// An exception cannot pass through C, so it waits in `failure`.
template <class Source>
zip_int64_t callback(void* source, void* data, zip_uint64_t length, zip_source_cmd_t command) try {
  return static_cast<Source*>(source)->answer(data, length, command);
} catch (...) {
  static_cast<Source*>(source)->failure = std::current_exception();
  return -1;
}

}  // namespace

void write_npz(Sink& sink, const NamedTensors& tensors) {
  const std::string comment = fmt::format("halfulp.contract={}", contract_version);
  // libzip writes no archive without members. That is the last record alone, which ends in the comment.
  if (tensors.empty())
    return sink.write(fmt::format("PK\5\6{}{:c}{}{}", std::string(16, 0), comment.size(), '\0', comment));

  std::exception_ptr failure;
  std::deque<Member> members;
  double total = 0;
  for (const auto& [key, tensor] : tensors) {
    const std::string header = npy_header_of(tensor.type());
    members.push_back(
        {member_name(key), header, header.size() + tensor.size() * size_of(tensor.dtype()), failure});
    total += static_cast<double>(members.back().size);
  }
  sink.expect(total);

  Destination destination{sink, failure};
  zip_source_t* target = zip_source_function_create(callback<Destination>, &destination, nullptr);
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip(zip_open_from_source(target, ZIP_TRUNCATE, nullptr),
                                                     zip_discard);
  if (!zip) throw std::bad_alloc();
  const auto require = [&](zip_int64_t status) {
    if (failure) std::rethrow_exception(failure);
    if (status < 0)
      throw FileError(
          fmt::format("cannot write the archive ({}); write safetensors", zip_strerror(zip.get())));
  };
  for (std::size_t index = 0; const auto& [key, tensor] : tensors) {
    Member& member = members[index];
    member.pieces = pieces_of(tensor);
    require(zip_file_add(zip.get(), member.name.c_str(),
                         zip_source_function(zip.get(), callback<Member>, &member), ZIP_FL_ENC_UTF_8));
    require(zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0));
    // Noon on the first day of 1980, so that equal tensors give equal files.
    require(zip_file_set_dostime(zip.get(), index++, 12 << 11, 1 << 5 | 1, 0));
  }
  require(zip_set_archive_comment(zip.get(), comment.data(), comment.size()));
  const int status = zip_close(zip.get());
  if (status == 0) std::ignore = zip.release();
  require(status);
}

}  // namespace halfulp::io
