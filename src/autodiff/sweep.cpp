#include "autodiff/sweep.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <halfulp/ops.hpp>

#include "autodiff/pullback.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

/// For each of the first `count` nodes, whether it is one of `wrt` or can pass a cotangent down to one.
std::vector<bool> leading_to(const Graph& graph, NodeId count, const Wrt& wrt) {
  std::vector<bool> leads(count, !wrt);
  if (!wrt) return leads;
  for (const NodeId id : *wrt) {
    if (id < count) leads[id] = true;
  }
  for (NodeId id = 0; id < count; ++id) {
    const std::vector<NodeId>& operands = graph.node(id).operands;
    for (std::size_t i = 0; !leads[id] && i < operands.size(); ++i) {
      leads[id] = leads[operands[i]] && graph.passes_cotangent(id, i);
    }
  }
  return leads;
}

/// While it lives, gradient nodes can be labelled after the nodes whose rules they are.
class GradientLabels {
 public:
  explicit GradientLabels(TapeRecorder& tape) : tape_(tape), outer_(tape.current_label) {}
  ~GradientLabels() { tape_.current_label = outer_; }
  GradientLabels(const GradientLabels&) = delete;
  GradientLabels& operator=(const GradientLabels&) = delete;

  void enter(NodeId id) {
    const std::shared_ptr<const Label>& label = tape_.graph().node(id).label;
    if (label == source_) return;
    source_ = label;
    tape_.current_label =
        label ? std::make_shared<const Label>(Label{label->name, label->kind + " gradient"}) : outer_;
  }

 private:
  TapeRecorder& tape_;
  std::shared_ptr<const Label> outer_, source_;
};

}  // namespace

void sweep(const std::vector<Seed>& seeds, const Wrt& wrt, const std::function<void(NodeId)>& entering,
           const std::function<void(NodeId, const Value&)>& reached) {
  if (seeds.empty()) return;
  Recorder& recorder = Recorder::of(seeds[0].cotangent);
  const Graph& graph = recorder.graph();
  NodeId count = 0;
  for (const Seed& seed : seeds) count = std::max(count, seed.node + 1);
  const std::vector<bool> leads = leading_to(graph, count, wrt);
  std::vector<Values> pending(count);
  for (const Seed& seed : seeds) pending[seed.node].push_back(seed.cotangent);

  Values operands;
  for (NodeId id = count; id-- > 0;) {
    if (pending[id].empty()) continue;
    entering(id);
    try {
      const Value cotangent =
          pending[id].size() == 1 ? pending[id][0] : apply_primitive(primitive::AddAll{}, pending[id]);
      pending[id] = Values();
      reached(id, cotangent);

      const Node& node = graph.node(id);
      operands.clear();
      for (const NodeId operand : node.operands) operands.push_back(recorder.value(operand));
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (!leads[node.operands[i]] || !graph.passes_cotangent(id, i)) continue;
        pending[node.operands[i]].push_back(pullback(*node.operation, i, cotangent, operands));
      }
    } catch (Error& error) {
      if (!recorder.is_recipe()) error.name_node("gradient of " + graph.describe(id));
      throw;
    }
  }
}

Values record_gradients(const std::vector<Seed>& seeds, const std::vector<NodeId>& wrt) {
  auto& tape = dynamic_cast<TapeRecorder&>(Recorder::of(seeds.at(0).cotangent));
  return atomically(seeds[0].cotangent, [&] {
    std::map<NodeId, std::optional<Value>> found;
    for (const NodeId id : wrt) found[id];
    {
      GradientLabels labels(tape);
      sweep(
          seeds, wrt, [&](NodeId id) { labels.enter(id); },
          [&](NodeId id, const Value& gradient) {
            if (const auto wanted = found.find(id); wanted != found.end()) wanted->second = gradient;
          });
    }
    Values gradients;
    for (const NodeId id : wrt) gradients.push_back(found[id] ? *found[id] : zeros_like(tape.value(id)));
    return gradients;
  });
}

NodeId differentiable_id(const Graph& graph, Symbol symbol) {
  const NodeId id = graph.id_of(symbol);
  if (const TensorType& type = graph.node(id).type; !is_floating(type.dtype)) {
    throw DTypeError(fmt::format("{} is {}, and only floating-point values have gradients",
                                 in_quotes(graph.describe(id)), to_string(type)));
  }
  return id;
}

std::vector<NodeId> differentiable_ids(const Graph& graph, const Symbols& symbols) {
  std::vector<NodeId> ids;
  for (const Symbol symbol : symbols) ids.push_back(differentiable_id(graph, symbol));
  return ids;
}

void require_scalar_target(const Graph& graph, NodeId target) {
  if (const TensorType& type = graph.node(target).type; !type.shape.empty()) {
    throw ShapeError(
        fmt::format("the target {} is {}, not of rank 0; reduce it to a scalar, or give vjp a seed",
                    in_quotes(graph.describe(target)), to_string(type)));
  }
}

void require_seed(const Graph& graph, NodeId node, const TensorType& seed) {
  const TensorType& type = graph.node(node).type;
  if (seed == type) return;
  const std::string message = fmt::format("{} is {}, so its seed or tangent must be too, but is {}",
                                          in_quotes(graph.describe(node)), to_string(type), to_string(seed));
  if (seed.dtype != type.dtype) throw DTypeError(message);
  throw ShapeError(message);
}

}  // namespace halfulp
