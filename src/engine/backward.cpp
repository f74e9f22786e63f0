#include <fmt/core.h>

#include "engine/state.hpp"
#include "tensor/mapping.hpp"
#include "tensor/parallel.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

/// Computes each operation of a rule at once, from the values that a pass kept. Nothing is recorded.
class EagerRecorder final : public Recorder {
 public:
  EagerRecorder(const Graph& graph, const Slots& pass, Evaluator evaluator)
      : graph_(graph), pass_(pass), evaluator_(evaluator) {}

  const Graph& graph() const override { return graph_; }
  Value constant(Tensor tensor) override { return make(std::nullopt, std::move(tensor)); }
  Value value(NodeId id) override { return make(graph_.symbol(id), pass_[id]); }

  static const Tensor& computed(const Value& value) {
    if (!tensor_of(value)) throw UsageError("a rule reads a value that the plan did not keep");
    return *tensor_of(value);
  }

 private:
  Value take(std::shared_ptr<const Operation> operation, std::span<const Value> operands,
             TensorType result) override {
    operands_.clear();
    for (const Value& operand : operands) operands_.push_back(computed(operand));
    Tensor tensor = evaluator_(*operation, operands_, result, cache_);
    operands_.clear();
    return constant(std::move(tensor));
  }

  const Graph& graph_;
  const Slots& pass_;
  Evaluator evaluator_;
  Evaluator::Cache cache_;
  std::vector<Tensor> operands_;
};

struct Scan {
  const Network& network;
  const Numerics& numerics;
  const Slots& pass;
  std::vector<std::pair<NodeId, Tensor>> seeds;
  Wrt wrt;
  std::optional<std::vector<bool>> kept;
  const Execution& execution;

  bool keeps(NodeId id) const { return !kept || (*kept)[id]; }
};

/// Keeps the gradients of an eager scan, and adds the terms of a long fan-in as they come.
class EagerScan final : public SweepListener {
 public:
  explicit EagerScan(const Scan& scan)
      : results{Slots(scan.pass.size())},
        scan_(scan),
        evaluator_(scan.numerics, scan.execution),
        recorder_(std::make_shared<EagerRecorder>(scan.network.graph(), scan.pass, evaluator_)) {
    std::vector<Seed> seeds;
    seeds.reserve(scan.seeds.size());
    for (const auto& [id, seed] : scan.seeds) seeds.push_back({id, recorder_->constant(seed)});
    sweep(seeds, scan.wrt, *this);
    entering(0);
  }

  Results results;
  Gradients::State::Postponed postponed;

 private:
  void entering(NodeId id) override {
    const NodeId target = scan_.seeds[0].first;
    if (scan_.execution.progress) scan_.execution.progress(target - id, target);
  }
  void reached(NodeId id, const Value& gradient) override {
    if (scan_.keeps(id)) results.slots[id] = EagerRecorder::computed(gradient);
  }

  void arrived(NodeId id, Values& terms) override {
    if (!begun_.contains(id)) {
      std::optional<kernels::RunningSum> running = evaluator_.running_sum(terms[0].type(), terms.size());
      if (!running) return;
      begun_.emplace(id, std::move(*running));
    }
    for (std::size_t i = 0; i + 1 < terms.size(); ++i) begun_.at(id).add(EagerRecorder::computed(terms[i]));
    terms.erase(terms.begin(), terms.end() - 1);
  }
  Value total(NodeId id, const Values& terms) override {
    const auto begun = begun_.extract(id);
    if (!begun) return SweepListener::total(id, terms);
    for (const Value& term : terms) begun.mapped().add(EagerRecorder::computed(term));
    return recorder_->constant(begun.mapped().total());
  }

  bool postpones(NodeId view, NodeId read) override {
    postponed.reads[view].push_back(read);
    postponed.indices.resize(scan_.pass.size());
    const std::vector<NodeId>& operands = scan_.network.graph().node(read).operands;
    if (operands.size() > 1) postponed.indices[operands[1]] = scan_.pass[operands[1]];
    return true;
  }

  const Scan& scan_;
  Evaluator evaluator_;
  std::shared_ptr<EagerRecorder> recorder_;
  std::map<NodeId, kernels::RunningSum> begun_;
};

/// Real arithmetic has no values to compute with until the precision is known, so this scan is recorded.
Results scan_ideally(const Scan& scan, const Ideal& ideal) {
  struct Kept final : SweepListener {
    explicit Kept(const Scan& of) : scan(of) {}
    void reached(NodeId id, const Value& gradient) override {
      if (!scan.keeps(id)) return;
      nodes.push_back(id);
      gradients.push_back(Recorder::of(gradient).graph().id_of(gradient));
    }
    const Scan& scan;
    std::vector<NodeId> nodes, gradients;
  } kept(scan);
  Tape tape = scan.network.reopen();
  const Graph& graph = tape.graph();
  sweep({{scan.seeds[0].first, tape.constant(scan.seeds[0].second)}}, scan.wrt, kept);
  const std::vector<NodeId>&nodes = kept.nodes, &gradients = kept.gradients;
  Slots leaves(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph.node(id).operation) leaves[id] = id < scan.pass.size() ? scan.pass[id] : graph.node(id).value;
  }
  const Results computed = evaluate_ideal(graph, leaves, gradients, ideal, scan.execution);
  Results results{Slots(scan.pass.size())};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    results.slots[nodes[i]] = computed.slots[gradients[i]];
    if (const auto enclosure = computed.enclosure(gradients[i]))
      results.enclosures.emplace(nodes[i], *enclosure);
  }
  return results;
}

