#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include <boost/json/value.hpp>

// Boost.JSON's values, read with errors that say what to mend, and written so that a terminal can show them.
namespace halfulp::io {

using Json = boost::json::value;
using JsonArray = boost::json::array;
using JsonObject = boost::json::object;

/// Strict JSON, after an optional byte-order mark. Refuses repeated keys, and what is past the `Limits`.
/// `source` names the text in messages.
Json parse_json(std::string_view text, std::string_view source);
/// A file as people save it: also in UTF-16, or with comments and trailing commas.
Json read_json(const std::string& path);

/// Containers are lent, and all else is copied.
template <class T>
using Read = std::conditional_t<std::is_same_v<T, JsonArray> || std::is_same_v<T, JsonObject>, const T&, T>;

/// A bool, int64_t, double, string, vector of int64_t or of strings, `JsonArray` or `JsonObject`. Anything
/// else in `json` is a `FileError`, which names the `key` that it stands under.
template <class T>
Read<T> as(const Json& json, std::string_view key = {});

/// Null if the object has no such member.
inline const Json* optional_member(const Json& object, std::string_view key) {
  return as<JsonObject>(object).if_contains(key);
}
const Json& member(const Json& object, std::string_view key);
template <class T>
Read<T> field(const Json& object, std::string_view key) {
  return as<T>(member(object, key), key);
}

template <class Range>
JsonArray array_of(const Range& range) {
  return JsonArray(range.begin(), range.end());
}

/// In ASCII; broken UTF-8 becomes U+FFFD. A number that is not finite becomes "nan", "inf" or "-inf".
std::string one_line(const Json& json);
/// The same for people to read, with a final line end.
std::string indented(const Json& json);
/// The same for a file. Refuses what would not be read back as it is.
std::string stored(const Json& json, bool indents = false);
/// Refuses a name that a file could not hold unchanged.
void require_utf8(std::string_view name);

}  // namespace halfulp::io
