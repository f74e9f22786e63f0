// Reads an .npy file, or a zip archive of them.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>

#include <fmt/core.h>
#include <zip.h>

#include "io/npy.hpp"
#include "io/outputs.hpp"
#include "io/pickles.hpp"
#include "io/tensor_file.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

class Archive {
 public:
  explicit Archive(Bytes bytes) : bytes_(std::move(bytes)) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* source = zip_source_buffer_create(bytes_.data.data(), bytes_.data.size(), 0, &error);
    if (source != nullptr) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (!zip_) {
      zip_source_free(source);
      throw FileError(fmt::format("{} is a truncated or damaged .npz or .pt file ({}); copy or save it again",
                                  in_quotes(bytes_.path), printable(cause)));
    }
  }

  std::int64_t size() const { return zip_get_num_entries(zip_.get(), 0); }

  std::string name(std::int64_t index) const {
    const char* name = zip_get_name(zip_.get(), index, ZIP_FL_ENC_GUESS);
    return name != nullptr ? name : "";
  }

  /// Calls `use` with the stream that stands at the elements of an array, and its header.
  template <class Use>
  auto visit(std::int64_t index, const Use& use) {
    const std::lock_guard lock(mutex_);
    const auto place = [&] { return in_quotes(bytes_.path) + ", array " + in_quotes(name(index)); };
    return locating(place, [&] {
      zip_stat_t status;
      const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(zip_.get(), index, 0),
                                                                    zip_fclose);
      if (!file || zip_stat_index(zip_.get(), index, 0, &status) != 0) fail(zip_strerror(zip_.get()));
      std::uint64_t left = status.size;
      const ReadBytes read = [&](std::span<std::byte> into) {
        left -= into.size();
        fill(file.get(), into);
        // The library compares the checksum when it meets the end.
        char beyond = 0;
        if (left == 0 && zip_fread(file.get(), &beyond, 1) != 0) fail(zip_file_strerror(file.get()));
      };
      return use(read, read_npy_header(read, status.size));
    });
  }

 private:
  [[noreturn]] static void fail(const char* cause) {
    throw FileError(fmt::format("it cannot be read ({}); copy or save the file again", printable(cause)));
  }

  static void fill(zip_file_t* file, std::span<std::byte> into) {
    while (!into.empty()) {
      const zip_int64_t count = zip_fread(file, into.data(), std::min<std::size_t>(into.size(), 1 << 30));
      if (count <= 0) fail(count == 0 ? "it ends early" : zip_file_strerror(file));
      into = into.subspan(count);
    }
  }

  Bytes bytes_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  std::mutex mutex_;
};

TensorFile parse_npy(const Bytes& bytes) {
  std::span<const std::byte> rest = bytes.data;
  const ReadBytes read = [&](std::span<std::byte> into) {
    std::copy_n(rest.begin(), into.size(), into.begin());
    rest = rest.subspan(into.size());
  };
  return locating([&] { return in_quotes(bytes.path); },
                  [&] {
                    return lone_tensor(entry_of(read_npy_elements(read, read_npy_header(read, rest.size()))),
                                       bytes.path);
                  });
}

/// Calls `use` with the stream that stands at the elements of an .npy file, and its header.
template <class Use>
auto visit_npy(const std::string& path, const Use& use) {
  return locating([&] { return in_quotes(path); },
                  [&] {
                    std::error_code error;
                    const std::uint64_t size = std::filesystem::file_size(path, error);
                    if (error) throw FileError("it cannot be read: " + error.message());
                    std::ifstream file(path, std::ios::binary);
                    const ReadBytes read = [&](std::span<std::byte> into) {
                      if (!file.read(reinterpret_cast<char*>(into.data()), std::ssize(into)))
                        throw FileError("it cannot be read; check its permissions");
                    };
                    return use(read, read_npy_header(read, size));
                  });
}

}  // namespace

TensorFile::Entry open_npy(const std::string& path) {
  require_not_output(path);
  const FileStamp stamp(path);
  const auto read = [path, stamp] {
    stamp.require_unchanged();
    const Tensor tensor = visit_npy(path, [&](const ReadBytes& elements, const NpyHeader& header) {
      const auto size = static_cast<std::size_t>(byte_count(header.type));
      const auto mapped =
          header.fortran_order || header.big_endian || header.unsupported ? std::nullopt : try_mapping(path);
      if (!mapped || mapped->data.size() < size) return read_npy_elements(elements, header);
      return Tensor::adopt(header.type, mapped->data.last(size), mapped->owner);
    });
    stamp.require_unchanged();
    return tensor;
  };
  return visit_npy(path, [&](const ReadBytes& /*elements*/, const NpyHeader& header) {
    return TensorFile::Entry{header.type, read, !header.unsupported};
  });
}

bool is_archivers_own(const std::string& name) {
  return extension_of(name) != ".npy" || name.starts_with("__MACOSX/");
}

bool is_numpy(const Bytes& bytes) {
  const std::string_view text = bytes.text();
  return !is_safetensors(bytes) &&
         (text.starts_with("PK\3\4") || text.starts_with("PK\5\6") || text.starts_with(npy_magic));
}

TensorFile parse_numpy(const Bytes& bytes) {
  if (bytes.text().starts_with(npy_magic)) return parse_npy(bytes);
  const auto archive = std::make_shared<Archive>(bytes);
  TensorFile file;
  for (std::int64_t index = 0; index < archive->size(); ++index) {
    std::string name = archive->name(index);
    if (name.ends_with("/data.pkl")) return parse_pickle(bytes);
    if (is_archivers_own(name)) continue;
    name.resize(name.size() - 4);
    const auto read = [archive, index] { return archive->visit(index, read_npy_elements); };
    archive->visit(index, [&](const ReadBytes& /*elements*/, const NpyHeader& header) {
      if (!file.entries.emplace(name, TensorFile::Entry{header.type, read, !header.unsupported}).second) {
        throw FileError("the archive holds it twice; remove one");
      }
    });
  }
  if (file.entries.empty() && archive->size() > 0) {
    throw FileError(
        fmt::format("{} is a zip archive with no .npy arrays; unpack it first", in_quotes(bytes.path)));
  }
  return file;
}

}  // namespace halfulp::io
