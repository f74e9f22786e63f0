#include "engine/long_recipes.hpp"

#include <algorithm>
#include <utility>

#include "engine/pass.hpp"
#include "kernels/kernels.hpp"
#include "ops/composite.hpp"
#include "spec/structure.hpp"

namespace halfulp {
namespace {

constexpr std::int64_t most_fused_nodes = 1000, most_enclosed_nodes = 16000, most_combined_elements = 256;
/// Bounds the search and the memory.
constexpr std::size_t most_calls = 8;

/// What is left of `budget` after the nodes of a recipe and of those inside it. Stops once that is negative.
std::int64_t left_after(const Composite& composite, std::int64_t budget) {
  const Graph& body = composite.parts().recipe.graph();
  budget -= body.size();
  for (NodeId id = 0; id < body.size() && budget >= 0; ++id) {
    const Operation* operation = body.node(id).operation.get();
    if (operation != nullptr && operation->composite() != nullptr)
      budget = left_after(*operation->composite(), budget);
  }
  return budget;
}

/// Whether it combines many elements anywhere, as a recurrence or an elimination of some size does.
bool combines_many(const Composite& composite) {
  using namespace primitive;
  const Graph& body = composite.parts().recipe.graph();
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body.node(id);
    if (!node.operation) continue;
    const Primitive* primitive = node.operation->primitive();
    const auto is_large = [&](NodeId operand) {
      return element_count(body.node(operand).type.shape) > most_combined_elements;
    };
    if (primitive == nullptr ? combines_many(*node.operation->composite())
                             : spec::is_any_of<MatMul, Conv, Reduce, Gather, Scatter, Concat>(*primitive) &&
                                   std::ranges::any_of(node.operands, is_large)) {
      return true;
    }
  }
  return false;
}

/// The cast that a program has at each end.
Tensor carried(const Tensor& x, DType dtype) {
  if (!is_floating(x.dtype())) return x;
  return kernels::evaluate(primitive::Cast{dtype, primitive::Cast::Mode::carrying}, {&x, 1},
                           {dtype, x.shape()}, {kernels::resolve(Kernels::best)});
}

template <class ComputeNode>
Tensor node_by_node(const Composite& composite, std::span<const Tensor> operands,
                    const ComputeNode& compute) {
  const Graph& body = composite.parts().recipe.graph();
  const NodeId result = body.named(body.outputs().front());
  std::vector<std::size_t> uses(body.size());
  uses[result] = 1;
  for (NodeId id = body.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    for (const NodeId operand : body.node(id).operands) ++uses[operand];
  }

  Slots slots(body.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const NodeId input = body.inputs()[i];
    if (uses[input] > 0) slots[input] = operands[i].dtype() == f64 ? operands[i] : carried(operands[i], f64);
  }
  std::vector<Tensor> inputs;
  for (NodeId id = 0; id <= result; ++id) {
    if (uses[id] == 0 || slots[id]) continue;
    const Node& node = body.node(id);
    inputs.clear();
    for (const NodeId operand : node.operands) {
      inputs.push_back(*slots[operand]);
      if (--uses[operand] == 0) slots[operand].reset();
    }
    slots[id] = node.operation ? compute(node, inputs) : node.value.value();
  }
  return carried(*slots[result], composite.type().dtype);
}

}  // namespace

bool is_long(const Composite& composite) {
  if (left_after(composite, most_fused_nodes) >= 0) return false;
  return composite.type().dtype == f64 || left_after(composite, most_enclosed_nodes) < 0 ||
         combines_many(composite);
}

Tensor LongRecipes::evaluate(const Composite& composite, std::span<const Tensor> operands,
                             const Compute& compute) {
  const std::vector<Call> earlier = std::exchange(calls_, {});
  const std::function<Tensor(const Node&, const std::vector<Tensor>&)> of_node =
      [&](const Node& node, const std::vector<Tensor>& inputs) {
        const Composite* inner = node.operation->composite();
        if (inner == nullptr || !is_long(*inner)) return compute(*node.operation, inputs, node.type);
        const auto same = std::ranges::find_if(earlier, [&](const Call& call) {
          return call.operation == node.operation && std::ranges::equal(call.operands, inputs, identical);
        });
        Tensor result = same != earlier.end() ? same->result : node_by_node(*inner, inputs, of_node);
        if (calls_.size() < most_calls) calls_.push_back({node.operation, inputs, result});
        return result;
      };
  return node_by_node(composite, operands, of_node);
}

}  // namespace halfulp
