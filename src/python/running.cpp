#include <halfulp/run.hpp>

#include "emulated/emulated.hpp"
#include "python/binding.hpp"
#include "python/numerics.hpp"
#include "python/progress.hpp"

namespace halfulp::python {
namespace {

using Key = nb::handle;

template <class Type>
Type keyword(std::string_view name, nb::handle value, const char* expected) {
  Type result{};
  if (nb::try_cast(value, result)) return result;
  throw DTypeError(std::string(name) + " must be " + expected + ", but is " + nb::repr(value).c_str());
}

Entry entry_of(const Network& network, Key roots, Key observed, const Chosen& chosen) {
  return {symbols_in(network.graph(), roots), symbols_in(network.graph(), observed), false, chosen.numerics};
}

nb::object to_tuple(const std::optional<Enclosure>& enclosure) {
  if (!enclosure) return nb::none();
  return nb::make_tuple(enclosure->uncertified, enclosure->lower, enclosure->upper);
}

Run forward(const Network& network, const Parameters* given, Key feeds, const Chosen& chosen,
            const nb::dict& keywords) {
  const Feeds fed = bindings_in(network.graph(), feeds);
  const Execution execution = execution_from(keywords);
  const ShownCall shown("running");
  return without_gil([&] {
    return network.forward(given != nullptr ? *given : network.parameters(), fed, chosen.numerics, execution);
  });
}

Run interpret(const Network& network, const Parameters* given, Key feeds, Key roots, Key observed,
              const Chosen& chosen, const nb::dict& keywords) {
  const Entry entry = entry_of(network, roots, observed, chosen);
  const Feeds fed = bindings_in(network.graph(), feeds);
  const Execution execution = execution_from(keywords);
  const ShownCall shown("running");
  return without_gil([&] {
    return network.interpret(entry, given != nullptr ? *given : network.parameters(), fed, execution);
  });
}

Plan plan(const Network& network, Key roots, Key observed, bool backward, Key wrt, const Chosen& chosen) {
  Entry entry = entry_of(network, roots, observed, chosen);
  entry.backward = backward;
  entry.wrt = symbols_in(network.graph(), wrt);
  return without_gil([&] { return network.plan(entry); });
}

Run run_plan(const Plan& plan, const Network& network, const Parameters* given, Key feeds,
             const nb::dict& keywords) {
  const Feeds fed = bindings_in(network.graph(), feeds);
  const Execution execution = execution_from(keywords);
  const ShownCall shown("running");
  return without_gil(
      [&] { return plan.run(given != nullptr ? *given : network.parameters(), fed, execution); });
}

std::optional<Symbols> optional_symbols(const Graph& graph, Key keys) {
  return keys.is_none() ? std::nullopt : std::optional(symbols_in(graph, keys));
}

Gradients scan(const Run& run, Key target, const Tensor* seed, Key wrt, const nb::dict& keywords) {
  const Symbol from = symbol_in(run.network().graph(), target);
  const std::optional<Symbols> only = optional_symbols(run.network().graph(), wrt);
  const Run scanned = run.with(execution_from(keywords));
  const ShownCall shown("differentiating");
  return without_gil([&] {
    if (seed != nullptr) return only ? scanned.vjp(from, *seed, *only) : scanned.vjp(from, *seed);
    return only ? scanned.backward(from, *only) : scanned.backward(from);
  });
}

std::vector<Gradients> scan_each(const Run& run, Key targets, Key wrt, const nb::dict& keywords) {
  const Symbols from = symbols_in(run.network().graph(), targets);
  const std::optional<Symbols> only = optional_symbols(run.network().graph(), wrt);
  const Run scanned = run.with(execution_from(keywords));
  return without_gil([&] { return only ? scanned.backward_each(from, *only) : scanned.backward_each(from); });
}

void bind_numerics(nb::module_& module) {
  const nb::class_<Chosen> handle(module, "Numerics");
  module.def("numerics", [](std::string_view name) { return Chosen{numerics_named(name)}; })
      .def("ideal", [](int max_bits) { return Chosen{Ideal{max_bits}}; })
      .def("emulated",
           [](const nb::dict& settings) {
             Emulated arithmetic;
             for (const auto& [name, value] : settings)
               emulated::set(arithmetic, nb::str(name).c_str(), nb::str(value).c_str());
             emulated::check(arithmetic);
             return Chosen{arithmetic};
           })
      .def("available_kernels", [] {
        std::vector<std::string_view> names;
        for (const Kernels kernels : available_kernels()) names.push_back(name_of(kernels));
        return names;
      });
  nb::class_<TierCounts>(module, "TierCounts", "How many rounded results each tier of the kernels settled.")
      .def(nb::init<>())
      .def_prop_ro("first", [](const TierCounts& counts) { return counts.first.load(); })
      .def_prop_ro("second", [](const TierCounts& counts) { return counts.second.load(); })
      .def_prop_ro("last", [](const TierCounts& counts) { return counts.last.load(); });
}

void bind_network(nb::module_& module) {
  const nb::arg any;
  const auto optional = nb::arg().none();
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Parameters>(module, "Parameters")
      .def("of", &Parameters::of)
      .def("replaced", [](const Parameters& parameters, const Network& network,
                          Key pairs) { return parameters.with(bindings_in(network.graph(), pairs)); })
      .def("step", nb::overload_cast<const Parameters&, double>(&Parameters::step, nb::const_), released)
      .def("carried", &Parameters::carried)
      .def("require_covering", [](const Parameters& parameters, const Network& network) {
        parameters.require_covering(network.graph());
      });
  nb::class_<Network>(module, "Network")
      .def("symbol", [](const Network& network, Key key) { return symbol_in(network.graph(), key); })
      .def("parameters", &Network::parameters)
      .def("reopen", &Network::reopen)
      .def("decompose", &decompose, released)
      .def("forward", &forward, optional, any, any, any)
      .def("interpret", &interpret, optional, any, any, any, any, any)
      .def("plan", &plan);
  nb::class_<Plan>(module, "Plan")
      .def("run", &run_plan, any, optional, any, any)
      .def("step_count", [](const Plan& self) { return self.steps().size(); })
      .def("peak_bytes", &Plan::peak_bytes);
  nb::class_<Gradients>(module, "Gradients")
      .def("of", nb::overload_cast<Symbol>(&Gradients::of, nb::const_), released)
      .def("enclosure", [](const Gradients& self, Symbol symbol) { return to_tuple(self.enclosure(symbol)); })
      .def("parameters", &Gradients::parameters, released);
  nb::class_<Run>(module, "Run")
      .def("provenance", [](const Run& run) { return name_of(run.provenance()); })
      .def("numerics", [](const Run& run) { return name_of(run.numerics()); })
      .def("has", &Run::has)
      .def("of", [](const Run& run, Key key) { return run.of(symbol_in(run.network().graph(), key)); })
      .def("enclosure", [](const Run& run, Symbol symbol) { return to_tuple(run.enclosure(symbol)); })
      .def("field", [](const Run& run) { return to_pairs(run.field()); })
      .def("scan", &scan, any, optional, optional, any)
      .def("scan_each", &scan_each, any, optional, any)
      .def("recorded_gradients", &Run::recorded_gradients);
}

}  // namespace

Execution execution_from(const nb::dict& keywords) {
  Execution execution{.progress = show_progress};
  for (const auto& [key, value] : keywords) {
    const auto name = nb::cast<std::string_view>(key);
    if (name == "threads") {
      execution.threads = keyword<int>(name, value, "an integer");
    } else if (name == "kernels") {
      execution.kernels = kernels_named(keyword<std::string_view>(name, value, "a string"));
    } else if (name == "trap") {
      execution.trap = keyword<bool>(name, value, "True or False");
    } else if (name == "tiers") {
      execution.tiers = keyword<TierCounts*>(name, value, "a TierCounts");
    } else if (name != "progress") {
      throw DTypeError("unknown keyword '" + std::string(name) +
                       "'; besides its own, a call takes threads, kernels, trap, progress and tiers");
    } else if (value.ptr() == Py_False) {
      execution.progress = raise_pending_signal;
    } else if (!value.is_none() && value.ptr() != Py_True) {
      execution.progress = [function = shared_object(value)](std::int64_t done, std::int64_t total) {
        raise_pending_signal(done, total);
        if (const nb::gil_scoped_acquire gil; gil.is_valid()) (*function)(done, total);
      };
    }
  }
  return execution;
}

void bind_running(nb::module_& module) {
  bind_numerics(module);
  bind_network(module);
}

}  // namespace halfulp::python
