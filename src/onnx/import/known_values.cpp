#include "onnx/import/known_values.hpp"

#include <fmt/core.h>

#include <halfulp/graph.hpp>
#include <halfulp/ops.hpp>

#include "engine/evaluator.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

Value both(const std::optional<Value>& first, const Value& second) {
  return first ? *first & second : second;
}

}  // namespace

Value KnownValues::is_still(const Value& value, const Tensor& tensor) {
  const Value expected = tape_.constant(tensor), same = equal(value, expected);
  if (!is_floating(value.dtype())) return min(same);
  const Value was_nan = isnan(expected);
  return min(same | (was_nan & isnan(value)));
}

KnownValues::Known KnownValues::leaf(NodeId id) {
  const Graph& graph = tape_.graph();
  const Node& node = graph.node(id);
  if (node.kind == Node::Kind::constant) return {*node.value, false};
  const std::string name(graph.name_of(id));
  if (!node.value && !given_.contains(name)) {
    throw UsageError(
        fmt::format("the values of input {} decide a shape or a branch; give that input", in_quotes(name)));
  }
  const Tensor tensor = node.value ? *node.value : given_.at(name);
  consulted_.insert(name);
  leaves_unchanged_ = both(leaves_unchanged_, is_still(tape_.value(name), tensor));
  return {tensor, true};
}

const KnownValues::Known& KnownValues::computed(NodeId root) {
  const Graph& graph = tape_.graph();
  const Evaluator evaluate;
  std::vector<NodeId> pending{root};
  while (!pending.empty()) {
    const NodeId id = pending.back();
    const Node& node = graph.node(id);
    if (known_.contains(id)) {
      pending.pop_back();
    } else if (element_count(node.type.shape) == 0) {
      known_.emplace(id, Known{Tensor::filled(node.type, 0), false});
    } else if (node.kind != Node::Kind::operation) {
      known_.emplace(id, leaf(id));
    } else {
      std::vector<Tensor> operands;
      bool may_change = false;
      for (const NodeId operand : node.operands) {
        const auto found = known_.find(operand);
        if (found == known_.end()) {
          pending.push_back(operand);
          continue;
        }
        operands.push_back(found->second.tensor);
        may_change = may_change || found->second.may_change;
      }
      if (operands.size() < node.operands.size()) continue;
      try {
        known_.emplace(id, Known{evaluate(*node.operation, operands, node.type), may_change});
      } catch (Error& error) {
        error.name_node(graph.describe(id));
        throw;
      }
    }
  }
  return known_.at(root);
}

Tensor KnownValues::of(const Value& value, const std::string& decider) {
  const Known known = computed(tape_.graph().id_of(value));
  if (!known.may_change) return known.tensor;
  // With the same leaves, the decision stands even if other numerics would round to another.
  const Value yes = tape_.constant(Tensor::of_integers({1}, {1}, boolean));
  const Value holds = where(*leaves_unchanged_, reshape(yes, {}), is_still(value, known.tensor));
  // An index out of range is the one error that a run makes of a value, and it shows the node's label.
  const Tape::Scope labelled =
      tape_.label(decider + ": imported for other values; bind the model again with these", "Assertion");
  tests_passed_ = both(tests_passed_, gather(yes, cast(~holds, i64)));
  ++test_count_;
  return known.tensor;
}

Value KnownValues::guarded(const Value& x) const { return tests_passed_ ? where(*tests_passed_, x, 0.0) : x; }

}  // namespace halfulp::onnx
