#pragma once

#include <boost/core/type_name.hpp>

#include "io/schema.hpp"
#include "python/binding.hpp"

namespace halfulp::python {

/// What `io::to_json` takes, as Python objects. `classes` gives the class for the name of a structure or an
/// enumeration; the others become a `SimpleNamespace` or a string. A list of integers, such as a shape or an
/// index, becomes a tuple.
template <class T>
nb::object to_python(const T& value, const nb::dict& classes) {
  const auto class_or = [&](const auto& otherwise) {
    static const std::string name = boost::core::type_name<T>();
    return classes.attr("get")(name.substr(name.rfind(':') + 1), otherwise);
  };
  if constexpr (std::is_enum_v<T>) {
    return class_or(nb::str("").type())(name_of(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    // A path need not be UTF-8.
    return to_bytes(value).attr("decode")("utf-8", "surrogateescape");
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_python(*value, classes) : nb::none();
  } else if constexpr (requires { typename T::mapped_type; }) {
    nb::dict dict;
    for (const auto& [key, mapped] : value) dict[to_python(key, classes)] = to_python(mapped, classes);
    return dict;
  } else if constexpr (requires { std::begin(value); }) {
    nb::list list;
    for (const auto& element : value) list.append(to_python(element, classes));
    if constexpr (std::is_integral_v<std::remove_cvref_t<decltype(*std::begin(value))>>)
      return nb::tuple(list);
    return list;
  } else {
    nb::dict fields;
    io::for_each_field(value, [&](const char* name, const char*, const auto& field) {
      fields[name] = to_python(field, classes);
    });
    return class_or(nb::module_::import_("types").attr("SimpleNamespace"))(**fields);
  }
}

}  // namespace halfulp::python
