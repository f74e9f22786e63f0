#include <algorithm>

#include <fmt/core.h>

#include <halfulp/ops.hpp>

#include "fuzz/properties.hpp"
#include "fuzz/random.hpp"
#include "io/model.hpp"

namespace halfulp::fuzzing {
namespace {

/// The value of "y", then its gradient by each variable.
using BitsOutcome = std::vector<Tensor>;

Complaint differences(const BitsOutcome& got, const BitsOutcome& expected, std::string_view change) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const Tensor &a = got.at(i), &b = expected[i];
    if (identical(a, b)) continue;
    const std::string what = i == 0 ? "the value" : fmt::format("gradient {}", i - 1);
    if (a.type() != b.type())
      return fmt::format("{} {} is {}, not {}", change, what, to_string(a.type()), to_string(b.type()));
    std::int64_t position = 0;
    while (a.bits_at(position) == b.bits_at(position)) ++position;
    return fmt::format("{} element {} of {} is {}, not {}", change, position, what,
                       element_to_string(a, position), element_to_string(b, position));
  }
  return std::nullopt;
}

Symbols variables_of(const Case& tested) {
  Symbols symbols;
  for (const NodeId id : tested.variables()) symbols.push_back(tested.graph().symbol(id));
  return symbols;
}

BitsOutcome scanned(const Case& tested, const Run& run, bool only_variables = false) {
  const Symbol y = tested.network["y"];
  const Symbols wrt = variables_of(tested);
  const Gradients gradients =
      only_variables ? run.vjp(y, tested.cotangent(), wrt) : run.vjp(y, tested.cotangent());
  BitsOutcome outcome{run.of(y)};
  for (const Symbol variable : wrt) outcome.push_back(gradients.of(variable));
  return outcome;
}

BitsOutcome replayed(Tape& tape, const Value& y, const Values& gradients) {
  Entry entry{{y}};
  entry.roots.insert(entry.roots.end(), gradients.begin(), gradients.end());
  const Network network = std::move(tape).seal();
  const Run run = network.plan(entry).run(network.parameters());
  BitsOutcome outcome;
  for (const Symbol root : entry.roots) outcome.push_back(run.of(root));
  return outcome;
}

/// Another order in which every operand still precedes its user.
std::vector<NodeId> reordered(const Graph& graph, Random& random) {
  std::vector<NodeId> order;
  std::vector<bool> placed(graph.size());
  while (order.size() < graph.size()) {
    std::vector<NodeId> ready;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const std::vector<NodeId>& operands = graph.node(id).operands;
      if (!placed[id] && std::ranges::all_of(operands, [&](NodeId operand) { return placed[operand]; })) {
        ready.push_back(id);
      }
    }
    order.push_back(ready[random.between(0, std::ssize(ready) - 1)]);
    placed[order.back()] = true;
  }
  return order;
}

}  // namespace

Complaint routes_agree(const Case& tested) {
  const Network& network = tested.network;
  const Parameters parameters = network.parameters();
  const Symbol y = network["y"];
  const BitsOutcome expected = scanned(tested, tested.forward());

  Tape tape = network.reopen();
  const Adjoints adjoints = tape.vjp(y, tape.constant(tested.cotangent()), variables_of(tested));
  if (Complaint complaint = differences(replayed(tape, tape.value(y), adjoints.gradients()), expected,
                                        "by the recorded route")) {
    return complaint;
  }
  if (Complaint complaint =
          differences(scanned(tested, network.interpret({{y}}, parameters)), expected, "in a sliced run")) {
    return complaint;
  }
  const Plan plan = network.plan({.roots = {y}, .backward = true, .wrt = variables_of(tested)});
  return differences(scanned(tested, plan.run(parameters), true), expected, "in a training run");
}

Complaint kernels_equal_the_specification(const Case& tested) {
  const BitsOutcome expected = scanned(tested, tested.forward({.kernels = Kernels::spec}), true);
  for (const Kernels kernels : available_kernels()) {
    if (kernels == Kernels::spec) continue;
    const BitsOutcome got = scanned(tested, tested.forward({.kernels = kernels}), true);
    if (Complaint complaint = differences(got, expected, fmt::format("on the {} kernels", name_of(kernels))))
      return complaint;
  }
  return std::nullopt;
}

Complaint saving_changes_nothing(const Case& tested) {
  const Case loaded{io::parse_network(io::bytes_of(io::network_to_string(tested.network))), tested.seed};
  return differences(scanned(loaded, loaded.forward(), true), scanned(tested, tested.forward(), true),
                     "after a save and a load");
}

Complaint arrangement_changes_nothing(const Case& tested, const Differentiator& differentiator) {
  const Graph& graph = tested.graph();
  const auto outcome = [&](const std::vector<NodeId>& order, bool cluttered) {
    Tape tape(graph.conventions());
    Copier copier(graph, tape);
    const Value unused = tape.parameter("unused", Tensor::filled({f32, {2, 3}}, 1));
    for (const NodeId id : order) {
      const Value& value = copier.copy(id);
      if (!cluttered || !has_gradient(value.dtype())) continue;
      const Value zero = value - value;
      static_cast<void>(zero / zero);
    }
    Values wrt = copier.of(tested.variables());
    wrt.push_back(unused);
    const Value& y = copier[tested.target()];
    return replayed(tape, y, differentiator(tape, y, tape.constant(tested.cotangent()), wrt));
  };
  std::vector<NodeId> recorded(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) recorded[id] = id;
  const BitsOutcome plain = outcome(recorded, false);

  BitsOutcome with_zeros = plain;
  with_zeros.back() = Tensor::filled({f32, {2, 3}}, 0);
  if (Complaint complaint = differences(plain, with_zeros, "for an unused parameter")) return complaint;
  Random random(tested.seed, 1);
  if (Complaint complaint =
          differences(outcome(reordered(graph, random), false), plain, "in another recording order")) {
    return complaint;
  }
  return differences(outcome(recorded, true), plain, "beside an unused 0/0 of each value");
}

}  // namespace halfulp::fuzzing
