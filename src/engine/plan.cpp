#include <algorithm>

#include "engine/mapped_leaves.hpp"
#include "engine/state.hpp"
#include "tensor/parallel.hpp"
#include "tensor/schedule.hpp"

namespace halfulp {

struct Plan::State {
  Network network;
  Numerics numerics;
  std::vector<NodeId> wanted;
  std::vector<bool> needed;
  /// For a training plan: what its scans will read.
  std::optional<std::vector<bool>> saved;
  Wrt wrt;
  std::vector<Step> steps;
  /// The values that serve only as one term of one long `AddAll`, each with that node.
  std::map<NodeId, NodeId> lone_terms;
};

namespace {

/// Runs rules for their types alone, and notes which values of the pass they compute with.
class ReadRecorder final : public Recorder {
 public:
  explicit ReadRecorder(const Graph& graph) : graph_(graph), read_(graph.size()) {}

  const std::vector<bool>& read() const { return read_; }
  const Graph& graph() const override { return graph_; }
  Value constant(Tensor tensor) override { return make(std::nullopt, std::move(tensor)); }
  Value value(NodeId id) override { return make(graph_.symbol(id), std::nullopt); }

 private:
  Value take(std::shared_ptr<const Operation> /*operation*/, std::span<const Value> operands,
             TensorType result) override {
    for (const Value& operand : operands) {
      if (symbol_of(operand)) read_[graph_.id_of(operand)] = true;
    }
    return constant(Tensor::filled(std::move(result), 0));
  }

  const Graph& graph_;
  std::vector<bool> read_;
};

std::vector<bool> read_by_scans(const Graph& graph, const std::vector<NodeId>& targets, const Wrt& wrt) {
  const auto recorder = std::make_shared<ReadRecorder>(graph);
  std::vector<Seed> seeds;
  for (const NodeId target : targets) {
    const TensorType& type = graph.node(target).type;
    if (is_floating(type.dtype)) seeds.push_back({target, recorder->constant(Tensor::filled(type, 0))});
  }
  SweepListener nobody;
  sweep(seeds, wrt, nobody);
  return recorder->read();
}

/// An `ideal` scan starts again from the leaves, since rounded values are of no use to it.
std::vector<bool> leaves_among(const Graph& graph, std::vector<bool> nodes) {
  for (NodeId id = 0; id < graph.size(); ++id) nodes[id] = nodes[id] && !graph.node(id).operation;
  return nodes;
}

std::map<NodeId, NodeId> lone_terms_of(const Graph& graph, const std::vector<Plan::Step>& steps) {
  std::vector<std::size_t> uses(graph.size());
  std::map<NodeId, NodeId> terms;
  for (const Plan::Step& step : steps) {
    const Node& node = graph.node(step.node);
    for (const NodeId operand : node.operands) ++uses[operand];
    if (node.operands.size() < Evaluator::fewest_running_terms) continue;
    const Primitive* primitive = node.operation->primitive();
    if (primitive == nullptr || !std::holds_alternative<primitive::AddAll>(*primitive)) continue;
    for (const NodeId id : step.released) {
      if (uses[id] == 1) terms.emplace(id, step.node);
    }
  }
  return terms;
}

}  // namespace

Plan Network::plan(const Entry& entry) const {
  Plan::State state{*this, entry.numerics, wanted_by(*graph_, entry)};
  state.needed = graph_->needed_for(state.wanted);
  if (!entry.wrt.empty()) state.wrt = differentiable_ids(*graph_, entry.wrt);
  if (entry.backward) {
    state.saved = std::holds_alternative<Ideal>(entry.numerics)
                      ? leaves_among(*graph_, state.needed)
                      : read_by_scans(*graph_, state.wanted, state.wrt);
  }
  std::vector<bool> kept = state.saved.value_or(std::vector<bool>(graph_->size()));
  for (const NodeId id : state.wanted) kept[id] = true;
  state.steps = schedule<Plan::Step>(state.needed, std::move(kept),
                                     [&](NodeId id) -> auto& { return graph_->node(id).operands; });
  state.lone_terms = lone_terms_of(*graph_, state.steps);
  return Plan(std::make_shared<const Plan::State>(std::move(state)));
}

const std::vector<Plan::Step>& Plan::steps() const { return state_->steps; }

std::int64_t Plan::peak_bytes() const {
  const auto bytes_of = [&](NodeId id) {
    const Node& node = state_->network.graph().node(id);
    return node.operation ? static_cast<double>(element_count(node.type.shape) * size_of(node.type.dtype))
                          : 0.0;
  };
  double live = 0, peak = 0;  // not integers, which many huge values could overflow
  for (const Step& step : steps()) {
    live += bytes_of(step.node);
    peak = std::max(peak, live);
    for (const NodeId id : step.released) live -= bytes_of(id);
  }
  return static_cast<std::int64_t>(std::min(peak, 0x1p62));
}

Run Plan::run(const Parameters& parameters, const Feeds& feeds, const Execution& execution) const {
  const State& plan = *state_;
  const Graph& graph = plan.network.graph();
  Slots slots = bind_leaves(graph, plan.needed, parameters, feeds);
  Results readable;
  with_threads(execution.threads, [&] {
    if (const auto* ideal = std::get_if<Ideal>(&plan.numerics)) {
      readable = evaluate_ideal(graph, slots, plan.wanted, *ideal, execution);
      return;
    }
    Pass pass(graph, slots, plan.numerics, execution, std::ssize(plan.steps));
    for (const Step& step : plan.steps) {
      pass.compute(step.node);
      if (const auto term = plan.lone_terms.find(step.node); term != plan.lone_terms.end())
        pass.add_early(term->first, term->second);
      for (const NodeId id : step.released) slots[id].reset();
    }
    readable.slots.resize(graph.size());
    for (const NodeId id : plan.wanted) readable.slots[id] = slots[id];
  });
  require_leaves_unchanged(graph, parameters, feeds);
  Run::State state{plan.network, plan.numerics, Provenance::observed, std::move(readable)};
  if (plan.saved) {
    state.provenance = Provenance::training;
    state.saved = std::move(slots);
    state.wrt = plan.wrt;
  }
  return {std::make_shared<const Run::State>(std::move(state)), execution};
}

}  // namespace halfulp
