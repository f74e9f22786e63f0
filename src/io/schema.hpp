#pragma once

#include <type_traits>

#include <boost/describe/class.hpp>
#include <boost/describe/members.hpp>
#include <boost/mp11/algorithm.hpp>

#include <halfulp/tensor.hpp>

#include "io/json.hpp"

/// Names the fields of a report's structure, from which its JSON and its Python object follow. It stands in
/// the structure's namespace. The structured binding does not compile if a field is left out.
#define HALFULP_FIELDS(Struct, ...)                         \
  BOOST_DESCRIBE_STRUCT(Struct, (), (__VA_ARGS__))          \
  inline void has_no_other_field(const Struct& structure) { \
    [[maybe_unused]] const auto& [__VA_ARGS__] = structure; \
  }

namespace halfulp {
HALFULP_FIELDS(TensorType, dtype, shape)
}

namespace halfulp::io {

/// Specialised for a field whose key in JSON is not its name.
template <auto Field>
inline constexpr const char* json_key = nullptr;

/// Calls `visit(name, key in JSON, field)`. A field behind a shared pointer is the library's own, and
/// skipped.
template <class Struct, class Visit>
void for_each_field(Struct& structure, const Visit& visit) {
  using Fields = boost::describe::describe_members<std::remove_const_t<Struct>, boost::describe::mod_public>;
  boost::mp11::mp_for_each<Fields>([&]<class Field>(Field) {
    auto& field = structure.*Field::pointer;
    constexpr const char* key = json_key<Field::pointer>;
    if constexpr (!requires { field.use_count(); }) visit(Field::name, key ? key : Field::name, field);
  });
}

/// Of numbers, strings, enumerations with a `name_of`, and optionals, lists, maps and structures of them.
template <class T>
Json to_json(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return Json(name_of(value));
  } else if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, std::string_view>) {
    return Json(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_json(*value) : Json();
  } else if constexpr (requires { typename T::mapped_type; }) {
    JsonObject object;
    for (const auto& [key, mapped] : value) object[key] = to_json(mapped);
    return object;
  } else if constexpr (requires { std::begin(value); }) {
    JsonArray array;
    for (const auto& element : value) array.push_back(to_json(element));
    return array;
  } else {
    JsonObject object;
    for_each_field(value,
                   [&](const char*, const char* key, const auto& field) { object[key] = to_json(field); });
    return object;
  }
}

}  // namespace halfulp::io
