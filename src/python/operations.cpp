#include <array>

#include <nanobind/stl/variant.h>

#include "ops/signature.hpp"
#include "python/binding.hpp"

namespace halfulp::python {
namespace {

using Given = std::optional<std::variant<Value, double>>;

Values record(const std::string& name, const std::vector<Given>& given, const nb::dict& attributes) {
  std::vector<GivenOperand> operands(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i]) operands[i] = std::visit([](const auto& each) { return Operand(each); }, *given[i]);
  }
  return apply_given(name, std::move(operands), attributes_from(name, attributes));
}

}  // namespace

Attributes attributes_from(const std::string& operation, const nb::dict& given) {
  Attributes attributes;
  for (const auto& [name, value] : given) {
    Attribute& attribute = attributes.emplace_back(Attribute{nb::cast<std::string>(name), {}});
    if (!nb::try_cast(value, attribute.value)) {
      throw DTypeError(operation + ": the attribute " + attribute.name +
                       " must be an int, a float, a list of ints or a str, but is " +
                       nb::repr(value).c_str());
    }
  }
  return attributes;
}

void bind_operations(nb::module_& module) {
  static constexpr std::array kinds{"value", "operand", "indices",  "list",  "rest",   "integer",
                                    "flag",  "real",    "integers", "dtype", "choice", "text"};
  static_assert(kinds.size() == static_cast<std::size_t>(Parameter::Kind::text) + 1);
  nb::class_<Parameter>(module, "Parameter")
      .def_ro("name", &Parameter::name)
      .def_prop_ro("kind",
                   [](const Parameter& self) { return kinds.at(static_cast<std::size_t>(self.kind)); })
      .def_ro("optional", &Parameter::optional)
      .def_ro("fallback", &Parameter::fallback)
      .def_ro("choices", &Parameter::choices)
      .def_ro("keyword_only", &Parameter::keyword_only)
      .def_prop_ro("is_operand", &Parameter::is_operand);
  nb::class_<Definition>(module, "Definition")
      .def_ro("name", &Definition::name)
      .def_ro("summary", &Definition::summary)
      .def_prop_ro("parameters", [](const Definition& self) { return self.signature.parameters; })
      .def_prop_ro("results", [](const Definition& self) {
        return std::array{"one", "two", "many"}.at(self.signature.record.index());
      });
  module.def("definitions", &definitions, nb::rv_policy::copy).def("record", &record);
}

}  // namespace halfulp::python
