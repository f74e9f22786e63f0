#include "io/network_format.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "io/schema.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/names.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

using namespace primitive;
using Spellings = std::vector<std::string_view>;

/// In the order of `Primitive`.
constexpr std::array<std::string_view, std::variant_size_v<Primitive>> family_names{
    "map",      "zip",    "select",         "cast",    "stop_gradient", "add_all",
    "reduce",   "cumsum", "prod_of_others", "argsort", "matmul",        "conv",
    "max_pool", "unfold", "fold",           "reshape", "permute",       "broadcast",
    "slice",    "pad",    "concat",         "gather",  "scatter"};

template <class Enum>
Spellings first_names(int count) {
  Spellings names;
  for (int i = 0; i < count; ++i) names.push_back(name_of(static_cast<Enum>(i)));
  return names;
}

Spellings names_of(Unary /*tag*/) { return first_names<Unary>(unary_count); }
Spellings names_of(Binary /*tag*/) { return first_names<Binary>(binary_count); }
Spellings names_of(Reduction /*tag*/) { return first_names<Reduction>(reduction_count); }
Spellings names_of(DType /*tag*/) { return first_names<DType>(all_dtypes.size()); }
Spellings names_of(Cast::Mode /*tag*/) { return {"rounding", "saturating", "carrying"}; }
Spellings names_of(Conv::Side /*tag*/) { return {"response", "image", "filter"}; }
Spellings names_of(Kinks /*tag*/) { return {"pytorch", "jax"}; }

JsonObject written_fields(const auto& of) {
  JsonObject json;
  fields(of, [&]<class Field>(const char* key, const Field& from) {
    if constexpr (std::is_enum_v<Field>) {
      json[key] = names_of(from).at(static_cast<std::size_t>(from));
    } else {
      json[key] = to_json(from);
    }
  });
  return json;
}

template <class Of>
Of read_fields(const Json& json) {
  Of of{};
  fields(of, [&]<class Field>(const char* key, Field& into) {
    if constexpr (std::is_enum_v<Field>) {
      into = static_cast<Field>(position_of(field<std::string>(json, key), names_of(into), key));
    } else {
      into = field<Field>(json, key);
    }
  });
  return of;
}

template <std::size_t... Family>
Primitive read_family(std::size_t family, const Json& attributes, std::index_sequence<Family...> /*all*/) {
  constexpr std::array readers{+[](const Json& json) -> Primitive {
    return read_fields<std::variant_alternative_t<Family, Primitive>>(json);
  }...};
  return readers.at(family)(attributes);
}

}  // namespace

std::string hex_of(double value) {
  if (std::isnan(value)) return "nan";
  const DefaultFloatEnvironment environment;
  std::array<char, 32> digits{};
  char* end =
      std::to_chars(digits.data(), digits.data() + digits.size(), std::abs(value), std::chars_format::hex)
          .ptr;
  return fmt::format("{}{}{}", std::signbit(value) ? "-" : "", std::isinf(value) ? "" : "0x",
                     std::string_view(digits.data(), end));
}

double hex_from(const Json& json) {
  const std::string whole = as<std::string>(json);
  std::string_view text = whole;
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  const bool negative = text.starts_with('-');
  text.remove_prefix(negative ? 1 : 0);
  double value = std::numeric_limits<double>::infinity();
  if (text != "inf") {
    const DefaultFloatEnvironment environment;
    const char* end = text.data() + text.size();
    const auto read = text.starts_with("0x")
                          ? std::from_chars(text.data() + 2, end, value, std::chars_format::hex)
                          : std::from_chars_result{};
    if (read.ec != std::errc() || read.ptr != end) {
      throw FileError(fmt::format("{} is not a hex float such as 0x1.8p+1", in_quotes(whole.substr(0, 60))));
    }
  }
  return negative ? -value : value;
}

JsonObject with_type(JsonObject object, const TensorType& type) {
  object.insert({{"dtype", name_of(type.dtype)}, {"shape", array_of(type.shape)}});
  return object;
}

TensorType type_from(const Json& json) {
  TensorType type{dtype_named(field<std::string>(json, "dtype")), field<Shape>(json, "shape")};
  element_count(type.shape);
  return type;
}

Json json_of(const Conventions& conventions) { return written_fields(conventions); }
Conventions conventions_from(const Json& json) { return read_fields<Conventions>(json); }

Json json_of(const Attributes& attributes) {
  JsonArray list;
  for (const auto& [name, value] : attributes) {
    const Overloaded json_of_value{[](double real) { return Json(hex_of(real)); },
                                   [](const auto& other) { return to_json(other); }};
    const char* key = std::holds_alternative<std::string>(value) ? "text" : "value";
    list.push_back(JsonObject{{"name", name}, {key, std::visit(json_of_value, value)}});
  }
  return list;
}

Attributes attributes_from(const Json& json) {
  Attributes attributes;
  for (const Json& entry : as<JsonArray>(json)) {
    Attribute& attribute = attributes.emplace_back(Attribute{field<std::string>(entry, "name"), {}});
    if (const Json* text = optional_member(entry, "text")) {
      attribute.value = as<std::string>(*text);
      continue;
    }
    const Json& value = member(entry, "value");
    if (value.is_string()) {
      attribute.value = hex_from(value);
    } else if (value.is_array()) {
      attribute.value = as<Shape>(value);
    } else {
      attribute.value = as<std::int64_t>(value);
    }
  }
  return attributes;
}

void add_primitive(JsonObject& node, const Primitive& primitive) {
  JsonObject attributes = std::visit([](const auto& of) { return written_fields(of); }, primitive);
  node["op"] = family_names.at(primitive.index());
  if (!attributes.empty()) node["attributes"] = std::move(attributes);
}

Primitive primitive_from(const Json& node) {
  const Json none = JsonObject();
  const Json* attributes = optional_member(node, "attributes");
  return read_family(position_of(field<std::string>(node, "op"), family_names, "op"),
                     attributes != nullptr ? *attributes : none,
                     std::make_index_sequence<family_names.size()>());
}

std::string_view kind_of(const Node& node) {
  constexpr std::array leaves{"constant", "parameter", "input"};
  return node.operation ? node.operation->name() : leaves.at(static_cast<std::size_t>(node.kind));
}

}  // namespace halfulp::io
