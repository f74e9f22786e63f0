#include "mutants.hpp"

#include <algorithm>
#include <optional>

#include <halfulp/graph.hpp>
#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

namespace halfulp::mutants {
namespace {

/// One edge of the scan, as a rule sees it.
struct Edge {
  const Operation& operation;
  Value node;
  Call call;
  std::size_t position;
  Value g;

  const Value& x() const { return call[0]; }
  Value right(const Value& cotangent) const { return pullback(node, position, cotangent); }
  template <class Kind>
  const Kind& as() const {
    return std::get<Kind>(*operation.primitive());
  }
};

enum class ScanFault : std::uint8_t { none, overwrites, visits_all, scalar_zero };

struct Mutant {
  std::string_view name;
  /// The operation whose rule is replaced, and the replacement.
  std::string_view operation;
  Value (*rule)(const Edge&) = nullptr;
  ScanFault fault = ScanFault::none;
};

Value ignores_upstream(const Edge& e) { return e.right(full_like(e.g, 1)); }

Value softmax_over_batch(const Edge& e) { return e.node * (e.g - sum(e.g * e.node, 0, true)); }

Value sigmoid_gelu(const Edge& e) {
  const Value s = sigmoid(1.702 * e.x());
  return e.g * (s + 1.702 * e.x() * s * (1.0 - s));
}

Value spreads_evenly(const Edge& e) {
  const Window& window = e.as<primitive::MaxPool>().window;
  Shape shape = e.g.shape();
  shape.resize(shape.size() + window.size.size(), 1);
  const Value share = reshape(e.g, shape) / static_cast<double>(element_count(window.size));
  std::copy(window.size.begin(), window.size.end(), shape.end() - std::ssize(window.size));
  return fold(broadcast(share, shape), window, {e.x().shape().begin() + 2, e.x().shape().end()});
}

/// softmax - labels, where it should be softmax * sum(labels) - labels.
Value assumes_unit_labels(const Edge& e) {
  const Value& labels = e.call[1];
  if (e.position != 0 || !is_floating(labels.dtype()) || e.call.size() > 2) return e.right(e.g);
  const std::int64_t axis = labels.rank() > 1 ? 1 : 0;
  const bool averages = static_cast<LossReduction>(e.call.integer("reduction")) == LossReduction::mean;
  const double rows =
      averages ? static_cast<double>(labels.size()) / static_cast<double>(labels.extent(axis)) : 1;
  return (e.g.rank() > 0 ? unsqueeze(e.g, {axis}) : e.g) * (softmax(e.x(), axis) - labels) / rows;
}

Value multiplies_by_mask(const Edge& e) { return e.g * cast(e.position == 1 ? e.x() : ~e.x(), e.g.dtype()); }

/// Spreads the cotangent as if the last axes had been summed.
Value ignores_axis(const Edge& e) {
  const auto summed = std::ssize(e.as<primitive::Reduce>().axes);
  if (e.x().size() == 0 || summed == 0) return e.right(e.g);
  const Value rows = broadcast(reshape(e.g, {e.g.size(), 1}), {e.g.size(), e.x().size() / e.g.size()});
  return reshape(rows, e.x().shape());
}

Value drops_offset(const Edge& e) {
  return pullback(rope(e.x(), 0.0, {e.call.real("theta"), e.call.integer("interleaved") != 0}), 0, e.g);
}

Value squares_divisor(const Edge& e) {
  return e.position == 0 ? e.right(e.g) : -(e.g * e.x()) / (e.call[1] * e.call[1]);
}

Value unguarded_power(const Edge& e) {
  static const Recipe slope("slope", [](const Call& c) { return c[0] * c[2] * pow(c[1], c[2] - 1.0); });
  return e.position == 0 ? slope({e.g, e.x(), e.call[1]}) : e.right(e.g);
}

Value untransposed_jacobian(const Edge& e) {
  return e.g - sum(exp(e.node) * e.g, e.call.integer("axis"), true);
}

Value divides_by_factor(const Edge& e) {
  Shape kept = e.x().shape();
  for (const std::int64_t axis : e.as<primitive::Reduce>().axes) kept[axis] = 1;
  return reshape(e.g * e.node, kept) / e.x();
}

const std::vector<Mutant>& all() {
  static const std::vector<Mutant> mutants{
      {"sum-ignores-upstream", "sum", ignores_upstream},
      {"mean-ignores-upstream", "mean", ignores_upstream},
      {"cross-entropy-ignores-upstream", "cross_entropy", ignores_upstream},
      {"bce-ignores-upstream", "binary_cross_entropy", ignores_upstream},
      {"softmax-over-batch", "softmax", softmax_over_batch},
      {"log-softmax-passes-nothing", "log_softmax", [](const Edge& e) { return zeros_like(e.g); }},
      {"gelu-sigmoid-approximation", "gelu", sigmoid_gelu},
      {"max-pool-spreads-evenly", "max_pool", spreads_evenly},
      {"cross-entropy-assumes-unit-labels", "cross_entropy", assumes_unit_labels},
      {"where-multiplies-by-mask", "where", multiplies_by_mask},
      {"reduction-ignores-axis", "sum", ignores_axis},
      {"rope-drops-offset", "rope", drops_offset},
      {"split-stops-gradients", "slice", [](const Edge& e) { return stop_gradient(e.right(e.g)); }},
      {"unused-parameter-gets-scalar", "", nullptr, ScanFault::scalar_zero},
      {"div-squares-divisor", "div", squares_divisor},
      {"pow-zero-is-nan", "pow", unguarded_power},
      {"log-softmax-untransposed", "log_softmax", untransposed_jacobian},
      {"fan-in-overwrites", "", nullptr, ScanFault::overwrites},
      {"scan-visits-non-ancestors", "", nullptr, ScanFault::visits_all},
      {"prod-divides-by-factor", "prod", divides_by_factor},
      {"tanh-from-rounded-output", "tanh", [](const Edge& e) { return e.g * (1.0 - e.node * e.node); }},
  };
  return mutants;
}

/// Whether a cotangent can get from each node to one of `wrt`. Other nodes may be of a dtype that holds none.
std::vector<bool> leading_to(const Graph& graph, const Values& wrt) {
  std::vector<bool> leads(graph.size());
  for (const Value& each : wrt) leads[graph.id_of(each)] = true;
  for (NodeId id = 0; id < leads.size(); ++id) {
    const auto& operands = graph.node(id).operands;
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (leads[operands[i]] && graph.passes_cotangent(id, i)) leads[id] = true;
  }
  return leads;
}

Values scan(const Mutant& mutant, Tape& tape, const Value& target, const Value& seed, const Values& wrt) {
  const Graph& graph = tape.graph();
  const auto value = [&](NodeId id) { return tape.value(graph.symbol(id)); };
  const NodeId last = graph.id_of(target);
  const std::vector<bool> is_wanted = leading_to(graph, wrt);
  std::vector<Values> terms(graph.size());
  std::vector<std::optional<Value>> gradients(graph.size());
  terms[last].push_back(seed);
  for (NodeId id = last + 1; id-- > 0;) {
    const Node& node = graph.node(id);
    if (terms[id].empty() && mutant.fault == ScanFault::visits_all)
      terms[id].push_back(zeros_like(value(id)));
    if (terms[id].empty()) continue;
    gradients[id] = terms[id].size() == 1 || mutant.fault == ScanFault::overwrites ? terms[id].back()
                                                                                   : add_all(terms[id]);
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(value(operand));
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!is_wanted[node.operands[i]] || !graph.passes_cotangent(id, i)) continue;
      const Edge edge{*node.operation, value(id), Call(operands, attributes_of(*node.operation)), i,
                      *gradients[id]};
      terms[node.operands[i]].push_back(node.operation->name() == mutant.operation ? mutant.rule(edge)
                                                                                   : edge.right(edge.g));
    }
  }
  Values results;
  for (const Value& each : wrt) {
    const Shape zeros = mutant.fault == ScanFault::scalar_zero ? Shape{} : each.shape();
    const std::optional<Value>& gradient = gradients[graph.id_of(each)];
    results.push_back(gradient ? *gradient : tape.constant(Tensor::filled({each.dtype(), zeros}, 0)));
  }
  return results;
}

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> listed;
  for (const Mutant& mutant : all()) listed.emplace_back(mutant.name);
  return listed;
}

Differentiator named(std::string_view name) {
  const auto found =
      std::find_if(all().begin(), all().end(), [&](const Mutant& mutant) { return mutant.name == name; });
  if (found == all().end())
    throw NameError("there is no such mutant; halfulp fuzz --list-mutants names them");
  return [mutant = *found](Tape& tape, const Value& target, const Value& seed, const Values& wrt) {
    return scan(mutant, tape, target, seed, wrt);
  };
}

}  // namespace halfulp::mutants
