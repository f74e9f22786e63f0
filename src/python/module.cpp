#include <cstring>

#include <halfulp/limits.hpp>

#include "python/binding.hpp"
#include "render/table.hpp"
#include "tensor/storage.hpp"
#include "tensor/text.hpp"

namespace halfulp::python {
namespace {

template <class Kind>
bool is(const Error& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

/// The class in halfulp/errors.py.
const char* class_of(const Error& error) {
  if (is<ShapeError>(error)) return "ShapeError";
  if (is<DTypeError>(error)) return "DTypeError";
  if (is<NameError>(error)) return "SymbolError";
  if (is<UsageError>(error)) return "UsageError";
  if (is<FileError>(error)) return "FileError";
  if (is<UnsupportedError>(error)) return "UnsupportedError";
  if (is<LimitError>(error)) return "LimitError";
  if (is<TrapError>(error)) return "TrapError";
  return "RangeError";
}

void translate(const std::exception_ptr& thrown, void* errors) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
        error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
    const nb::object kind = nb::handle(static_cast<PyObject*>(errors)).attr(class_of(error));
    PyErr_SetObject(kind.ptr(), message.ptr());
  }
}

void bind_limits(nb::module_& module) {
  nb::class_<Limits>(module, "Limits")
      .def_rw("rank", &Limits::rank)
      .def_rw("elements", &Limits::elements)
      .def_rw("nodes", &Limits::nodes)
      .def_rw("nesting", &Limits::nesting)
      .def_rw("header_bytes", &Limits::header_bytes)
      .def_rw("memory_bytes", &Limits::memory_bytes);
  module.def("limits", &limits).def("set_limits", &set_limits);
  module.def("live_bytes", [] { return storage_use().live_bytes; })
      .def("peak_bytes", [] { return storage_use().peak_bytes; })
      .def("reset_peak_bytes", &reset_storage_peak);
}

}  // namespace

Symbol symbol_in(const Graph& graph, nb::handle key) {
  if (std::string_view name; nb::try_cast(key, name)) return graph.symbol(graph.named(name));
  if (nb::isinstance<Symbol>(key)) return nb::cast<Symbol>(key);
  throw DTypeError(std::string("expected a name, a Symbol or a Value, but got ") +
                   nb::inst_name(key).c_str());
}

Symbols symbols_in(const Graph& graph, nb::handle keys) {
  Symbols symbols;
  for (const nb::handle key : keys) symbols.push_back(symbol_in(graph, key));
  return symbols;
}

std::vector<Binding> bindings_in(const Graph& graph, nb::handle pairs) {
  std::vector<Binding> bindings;
  for (const nb::handle pair : pairs) {
    bindings.push_back({symbol_in(graph, pair[0]), nb::cast<Tensor>(pair[1])});
  }
  return bindings;
}

nb::list to_pairs(const std::vector<Binding>& bindings) {
  nb::list pairs;
  for (const Binding& binding : bindings) pairs.append(nb::make_tuple(binding.symbol, binding.tensor));
  return pairs;
}

NamedTensors named_tensors(const nb::dict& tensors) {
  NamedTensors named;
  for (const auto& [name, tensor] : tensors) {
    std::string text;
    if (!nb::try_cast(name, text)) {
      throw DTypeError(std::string("a tensor's name must be text, but got ") + nb::repr(name).c_str());
    }
    named.emplace(std::move(text), nb::cast<Tensor>(tensor));
  }
  return named;
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict named;
  for (const auto& [name, tensor] : tensors) named[nb::cast(name)] = tensor;
  return named;
}

std::shared_ptr<nb::object> shared_object(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            // After the interpreter has ended there is nothing left to tell.
            if (!nb::is_alive()) return;
            if (const nb::gil_scoped_acquire gil; gil.is_valid()) delete held;
          }};
}

}  // namespace halfulp::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace halfulp::python;
  // A recipe holds Python functions, whose globals hold the recipe. That lasts until exit, and is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate, nb::module_::import_("halfulp.errors").release().ptr());
  module.attr("version") = HALFULP_VERSION;
  module.attr("contract_version") = halfulp::contract_version;
  module.def("printable", &halfulp::printable).def("table", &halfulp::render::table);
  bind_limits(module);
  bind_tensors(module);
  bind_recording(module);
  bind_operations(module);
  bind_inspection(module);
  bind_running(module);
  bind_files(module);
  bind_training(module);
  bind_judging(module);
  bind_studying(module);
  bind_fuzzing(module);
}
