#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace halfulp::io {

/// A JSON value whose members keep their order. It spares its users the parser's large header. Asking for
/// what it does not hold throws `FileError`.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json();
  Json(std::nullptr_t) : Json() {}
  Json(bool value);
  Json(std::int64_t value);
  Json(std::uint64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<std::int64_t>(value)) {}
  /// Written as "nan", "inf" or "-inf" if it is not finite.
  Json(double value);
  Json(std::string value);
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  Json(Array elements);
  Json(Object members);
  Json(const std::vector<std::int64_t>& elements);
  Json(const std::vector<std::string>& elements);

  // Out of line, since the implicit ones are costly to compile.
  Json(const Json&);
  Json(Json&&) noexcept;
  Json& operator=(const Json&);
  Json& operator=(Json&&) noexcept;
  ~Json();

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_string() const { return std::holds_alternative<std::string>(value_); }
  bool is_array() const { return std::holds_alternative<Array>(value_); }
  bool is_object() const { return std::holds_alternative<Object>(value_); }

  bool boolean() const;
  /// Also takes a whole number that was written as 3.0.
  std::int64_t integer() const;
  double number() const;
  const std::string& string() const;
  const Array& array() const;
  const Object& object() const;
  std::vector<std::int64_t> integers() const;
  std::vector<std::string> strings() const;

  /// Null if the object has no such member. Takes time in proportion to the number of members.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;

  /// Appends a member, whose key must be new. A null becomes an object first.
  Json& add(std::string key, Json value);
  /// Appends an element. A null becomes an array first.
  Json& push(Json value);

  /// Has the errors about this value name the key that it stands under.
  void stands_under(std::shared_ptr<const std::string> key) { key_ = std::move(key); }

  /// In ASCII, so it is safe on a terminal; broken UTF-8 becomes U+FFFD. With no `indent`, on one line.
  std::string dump(int indent = 0) const;
  /// The same for a file. Refuses what would not be read back as it is.
  std::string stored(int indent = 0) const;

 private:
  template <class Held>
  const Held& as(const char* expected) const;
  std::string place() const;
  void require_utf8_within() const;
  void append_to(std::string& text, int indent, int depth) const;

  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string, Array, Object> value_;
  std::shared_ptr<const std::string> key_;
};

/// Strict JSON, after an optional BOM. Refuses repeated keys, and what is past the `Limits`. `source` names
/// the text in messages.
Json parse_json(std::string_view text, std::string_view source);
/// A file as people save it: also in UTF-16, or with comments.
Json read_json(const std::string& path);

}  // namespace halfulp::io
