#pragma once

#include <memory>
#include <string>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <halfulp/graph.hpp>
#include <halfulp/network.hpp>
#include <halfulp/recipe.hpp>

// `halfulp._core` holds bare handles and positional calls. The package around it gives them their names,
// defaults, types and documentation.
namespace halfulp::python {

namespace nb = nanobind;

void bind_tensors(nb::module_& module);
void bind_recording(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_inspection(nb::module_& module);
void bind_running(nb::module_& module);
void bind_files(nb::module_& module);
void bind_training(nb::module_& module);
void bind_pickles();
void bind_judging(nb::module_& module);
void bind_studying(nb::module_& module);
void bind_fuzzing(nb::module_& module);

/// Paths cross as bytes, since they need not be UTF-8.
inline std::string to_text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

/// A name or a symbol.
Symbol symbol_in(const Graph& graph, nb::handle key);
Symbols symbols_in(const Graph& graph, nb::handle keys);
/// From pairs of a key and a tensor.
std::vector<Binding> bindings_in(const Graph& graph, nb::handle pairs);
nb::list to_pairs(const std::vector<Binding>& bindings);
Attributes attributes_from(const std::string& operation, const nb::dict& given);
NamedTensors named_tensors(const nb::dict& tensors);
nb::dict to_dict(const NamedTensors& tensors);

/// A Python object that any thread may copy and drop without the GIL.
std::shared_ptr<nb::object> shared_object(nb::handle object);

/// From the keywords of a call. Its progress function also raises a pending KeyboardInterrupt.
Execution execution_from(const nb::dict& keywords);

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace halfulp::python

/// A dtype crosses as its name.
template <>
struct nanobind::detail::type_caster<halfulp::DType> {
  NB_TYPE_CASTER(halfulp::DType, const_name("str"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      value = halfulp::dtype_named(cast<std::string_view>(source));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }
  static handle from_cpp(halfulp::DType dtype, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    const std::string_view name = halfulp::name_of(dtype);
    return PyUnicode_FromStringAndSize(name.data(), static_cast<Py_ssize_t>(name.size()));
  }
};
