// Boost.JSON's serializer neither indents nor keeps to ASCII, and spells 0.5 as 5E-1.
#include <algorithm>
#include <cmath>

#include <fmt/core.h>
#include <unicode/unistr.h>
#include <boost/json/serialize.hpp>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

#include "io/json.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char letter) { return letter < 0x7f; });
}

struct Writer {
  bool indents = false;
  bool refuses_broken_utf8 = false;
  std::string text;

  void write_string(std::string_view string) {
    const std::string quoted = boost::json::serialize(boost::json::string_view(string));
    if (is_ascii(string)) {
      text += quoted;
      return;
    }
    if (refuses_broken_utf8) require_utf8(string);
    const icu::UnicodeString units = icu::UnicodeString::fromUTF8(quoted);
    for (const unsigned unit : std::u16string_view(units.getBuffer(), units.length())) {
      text += unit < 0x7f ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
    }
  }

  void write_double(double value) {
    const std::string digits = std::isnan(value) ? "nan" : fmt::format("{}", value);
    if (!std::isfinite(value)) return write_string(digits);
    text.append(digits).append(digits.find_first_of(".e") == std::string::npos ? ".0" : "");
  }

  void write_item(const Json& element, std::size_t depth) { write(element, depth); }
  void write_item(const boost::json::key_value_pair& member, std::size_t depth) {
    write_string(member.key());
    text += indents ? ": " : ":";
    write(member.value(), depth);
  }

  void write_items(const auto& items, const char* brackets, bool one_a_line, std::size_t depth) {
    text += brackets[0];
    for (const auto& item : items) {
      if (&item != items.begin()) text += indents && !one_a_line ? ", " : ",";
      if (one_a_line) text.append("\n").append(2 * (depth + 1), ' ');
      write_item(item, depth + 1);
    }
    if (one_a_line && !items.empty()) text.append("\n").append(2 * depth, ' ');
    text += brackets[1];
  }

  std::string& write(const Json& json, std::size_t depth = 0) {
    if (const JsonObject* members = json.if_object()) {
      write_items(*members, "{}", indents, depth);
    } else if (const JsonArray* elements = json.if_array()) {
      // A list of numbers, such as a shape, reads best on one line.
      const bool nests = std::any_of(elements->begin(), elements->end(), std::mem_fn(&Json::is_structured));
      write_items(*elements, "[]", indents && nests, depth);
    } else if (json.is_string()) {
      write_string(json.get_string());
    } else if (json.is_double()) {
      write_double(json.get_double());
    } else {
      text += boost::json::serialize(json);
    }
    return indents && depth == 0 ? text += '\n' : text;
  }
};

}  // namespace

std::string one_line(const Json& json) { return std::move(Writer().write(json)); }
std::string indented(const Json& json) { return std::move(Writer{.indents = true}.write(json)); }

std::string stored(const Json& json, bool indents) {
  std::string text = std::move(Writer{.indents = indents, .refuses_broken_utf8 = true}.write(json));
  // With room for padding.
  if (std::ssize(text) + 8 <= limits().header_bytes) return text;
  throw LimitError(
      fmt::format("{} bytes of JSON are past the header limit of {}, so they could not be read back; raise "
                  "the limit if it is meant",
                  text.size(), limits().header_bytes));
}

void require_utf8(std::string_view name) {
  std::string repaired;
  if (is_ascii(name) || icu::UnicodeString::fromUTF8(name).toUTF8String(repaired) == name) return;
  throw NameError(
      fmt::format("{} is not UTF-8, so the file cannot hold it; rename it", in_quotes(name.substr(0, 300))));
}

}  // namespace halfulp::io
