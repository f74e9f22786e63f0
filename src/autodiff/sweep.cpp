#include "autodiff/sweep.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/core.h>

#include <halfulp/ops.hpp>

#include "autodiff/pullback.hpp"
#include "autodiff/reads.hpp"
#include "ops/require.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

/// Marks each node that can pass a cotangent down to one that is marked.
std::vector<bool> with_those_above(const Graph& graph, std::vector<bool> marked) {
  for (NodeId id = 0; id < marked.size(); ++id) {
    const std::vector<NodeId>& operands = graph.node(id).operands;
    for (std::size_t i = 0; !marked[id] && i < operands.size(); ++i) {
      marked[id] = marked[operands[i]] && graph.passes_cotangent(id, i);
    }
  }
  return marked;
}

/// All of the first `count` nodes, but for those of a format that cannot hold a gradient. Such a node stays
/// if a parameter or an input needs a gradient through it, so that the rule is reached and refuses.
std::vector<bool> all_with_gradients(const Graph& graph, NodeId count) {
  std::vector<bool> holds(count), leaves(count);
  for (NodeId id = 0; id < count; ++id) {
    holds[id] = !is_storage_only(graph.node(id).type.dtype);
    leaves[id] = holds[id] && !graph.node(id).operation && graph.node(id).kind != Node::Kind::constant;
  }
  if (std::ranges::count(holds, false) == 0) return holds;
  std::vector<bool> wanted = with_those_above(graph, std::move(leaves));
  for (NodeId id = 0; id < count; ++id) wanted[id] = wanted[id] || holds[id];
  return wanted;
}

/// For each of the first `count` nodes, whether it is one of `wrt` or can pass a cotangent down to one.
std::vector<bool> leading_to(const Graph& graph, NodeId count, const Wrt& wrt) {
  if (!wrt) return all_with_gradients(graph, count);
  std::vector<bool> asked(count);
  for (const NodeId id : *wrt) {
    if (id < count) asked[id] = true;
  }
  return with_those_above(graph, std::move(asked));
}

/// The reads whose cotangents go straight to their source, and the rules that this makes needless.
class Shortcuts {
 public:
  Shortcuts(const Graph& graph, const std::vector<Seed>& seeds, const std::vector<bool>& leads,
            const Wrt& wrt, SweepListener& listener)
      : is_read_(leads.size()), skips_rule_(leads.size()) {
    std::vector<NodeId> seeded;
    seeded.reserve(seeds.size());
    for (const Seed& seed : seeds) seeded.push_back(seed.node);
    sources_ = find_read_sources(graph, seeded, leads);
    if (sources_.empty()) return;
    const std::set<NodeId> asked = wrt ? std::set<NodeId>(wrt->begin(), wrt->end()) : std::set<NodeId>();
    for (const auto& [source, terms] : sources_) {
      for (const Read& read : terms | std::views::join) {
        is_read_[read.node()] = true;
        // The rules still run from the read back to the last view whose own gradient is wanted.
        for (const NodeId id : read.path | std::views::reverse) {
          skips_rule_[id] = true;
          if (id == read.node() || (wrt ? asked.contains(id) : !listener.postpones(id, read.node()))) break;
        }
      }
    }
  }

  bool is_source(NodeId id) const { return sources_.contains(id); }
  bool skips_rule(NodeId id) const { return skips_rule_[id]; }

  void reached(NodeId id, const Value& cotangent) {
    if (is_read_[id]) cotangents_.emplace(id, cotangent);
  }
  Value total(const Value& source, NodeId id, const Values& ordinary) {
    return sum_of_reads(source, sources_.at(id), ordinary,
                        [&](NodeId read) { return std::move(cotangents_.extract(read).mapped()); });
  }

 private:
  ReadSources sources_;
  std::vector<bool> is_read_, skips_rule_;
  std::map<NodeId, Value> cotangents_;
};

/// Finds the wanted gradients. While it lives, gradient nodes are labelled after the nodes whose rules they
/// are.
class Recording final : public SweepListener {
 public:
  Recording(TapeRecorder& tape, std::map<NodeId, std::optional<Value>>& wanted)
      : tape_(tape), wanted_(wanted), outer_(tape.current_label) {}
  ~Recording() override { tape_.current_label = outer_; }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  void entering(NodeId id) override {
    const std::shared_ptr<const Label>& label = tape_.graph().node(id).label;
    if (label == source_) return;
    source_ = label;
    tape_.current_label =
        label ? std::make_shared<const Label>(Label{label->name, label->kind + " gradient"}) : outer_;
  }
  void reached(NodeId id, const Value& gradient) override {
    if (const auto found = wanted_.find(id); found != wanted_.end()) found->second = gradient;
  }

 private:
  TapeRecorder& tape_;
  std::map<NodeId, std::optional<Value>>& wanted_;
  std::shared_ptr<const Label> outer_, source_;
};

}  // namespace

Value SweepListener::total(NodeId /*id*/, const Values& terms) {
  return terms.size() == 1 ? terms[0] : apply_primitive(primitive::AddAll{}, terms);
}

void sweep(const std::vector<Seed>& seeds, const Wrt& wrt, SweepListener& listener) {
  if (seeds.empty()) return;
  Recorder& recorder = Recorder::of(seeds[0].cotangent);
  const Graph& graph = recorder.graph();
  NodeId count = 0;
  for (const Seed& seed : seeds) count = std::max(count, seed.node + 1);
  const std::vector<bool> leads = leading_to(graph, count, wrt);
  Shortcuts shortcuts(graph, seeds, leads, wrt, listener);
  std::vector<Values> pending(count);
  for (const Seed& seed : seeds) pending[seed.node].push_back(seed.cotangent);

  Values operands;
  for (NodeId id = count; id-- > 0;) {
    const bool is_source = shortcuts.is_source(id);
    if (pending[id].empty() && !is_source) continue;
    listener.entering(id);
    try {
      const Value cotangent =
          is_source ? shortcuts.total(recorder.value(id), id, pending[id]) : listener.total(id, pending[id]);
      pending[id] = Values();
      listener.reached(id, cotangent);
      shortcuts.reached(id, cotangent);
      if (shortcuts.skips_rule(id)) continue;

      const Node& node = graph.node(id);
      operands.clear();
      for (const NodeId operand : node.operands) operands.push_back(recorder.value(operand));
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const NodeId operand = node.operands[i];
        if (!leads[operand] || !graph.passes_cotangent(id, i)) continue;
        pending[operand].push_back(pullback(*node.operation, i, cotangent, operands));
        if (!shortcuts.is_source(operand)) listener.arrived(operand, pending[operand]);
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
      Recording recording(tape, found);
      sweep(seeds, wrt, recording);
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
  if (const DType dtype = graph.node(id).type.dtype; is_storage_only(dtype))
    require_gradient(in_quotes(graph.describe(id)), dtype);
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
