// All that uses the JSON library.
#include "io/json_text.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

#include "io/file.hpp"
#include "io/json.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/storage.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

using Library = nlohmann::json;

/// Builds a `Json` from the events of the library's parser, which does not recurse.
class Builder {
 public:
  Builder(std::string_view source, bool names_keys) : source_(source), names_keys_(names_keys) {}
  Json result() && { return std::move(result_); }

  bool null() { return put(Json()); }
  bool boolean(bool value) { return put(value); }
  bool number_integer(std::int64_t value) { return put(value); }
  bool number_unsigned(std::uint64_t value) { return put(value); }
  bool number_float(double value, const std::string& /*text*/) { return put(value); }
  bool string(const std::string& value) { return put(value); }
  bool binary(const Library::binary_t& /*value*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(Json::Array()); }
  bool start_object(std::size_t /*size*/) { return open(Json::Object()); }
  bool key(const std::string& key) {
    open_.back().key = key;
    if (names_keys_) open_.back().nearest_key = std::make_shared<const std::string>(key);
    return true;
  }
  bool end_array() {
    Json closed = std::move(open_.back().container);
    open_.pop_back();
    return put(std::move(closed));
  }
  bool end_object() {
    std::vector<std::string_view> keys;
    for (const auto& member : open_.back().container.object()) keys.push_back(member.first);
    std::sort(keys.begin(), keys.end());
    if (const auto twice = std::adjacent_find(keys.begin(), keys.end()); twice != keys.end()) {
      throw FileError(fmt::format("{} has the key {} twice; remove one", source_, in_quotes(*twice)));
    }
    return end_array();
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    throw FileError(fmt::format("{} is not valid JSON: {}", source_, printable(cause.substr(0, 300))));
  }

 private:
  struct Open {
    Json container;
    std::string key;
    std::shared_ptr<const std::string> nearest_key;
  };

  bool open(Json container) {
    // Copying and freeing a value recurse, so this limit is not adjustable.
    constexpr std::size_t deepest = 64;
    if (open_.size() == deepest) {
      throw LimitError(fmt::format("{} nests its JSON past the limit of {} levels", source_, deepest));
    }
    open_.push_back({std::move(container), {}, open_.empty() ? nullptr : open_.back().nearest_key});
    return true;
  }

  bool put(Json value) {
    // Two bytes of text can make a value, and a growing list briefly holds three times its size.
    if (++values_ % 65536 == 0) require_memory(3.0 * sizeof(Json) * static_cast<double>(values_));
    if (!open_.empty()) value.stands_under(open_.back().nearest_key);
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (open_.back().container.is_array()) {
      open_.back().container.push(std::move(value));
    } else {
      open_.back().container.add(std::move(open_.back().key), std::move(value));
    }
    return true;
  }

  std::string_view source_;
  bool names_keys_;
  std::vector<Open> open_;
  Json result_;
  std::int64_t values_ = 0;
};

/// Text that a person may have edited can hold comments, and its errors name their keys.
Json parse(std::string_view text, std::string_view source, bool edited) {
  if (std::ssize(text) > limits().header_bytes) {
    throw LimitError(
        fmt::format("{} has {} bytes of JSON, past the limit of {}; raise the limit if it is meant", source,
                    text.size(), limits().header_bytes));
  }
  const DefaultFloatEnvironment environment;
  Builder builder(source, edited);
  // The parser itself, since the library's entry points also instantiate its five binary formats.
  using Input = nlohmann::detail::iterator_input_adapter<const char*>;
  nlohmann::detail::parser<Library, Input>(Input(text.data(), text.data() + text.size()), nullptr, true,
                                           edited)
      .sax_parse(&builder);
  return std::move(builder).result();
}

/// JSON needs no more than ASCII, since it can escape every other code unit.
std::string narrowed_utf16(std::string_view text, bool big_endian) {
  std::string ascii;
  for (std::size_t i = 2; i + 1 < text.size(); i += 2) {
    const unsigned unit = static_cast<unsigned char>(text[i + !big_endian]) << 8 |
                          static_cast<unsigned char>(text[i + big_endian]);
    ascii += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return ascii;
}

bool is_plain(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char letter) {
    return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
  });
}

std::string dumped(std::string_view text, Library::error_handler_t on_broken_utf8) {
  return Library(text).dump(-1, ' ', true, on_broken_utf8);
}

}  // namespace

std::string json_string(std::string_view text) {
  return is_plain(text) ? fmt::format("\"{}\"", text) : dumped(text, Library::error_handler_t::replace);
}

void require_utf8(std::string_view name) {
  if (!is_plain(name) && json_string(name) != dumped(name, Library::error_handler_t::ignore)) {
    throw NameError(fmt::format("{} is not UTF-8, so the file cannot hold it; rename it",
                                in_quotes(name.substr(0, 300))));
  }
}

Json parse_json(std::string_view text, std::string_view source) { return parse(text, source, false); }

Json read_json(const std::string& path) {
  const Bytes file = read_file(path);
  const bool big_endian = file.text().starts_with("\xfe\xff");
  if (big_endian || file.text().starts_with("\xff\xfe")) {
    return parse(narrowed_utf16(file.text(), big_endian), in_quotes(path), true);
  }
  return parse(file.text(), in_quotes(path), true);
}

}  // namespace halfulp::io
