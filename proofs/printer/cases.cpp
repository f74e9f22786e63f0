#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include <fmt/core.h>

#include <halfulp/recipe.hpp>
#include <halfulp/run.hpp>

#include "generator.hpp"
#include "graph/recorder.hpp"
#include "printer.hpp"

namespace halfulp::proofs {
namespace {

constexpr std::size_t case_count = 300;

template <class Items, class Print>
std::string list_of(const Items& items, const Print& print) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : "; ") + print(item);
  return "[" + text + "]";
}

std::vector<NodeId> ids_between(NodeId first, NodeId end) {
  std::vector<NodeId> ids(end - first);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Symbols symbols_of(const Graph& graph, const std::vector<NodeId>& ids) {
  Symbols symbols;
  for (const NodeId id : ids) symbols.push_back(graph.symbol(id));
  return symbols;
}

/// The model computes on integers. f64 does the same while every product of two values is below 2^53.
bool stays_exact(const Problem& problem) {
  const auto is_small = [](const std::vector<Binding>& field) {
    return std::all_of(field.begin(), field.end(), [](const Binding& binding) {
      const std::vector<double> values = binding.tensor.values();
      return std::none_of(values.begin(), values.end(),
                          [](double value) { return std::abs(value) > 0x1p20; });
    });
  };
  const Run run = problem.network.forward(problem.network.parameters());
  return is_small(run.field()) &&
         is_small(run.backward(problem.network.graph().symbol(problem.target)).field());
}

/// Prints in the language of Model/Agreement.v.
class CaseWriter {
 public:
  std::size_t size() const { return cases_.size(); }

  void add(const Problem& problem) {
    const Graph& graph = problem.network.graph();
    for (NodeId id = 0; id < graph.size(); ++id) learn_rules(graph, id);
    const std::string question = fmt::format("{} {} {} {}", nodes(graph, 0), number(problem.target),
                                             numbers(problem.roots), numbers(problem.wrt));
    const std::string recorded = recording(problem);
    const std::string text = fmt::format("Case {}\n  {}\n  {}", question, recorded, runs(problem));
    cases_.push_back(named("case", text));
  }

  std::string text() const {
    return fmt::format(
        "From Halfulp Require Import Model.Agreement.\n{}Definition rules : table := {}.\nDefinition cases "
        ":= {}.\n",
        definitions_,
        list_of(rules_, [](const auto& row) { return fmt::format("({}, {})", row.first, row.second); }),
        list_of(cases_, std::identity()));
  }

 private:
  /// Coq reads a name many times faster than a numeral or a nested term.
  std::string named(std::string_view kind, const std::string& term) {
    const auto [known, is_new] = names_.try_emplace(term, fmt::format("{}{}", kind, names_.size()));
    if (is_new) definitions_ += fmt::format("Definition {} := {}.\n", known->second, term);
    return known->second;
  }

  std::string number(NodeId id) { return named("n", std::to_string(id)); }
  std::string numbers(const std::vector<NodeId>& ids) {
    return named("ns", list_of(ids, [&](NodeId id) { return number(id); }) + " : list nat");
  }

  std::string elements(const Tensor& tensor) {
    return named("v", list_of(tensor.values(), [](double value) {
                   if (value != std::trunc(value)) throw std::runtime_error("a value is not a whole number");
                   return fmt::format("({:.0f})%Z", value);
                 }));
  }

  std::string type(const TensorType& type) {
    const std::string shape = list_of(type.shape, [](std::int64_t extent) { return std::to_string(extent); });
    return named("type", fmt::format("Type_ {} {}", is_floating(type.dtype), shape));
  }

  std::string operation(const Graph& graph, NodeId id) {
    const Node& node = graph.node(id);
    const std::string meaning = node.operation ? fmt::format("Op_{}", node.operation->name())
                                               : fmt::format("(Leaf {})", elements(node.value.value()));
    const std::string result = type(node.type);
    return named("op", fmt::format("Op {} {} {}", meaning, result,
                                   node.operation ? type(graph.node(node.operands.back()).type) : result));
  }

  std::string nodes(const Graph& graph, NodeId first) {
    return list_of(ids_between(first, graph.size()), [&](NodeId id) {
      const std::string code = operation(graph, id);
      return fmt::format("node_ {} {} {}", code, numbers(graph.node(id).operands), graph.node(id).detached);
    });
  }

  /// Records each rule alone, on a tape whose first nodes are the operands, the result and the cotangent.
  void learn_rules(const Graph& graph, NodeId id) {
    const Node& node = graph.node(id);
    const auto arity = static_cast<NodeId>(node.operands.size());
    for (NodeId position = 0; position < arity; ++position) {
      const auto [rule, is_new] =
          rules_.try_emplace(fmt::format("{}, {}", operation(graph, id), position), "None");
      if (!is_new) continue;
      Tape tape;
      Values operands;
      for (const NodeId each : node.operands)
        operands.push_back(tape.constant(Tensor::filled(graph.node(each).type, 0)));
      const Value result = Recorder::apply(node.operation, operands);
      if (!tape.graph().passes_cotangent(arity, position)) continue;
      const Value share = pullback(result, position, tape.constant(Tensor::filled(node.type, 0)));
      rule->second = program(tape.graph(), arity, tape.graph().id_of(share));
    }
  }

  std::string program(const Graph& graph, NodeId arity, NodeId share) {
    const auto reference = [&](NodeId id) -> std::string {
      if (id == arity) throw std::runtime_error("a rule reads the rounded result");
      if (id == arity + 1) return "Cotangent";
      return id < arity ? fmt::format("Operand {}", id) : fmt::format("Step {}", id - arity - 2);
    };
    const std::string steps = list_of(ids_between(arity + 2, graph.size()), [&](NodeId id) {
      return fmt::format("({}, {})", operation(graph, id), list_of(graph.node(id).operands, reference));
    });
    return fmt::format("Some (Program op {} ({}))", steps, reference(share));
  }

  std::string recording(const Problem& problem) {
    const Graph& graph = problem.network.graph();
    Tape tape = problem.network.reopen();
    const Adjoints adjoints =
        tape.differentiate(graph.symbol(problem.target), symbols_of(graph, problem.wrt));
    std::vector<NodeId> gradients;
    for (const Value& gradient : adjoints.gradients()) gradients.push_back(tape.graph().id_of(gradient));
    const std::string appended = nodes(tape.graph(), graph.size());
    return appended + " " + numbers(gradients);
  }

  std::string field(const Graph& graph, const std::vector<Binding>& bindings) {
    return list_of(bindings, [&](const Binding& binding) {
      const std::string id = number(graph.id_of(binding.symbol));
      return fmt::format("slot_ {} {}", id, elements(binding.tensor));
    });
  }

  std::string steps(const Plan& plan) {
    return list_of(plan.steps(), [&](const Plan::Step& step) {
      const std::string id = number(step.node);
      return named("step", fmt::format("({}, {})", id, numbers(step.released)));
    });
  }

  std::string runs(const Problem& problem) {
    const Network& network = problem.network;
    const Graph& graph = network.graph();
    const Parameters parameters = network.parameters();
    const Symbol target = graph.symbol(problem.target);
    const Entry entry{.roots = symbols_of(graph, problem.roots)};
    const Plan narrow =
        network.plan({.roots = entry.roots, .backward = true, .wrt = symbols_of(graph, problem.wrt)});
    const Gradients planned = narrow.run(parameters).backward(target);

    std::string text = field(graph, network.forward(parameters).backward(target).field());
    text += "\n  " + field(graph, network.interpret(entry, parameters).field());
    text += "\n  " + steps(network.plan(entry));
    text += "\n  " + steps(network.plan({.roots = entry.roots, .backward = true}));
    text += "\n  " + steps(narrow);
    return text + " " +
           list_of(problem.wrt, [&](NodeId id) { return elements(planned.of(graph.symbol(id))); });
  }

  std::map<std::string, std::string> names_;
  std::string definitions_;
  std::map<std::string, std::string> rules_;  ///< by "operation, position"
  std::vector<std::string> cases_;
};

}  // namespace

std::string print_cases() {
  CaseWriter writer;
  for (std::uint32_t seed = 1; writer.size() < case_count; ++seed) {
    if (seed > 2 * case_count) throw std::runtime_error("most generated graphs have values past 2^20");
    if (const Problem problem = generate_problem(seed); stays_exact(problem)) writer.add(problem);
  }
  return writer.text();
}

}  // namespace halfulp::proofs
