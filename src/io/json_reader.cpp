#include <algorithm>
#include <charconv>
#include <cmath>

#include <fmt/core.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <boost/json/basic_parser_impl.hpp>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

#include "io/file.hpp"
#include "io/json.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/storage.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

using boost::json::error_code;
using Text = boost::json::string_view;

/// A handler for Boost's parser. Its own keeps the last of two equal keys in silence, and does not round
/// decimals correctly.
struct Handler {
  static constexpr std::size_t max_object_size = JsonObject::max_size(),
                               max_array_size = JsonArray::max_size();
  static constexpr std::size_t max_key_size = boost::json::string::max_size(), max_string_size = max_key_size;

  explicit Handler(std::string_view name) : source(name) {}

  bool on_document_begin(auto&&...) { return true; }
  bool on_document_end(auto&&...) { return true; }
  bool on_comment_part(Text, auto&&...) { return true; }
  bool on_comment(Text, auto&&...) { return true; }
  bool on_number_part(Text part, auto&&...) { return append(text, part); }
  bool on_object_begin(auto&&...) { return open.emplace_back(put(JsonObject())); }
  bool on_array_begin(auto&&...) { return open.emplace_back(put(JsonArray())); }
  bool on_object_end(auto&&...) { return close(); }
  bool on_array_end(auto&&...) { return close(); }
  bool on_key_part(Text part, auto&&...) { return append(key, part); }
  bool on_key(Text part, auto&&...) { return append(key, part); }
  bool on_string_part(Text part, auto&&...) { return append(text, part); }
  bool on_string(Text part, auto&&...) { return append(text, part) && put(Json(text)); }
  bool on_int64(std::int64_t value, Text, auto&&...) { return put(value); }
  bool on_uint64(std::uint64_t value, Text, auto&&...) { return put(value); }
  bool on_bool(bool value, auto&&...) { return put(value); }
  bool on_null(auto&&...) { return put(nullptr); }
  bool on_double(double estimate, Text part, auto&&...) {
    append(text, part);
    std::from_chars(text.data(), text.data() + text.size(), estimate);
    return put(estimate);
  }

  static bool append(std::string& to, Text part) {
    to += part;
    return true;
  }
  bool close() {
    open.pop_back();
    return true;
  }
  Json* put(Json value) {
    // Two bytes of text can make a value, and a growing list briefly holds three times its size.
    if (++count % 65536 == 0) require_memory(3.0 * sizeof(boost::json::key_value_pair) * count);
    text.clear();
    if (open.empty()) return &(result = std::move(value));
    if (open.back()->is_array()) return &open.back()->get_array().emplace_back(std::move(value));
    const auto [place, is_new] = open.back()->get_object().emplace(key, std::move(value));
    if (!is_new) throw FileError(fmt::format("{} has the key {} twice; remove one", source, in_quotes(key)));
    key.clear();
    return &place->value();
  }

  std::string_view source;
  Json result;
  std::vector<Json*> open;
  std::string key, text;
  std::int64_t count = 0;
};

Json parse(std::string_view text, std::string_view source, bool is_edited) {
  if (std::ssize(text) > limits().header_bytes) {
    throw LimitError(
        fmt::format("{} has {} bytes of JSON, past the limit of {}; raise the limit if it is meant", source,
                    text.size(), limits().header_bytes));
  }
  std::string decoded;
  UErrorCode status = U_ZERO_ERROR;
  const auto size = static_cast<std::int32_t>(std::min<std::size_t>(text.size(), INT32_MAX));
  std::int32_t mark = 0;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size follows
  if (const char* encoding = ucnv_detectUnicodeSignature(text.data(), size, &mark, &status)) {
    text = icu::UnicodeString(text.data() + mark, size - mark, encoding).toUTF8String(decoded);
  }

  // The parser recurses, so this limit is not adjustable.
  constexpr std::size_t deepest = 64;
  const DefaultFloatEnvironment environment;
  boost::json::basic_parser<Handler> parser(
      {.max_depth = deepest, .allow_comments = is_edited, .allow_trailing_commas = is_edited}, source);
  error_code error;
  const std::size_t end = parser.write_some(false, text.data(), text.size(), error);
  if (!error && end == text.size()) return std::move(parser.handler().result);
  if (error == boost::json::error::too_deep) {
    throw LimitError(fmt::format("{} nests its JSON past the limit of {} levels", source, deepest));
  }
  // Boost gives no position for this one error.
  if (end > text.size())
    throw FileError(
        fmt::format("{} is not valid JSON: a / before a value is no whole comment; remove it", source));
  const std::string_view before = text.substr(0, end), rest = text.substr(end, 30);
  throw FileError(fmt::format("{} is not valid JSON: {} in line {}, column {}, at {}; correct it there",
                              source, error ? error.message() : "extra data",
                              1 + std::count(before.begin(), before.end(), '\n'), end - before.rfind('\n'),
                              rest.empty() ? "the end" : in_quotes(rest.substr(0, rest.find('\n', 1)))));
}

[[noreturn]] void refuse(const char* expected, const Json& json, std::string_view key) {
  const std::string found =
      json.is_array() ? "a list" : (json.is_object() ? "an object" : one_line(json).substr(0, 60));
  throw FileError(fmt::format("expected {}{}, but found {}", expected,
                              key.empty() ? "" : " under " + in_quotes(key), found));
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) { return parse(text, source, false); }
Json read_json(const std::string& path) { return parse(read_file(path).text(), in_quotes(path), true); }

const Json& member(const Json& object, std::string_view key) {
  if (const Json* value = optional_member(object, key)) return *value;
  throw FileError(fmt::format("the key {} is missing", in_quotes(key)));
}

template <class T>
Read<T> as(const Json& json, std::string_view key) {
  if constexpr (std::is_same_v<T, JsonObject>) {
    if (!json.is_object()) refuse("an object", json, key);
    return json.get_object();
  } else if constexpr (std::is_same_v<T, JsonArray>) {
    if (!json.is_array()) refuse("a list", json, key);
    return json.get_array();
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!json.is_string()) refuse("a string", json, key);
    return T(json.get_string());
  } else if constexpr (std::is_same_v<T, bool>) {
    if (!json.is_bool()) refuse("true or false", json, key);
    return json.get_bool();
  } else if constexpr (std::is_arithmetic_v<T>) {
    error_code error;
    const T number = json.to_number<T>(error);
    // A whole number may be written as 3.0, unless reading it may have rounded it.
    const bool is_rounded =
        std::is_integral_v<T> && json.is_double() && std::abs(json.get_double()) >= 0x1p53;
    if (error || is_rounded) refuse(std::is_integral_v<T> ? "a whole number" : "a number", json, key);
    return number;
  } else {
    T elements;
    for (const Json& each : as<JsonArray>(json, key))
      elements.push_back(as<typename T::value_type>(each, key));
    return elements;
  }
}

template const JsonObject& as<JsonObject>(const Json&, std::string_view);
template const JsonArray& as<JsonArray>(const Json&, std::string_view);
template std::string as<std::string>(const Json&, std::string_view);
template bool as<bool>(const Json&, std::string_view);
template std::int64_t as<std::int64_t>(const Json&, std::string_view);
template double as<double>(const Json&, std::string_view);
template std::vector<std::int64_t> as<std::vector<std::int64_t>>(const Json&, std::string_view);
template std::vector<std::string> as<std::vector<std::string>>(const Json&, std::string_view);

}  // namespace halfulp::io