/// The rules read weights, which may lie in a mapped file.
void require_unchanged(const Slots& slots) {
  for (const std::optional<Tensor>& slot : slots) {
    if (slot) require_unchanged(*slot);
  }
}

std::vector<bool> mask_of(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<bool> mask(graph.size());
  for (const NodeId id : nodes) mask[id] = true;
  return mask;
}

/// The gradients to compute: those asked for, which a training run must have been planned for.
Wrt resolve_wrt(const Graph& graph, const Symbols* asked, const Wrt& planned) {
  if (asked == nullptr) return planned;
  std::vector<NodeId> wrt = differentiable_ids(graph, *asked);
  if (!planned) return wrt;
  const std::vector<bool> is_planned = mask_of(graph, *planned);
  for (const NodeId id : wrt) {
    if (is_planned[id]) continue;
    throw UsageError(
        fmt::format("this training run was not planned for the gradient of {}; add it to the entry's wrt",
                    in_quotes(graph.describe(id))));
  }
  return wrt;
}

template <class ScanOne>
std::vector<Gradients> scan_each(const Run& run, Execution execution, const Symbols& targets,
                                 const ScanOne& scan_one) {
  const int threads = std::exchange(execution.threads, 0);
  // Progress calls would come from many threads at once.
  execution.progress = nullptr;
  const Run shared = run.with(std::move(execution));
  std::vector<std::optional<Gradients>> scans(targets.size());
  with_threads(threads, [&] {
    parallel_for(std::ssize(targets), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) scans[i] = scan_one(shared, targets[i]);
    });
  });
  std::vector<Gradients> gradients;
  gradients.reserve(scans.size());
  for (std::optional<Gradients>& scan : scans) gradients.push_back(std::move(*scan));
  return gradients;
}

}  // namespace

Gradients Run::scan(Symbol target, const Tensor* seed, const Symbols* wrt) const {
  const Graph& graph = network().graph();
  const NodeId id = differentiable_id(graph, target);
  if (provenance() == Provenance::observed) {
    throw UsageError("an observed run keeps nothing for backward; set `backward` in the entry of its plan");
  }
  of(target);
  if (seed == nullptr) require_scalar_target(graph, id);
  if (seed != nullptr) require_seed(graph, id, seed->type());

  Scan scan{network(),
            numerics(),
            provenance() == Provenance::training ? state_->saved : state_->readable.slots,
            {{id, seed != nullptr ? *seed : Tensor::scalar(1, graph.node(id).type.dtype)}},
            resolve_wrt(graph, wrt, state_->wrt),
            std::nullopt,
            execution_};
  if (scan.wrt) scan.kept = mask_of(graph, *scan.wrt);
  require_unchanged(scan.pass);
  Gradients::State gradients{network()};
  with_threads(execution_.threads, [&] {
    if (const auto* ideal = std::get_if<Ideal>(&numerics())) {
      gradients.results = scan_ideally(scan, *ideal);
      return;
    }
    EagerScan eager(scan);
    gradients.results = std::move(eager.results);
    gradients.postponed = std::move(eager.postponed);
  });
  require_unchanged(scan.pass);
  gradients.kept = std::move(scan.kept);
  gradients.postponed.numerics = numerics();
  gradients.postponed.execution = {execution_.kernels, execution_.threads};
  return Gradients(std::make_shared<const Gradients::State>(std::move(gradients)));
}

std::optional<Tensor> Gradients::State::gradient(NodeId id) const {
  const auto reads = postponed.reads.find(id);
  if (reads == postponed.reads.end()) return results.slots[id];
  Scan scan{network,         postponed.numerics, postponed.indices,  {},
            std::vector{id}, std::nullopt,       postponed.execution};
  for (const NodeId read : reads->second) scan.seeds.emplace_back(read, *results.slots[read]);
  std::optional<Tensor> gradient;
  with_threads(scan.execution.threads, [&] { gradient = EagerScan(scan).results.slots[id]; });
  return gradient;
}

Gradients Run::backward(Symbol target) const { return scan(target, nullptr, nullptr); }
Gradients Run::backward(Symbol target, const Symbols& wrt) const { return scan(target, nullptr, &wrt); }
Gradients Run::vjp(Symbol target, const Tensor& seed) const { return scan(target, &seed, nullptr); }
Gradients Run::vjp(Symbol target, const Tensor& seed, const Symbols& wrt) const {
  return scan(target, &seed, &wrt);
}

std::vector<Gradients> Run::backward_each(const Symbols& targets) const {
  return scan_each(*this, execution_, targets,
                   [](const Run& run, Symbol target) { return run.backward(target); });
}

std::vector<Gradients> Run::backward_each(const Symbols& targets, const Symbols& wrt) const {
  return scan_each(*this, execution_, targets,
                   [&](const Run& run, Symbol target) { return run.backward(target, wrt); });
}

}  // namespace halfulp
