#include "io/json.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

#include "io/json_text.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(std::int64_t value) : value_(value) {}
Json::Json(std::uint64_t value) : value_(value) {
  if (value >> 63 == 0) value_ = static_cast<std::int64_t>(value);
}
Json::Json(double value) : value_(value) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(Array elements) : value_(std::move(elements)) {}
Json::Json(Object members) : value_(std::move(members)) {}
Json::Json(const std::vector<std::int64_t>& elements) : value_(Array(elements.begin(), elements.end())) {}
Json::Json(const std::vector<std::string>& elements) : value_(Array(elements.begin(), elements.end())) {}

Json::Json(const Json&) = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(const Json&) = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;

std::string Json::place() const { return key_ ? " under " + in_quotes(*key_) : ""; }

template <class Held>
const Held& Json::as(const char* expected) const {
  if (const Held* held = std::get_if<Held>(&value_)) return *held;
  const std::string found = is_array() ? "a list" : (is_object() ? "an object" : dump().substr(0, 60));
  throw FileError(fmt::format("expected {}{}, but found {}", expected, place(), found));
}

bool Json::boolean() const { return as<bool>("true or false"); }

std::int64_t Json::integer() const {
  const auto* real = std::get_if<double>(&value_);
  if (real != nullptr && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) {
    return static_cast<std::int64_t>(*real);
  }
  return as<std::int64_t>("a whole number");
}

double Json::number() const {
  if (const auto* large = std::get_if<std::uint64_t>(&value_)) return static_cast<double>(*large);
  const auto* whole = std::get_if<std::int64_t>(&value_);
  return whole != nullptr ? static_cast<double>(*whole) : as<double>("a number");
}

const std::string& Json::string() const { return as<std::string>("a string"); }
const Json::Array& Json::array() const { return as<Array>("a list"); }
const Json::Object& Json::object() const { return as<Object>("an object"); }

std::vector<std::int64_t> Json::integers() const {
  std::vector<std::int64_t> values;
  for (const Json& element : array()) values.push_back(element.integer());
  return values;
}

std::vector<std::string> Json::strings() const {
  std::vector<std::string> values;
  for (const Json& element : array()) values.push_back(element.string());
  return values;
}

const Json* Json::find(std::string_view key) const {
  for (const auto& [name, value] : object()) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* value = find(key)) return *value;
  throw FileError(fmt::format("the key {} is missing{}", in_quotes(key), place()));
}

Json& Json::add(std::string key, Json value) {
  if (is_null()) value_ = Object();
  std::get<Object>(value_).emplace_back(std::move(key), std::move(value));
  return *this;
}

Json& Json::push(Json value) {
  if (is_null()) value_ = Array();
  std::get<Array>(value_).push_back(std::move(value));
  return *this;
}

std::string Json::dump(int indent) const {
  std::string text;
  append_to(text, indent, 0);
  return text;
}

std::string Json::stored(int indent) const {
  require_utf8_within();
  std::string text = dump(indent);
  // With room for a line end or for padding.
  if (std::ssize(text) + 8 > limits().header_bytes) {
    throw LimitError(
        fmt::format("{} bytes of JSON are past the header limit of {}, so they could not be read back; raise "
                    "the limit if it is meant",
                    text.size(), limits().header_bytes));
  }
  return text;
}

void Json::require_utf8_within() const {
  if (is_string()) require_utf8(string());
  if (is_array()) {
    for (const Json& element : array()) element.require_utf8_within();
  }
  if (!is_object()) return;
  for (const auto& [key, value] : object()) {
    require_utf8(key);
    value.require_utf8_within();
  }
}

void Json::append_to(std::string& text, int indent, int depth) const {
  const auto new_line = [&](int level) { text.append("\n").append(std::size_t(indent) * level, ' '); };
  if (const auto* members = std::get_if<Object>(&value_)) {
    text += '{';
    for (const auto& member : *members) {
      if (&member != members->data()) text += ',';
      if (indent > 0) new_line(depth + 1);
      text.append(json_string(member.first)).append(indent > 0 ? ": " : ":");
      member.second.append_to(text, indent, depth + 1);
    }
    if (indent > 0 && !members->empty()) new_line(depth);
    text += '}';
  } else if (const auto* elements = std::get_if<Array>(&value_)) {
    // A list of numbers, such as a shape, reads best on one line.
    const bool tall = indent > 0 && std::any_of(elements->begin(), elements->end(), [](const Json& element) {
                        return element.is_object() || element.is_array();
                      });
    text += '[';
    for (const Json& element : *elements) {
      if (&element != elements->data()) text += indent > 0 && !tall ? ", " : ",";
      if (tall) new_line(depth + 1);
      element.append_to(text, indent, depth + 1);
    }
    if (tall) new_line(depth);
    text += ']';
  } else if (const auto* real = std::get_if<double>(&value_)) {
    if (!std::isfinite(*real)) {
      text += std::isnan(*real) ? "\"nan\"" : (*real > 0 ? "\"inf\"" : "\"-inf\"");
      return;
    }
    const std::string digits = fmt::format("{}", *real);
    text.append(digits).append(digits.find_first_of(".e") == std::string::npos ? ".0" : "");
  } else if (const auto* whole = std::get_if<std::int64_t>(&value_)) {
    text += std::to_string(*whole);
  } else if (const auto* large = std::get_if<std::uint64_t>(&value_)) {
    text += std::to_string(*large);
  } else if (is_string()) {
    text += json_string(string());
  } else {
    text += is_null() ? "null" : (boolean() ? "true" : "false");
  }
}

}  // namespace halfulp::io
