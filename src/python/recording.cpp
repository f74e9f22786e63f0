#include <nanobind/stl/variant.h>

#include <halfulp/recipe.hpp>

#include "python/binding.hpp"

namespace halfulp::python {
namespace {

/// Holds a `Tape::Scope`, which cannot move, from `__enter__` to `__exit__`.
struct OpenScope {
  std::unique_ptr<Tape::Scope> scope;
};

/// Python's functions take lists of handles, and give one back.
Value call_back(const nb::object& function, const Call& call, const Value* cotangent) {
  const nb::gil_scoped_acquire gil;
  if (!gil.is_valid()) throw UsageError("a recipe written in Python was called while Python was exiting");
  nb::dict attributes;
  for (const Attribute& attribute : call.attributes()) attributes[nb::cast(attribute.name)] = attribute.value;
  Values operands = call.operands();
  if (cotangent != nullptr) operands.insert(operands.begin(), *cotangent);
  try {
    return nb::cast<Value>(function(std::move(operands), attributes));
  } catch (const nb::python_error& error) {
    // As the library's own error, a rule's refusal is kept in a saved network.
    if (!error.matches(nb::module_::import_("halfulp.errors").attr("UnsupportedError"))) throw;
    throw UnsupportedError(nb::str(error.value()).c_str());
  }
}

/// Each rule is None, False for no cotangent, or a closed form.
Recipe make_recipe(std::string name, nb::handle forward, const nb::list& given) {
  std::vector<Rule> rules;
  for (const nb::handle rule : given) {
    if (rule.is_none()) {
      rules.emplace_back();
    } else if (rule.is(Py_False)) {
      rules.push_back(Rule::no_cotangent());
    } else {
      rules.emplace_back([function = shared_object(rule)](const Call& call, const Value& cotangent) {
        return call_back(*function, call, &cotangent);
      });
    }
  }
  return {
      std::move(name),
      [function = shared_object(forward)](const Call& call) { return call_back(*function, call, nullptr); },
      std::move(rules)};
}

Value apply_recipe(const Recipe& recipe, const Values& operands, const nb::dict& given) {
  return recipe(operands, attributes_from(recipe.name(), given));
}

Symbol at(const Tape& tape, nb::handle key) { return symbol_in(tape.graph(), key); }
Symbols each(const Tape& tape, nb::handle keys) { return symbols_in(tape.graph(), keys); }

void bind_tape(nb::module_& module) {
  using Key = nb::handle;
  nb::class_<OpenScope>(module, "Scope").def("close", [](OpenScope& open) { open.scope.reset(); });
  nb::class_<Adjoints>(module, "Adjoints")
      .def("wrt", &Adjoints::wrt, nb::rv_policy::copy)
      .def("gradients", &Adjoints::gradients, nb::rv_policy::copy);
  nb::class_<Tape>(module, "Tape")
      .def(nb::init<Conventions>())
      .def("constant", &Tape::constant)
      .def("parameter", &Tape::parameter)
      .def("input", nb::overload_cast<std::string, Shape, DType>(&Tape::input))
      .def("input_with_default", nb::overload_cast<std::string, Tensor>(&Tape::input))
      .def("name", [](Tape& tape, Key key, const std::string& name) { tape.name(at(tape, key), name); })
      .def("output", [](Tape& tape, Key key, const std::string& name) { tape.output(at(tape, key), name); })
      .def("value", [](const Tape& tape, Key key) { return tape.value(at(tape, key)); })
      .def("has_name",
           [](const Tape& tape, std::string_view name) { return tape.graph().names().contains(name); })
      .def("size", [](const Tape& tape) { return tape.graph().size(); })
      .def("label",
           [](Tape& tape, const std::string& name, const std::string& kind) {
             return OpenScope{std::unique_ptr<Tape::Scope>(new Tape::Scope(tape.label(name, kind)))};
           })
      .def(
          "no_grad",
          [](Tape& tape) { return OpenScope{std::unique_ptr<Tape::Scope>(new Tape::Scope(tape.no_grad()))}; })
      .def("differentiate", [](Tape& tape, Key target,
                               Key wrt) { return tape.differentiate(at(tape, target), each(tape, wrt)); })
      .def("vjp", [](Tape& tape, Key target, Key seed,
                     Key wrt) { return tape.vjp(at(tape, target), at(tape, seed), each(tape, wrt)); })
      .def("jvp",
           [](Tape& tape, Key outputs, Key wrt, Key tangents) {
             return tape.jvp(each(tape, outputs), each(tape, wrt), each(tape, tangents));
           })
      .def("hvp",
           [](Tape& tape, Key target, Key wrt, Key vectors) {
             return tape.hvp(at(tape, target), each(tape, wrt), each(tape, vectors));
           })
      .def("jacobian",
           [](Tape& tape, Key output, Key wrt) { return tape.jacobian(at(tape, output), at(tape, wrt)); })
      .def("hessian",
           [](Tape& tape, Key target, Key wrt) { return tape.hessian(at(tape, target), at(tape, wrt)); })
      .def("seal", [](Tape& tape) { return std::move(tape).seal(); });
}

}  // namespace

void bind_recording(nb::module_& module) {
  nb::class_<Conventions>(module, "Conventions")
      .def("__init__", [](Conventions* self, bool jax, bool zero_annihilates) {
        new (self) Conventions{jax ? Kinks::jax : Kinks::pytorch, zero_annihilates};
      });
  nb::class_<Symbol>(module, "Symbol", "The detached name of a recorded value.")
      .def(
          "__eq__", [](const Symbol& a, const Symbol& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Symbol& symbol) {
        // A symbol is opaque, and its origin and number come before its padding.
        constexpr std::size_t used = sizeof(std::uint64_t) + sizeof(NodeId);
        static_assert(sizeof symbol == 2 * sizeof(std::uint64_t));
        return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&symbol), used}) >> 1U;
      });
  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("symbol", &Value::symbol)
      .def("constant", &Value::constant);
  nb::class_<Recipe>(module, "Recipe").def(nb::new_(&make_recipe)).def("apply", &apply_recipe);
  bind_tape(module);
}

}  // namespace halfulp::python
