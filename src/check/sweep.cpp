#include "check/sweep.hpp"

#include <algorithm>
#include <cmath>

#include "check/real_values.hpp"
#include "engine/evaluator.hpp"
#include "engine/widened.hpp"

namespace halfulp::checking {
namespace {

/// What must be known of a value.
struct Needs {
  bool value = false, bounds = false, members = false;
  void include(const Needs& other) {
    value = value || other.value;
    bounds = bounds || other.bounds;
    members = members || other.members;
  }
};

/// A node's value in the three computations that go through the graph side by side.
struct Lanes {
  std::optional<Estimate> estimate;  ///< from the cuts, with the budgets
  std::optional<Tensor> exact;       ///< from the cuts
  std::optional<Tensor> uncut;       ///< the reference from the model's inputs
  /// Whether a cut lies before it. If none does, `estimate` holds the uncut value.
  bool follows_cut = false;
};

struct Supplied {
  std::size_t claim;
  Tensor got;
};

class Sweeper {
 public:
  Sweeper(const Subject& subject, const Claims& claims, const Trial& trial, const CheckOptions& options)
      : subject_(subject),
        graph_(subject.graph()),
        claims_(claims),
        trial_(trial),
        options_(options),
        state_{Arrays(options.execution.kernels), trial.assumptions, trial.effort, trial.fused},
        evaluator_(Exact{}, {.kernels = options.execution.kernels}),
        lanes_(graph_.size()) {
    // No order of k terms errs by much more than sqrt(k) times a random one.
    state_.fewest_ordered_terms = trial.closest_miss * trial.closest_miss;
    schedule();
  }

  Sweep run() {
    const std::map<NodeId, Tensor> ideal = ideal_values();
    Sweep result;
    auto claim = claims_.begin();
    for (NodeId id = 0; claim != claims_.end(); ++id) {
      if (options_.execution.progress) options_.execution.progress(id, node_of(claims_.back()) + 1);

      std::vector<Supplied> supplied;
      for (; claim != claims_.end() && node_of(*claim) == id; ++claim) {
        supplied.push_back({*claim, subject_.claims()[*claim].tensor.read()});
      }
      Lanes here = compute(id, supplied);
      const auto precise = ideal.find(id);
      for (const Supplied& one : supplied) {
        result.judgements[one.claim] =
            judge(id, here, one, precise != ideal.end() ? std::optional(precise->second) : std::nullopt);
      }
      hand_on(id, std::move(here), supplied);
    }
    result.untracked_flips = state_.untracked_flips;
    return result;
  }

 private:
  NodeId node_of(std::size_t claim) const { return subject_.claims()[claim].node; }

  const NumberFormat& coarsest(const Claim& claim) const {
    const DType inside = subject_.storage(claim.node).coarsest;
    return state_.assumptions.stored(is_floating(claim.dtype) && (size_of(claim.dtype) > 1 || inside == f64)
                                         ? coarser(inside, claim.dtype)
                                         : inside);
  }
  bool is_narrow(const Claim& claim) const {
    return is_floating(claim.dtype) && coarsest(claim).precision < 24;
  }

  /// The regions of gradients overlap, so to fit them all would be quadratic in the depth.
  std::optional<Steps> steps_of(NodeId id) {
    constexpr std::size_t most_times_over = 8, few_nodes = 100;
    const std::size_t left =
        most_times_over * graph_.size() - std::min(fitted_nodes_, most_times_over * graph_.size());
    const std::size_t most = std::max(left, few_nodes),
                      size = subject_.region_of({id}, 8 * most).inside.size();
    if (size > most) return {};
    fitted_nodes_ += size;
    return Steps::of(subject_, id, state_.arrays);
  }

  Judgement judge(NodeId id, const Lanes& here, const Supplied& one, const std::optional<Tensor>& ideal) {
    if (!here.exact)
      return {{.reason = "its region cannot be computed from the supplied tensors: " + unusable_}};
    if (!here.estimate) return measure_exact(state_.arrays, one.got, here.uncut);
    const Claim& claim = subject_.claims()[one.claim];
    const Estimate estimate =
        held_in(context_of(id, own_needs_[id], 2), *here.estimate, state_.assumptions.stored(claim.dtype));
    Evidence evidence{state_,          claim,   subject_.is_deep(id),
                      coarsest(claim), one.got, estimate,
                      *here.exact,     ideal,   here.follows_cut ? here.uncut : std::nullopt};
    evidence.keeps_errors = trial_.for_diagnosis;
    if (trial_.fits && !trial_.for_diagnosis) evidence.steps = [&] { return steps_of(id); };
    return measure(evidence);
  }

  void schedule() {
    own_needs_.resize(graph_.size());
    users_needs_.resize(graph_.size());
    last_use_.resize(graph_.size());
    std::vector<NodeId> nodes;
    for (const std::size_t claim : claims_) {
      const bool deep = subject_.is_deep(node_of(claim));
      own_needs_[node_of(claim)].include(
          {true, !deep, deep || trial_.effort != Effort::quick || is_narrow(subject_.claims()[claim])});
      nodes.push_back(node_of(claim));
    }
    in_history_ = trial_.with_history ? graph_.needed_for(nodes) : std::vector<bool>(graph_.size());
    double ensemble_elements = 0;
    for (NodeId id = graph_.size(); id-- > 0;) {
      if (subject_.cut_at(id) == nullptr) own_needs_[id].include(users_needs_[id]);
      if (own_needs_[id].members)
        ensemble_elements += static_cast<double>(element_count(graph_.node(id).type.shape));
      if (!own_needs_[id].value && !in_history_[id]) continue;
      for (const NodeId operand : graph_.node(id).operands) {
        users_needs_[operand].include(own_needs_[id]);
        last_use_[operand] = std::max(last_use_[operand], id);
      }
    }
    state_.members = ensemble_elements < 4e6 ? 16 : 8;
  }

  std::map<NodeId, Tensor> ideal_values() const {
    // A hypothesis is tried against its own reference, and `branches_as_noise` moves the reference.
    if (!trial_.with_history || trial_.effort == Effort::branches_as_noise) return {};
    std::vector<NodeId> nodes;
    for (const std::size_t claim : claims_) {
      const Node& node = graph_.node(node_of(claim));
      if (node.type.dtype == f64 && node.operation && subject_.is_all_f64(node_of(claim))) {
        nodes.push_back(node_of(claim));
      }
    }
    return checking::ideal_values(subject_, nodes, options_.execution);
  }

  StepContext context_of(NodeId id, const Needs& needs, std::uint64_t purpose) {
    const NodeStorage& storage = subject_.storage(id);
    return {.state = &state_,
            .bounds = needs.bounds,
            .members = needs.members,
            .salt = mixed(mixed(options_.seed, purpose), id),
            .backward = subject_.is_backward(id),
            .dtype = storage.dtype,
            .ends_wide = storage.ends_wide && !trial_.fused,
            .is_result = storage.is_result,
            .rounds_to_storage = !storage.ends_wide && !trial_.fused,
            .may_be_regrouped = storage.is_scaled};
  }

  /// The backend's own copy of a leaf or a cut, as its readers see it.
  Estimate as_read(NodeId id, const Tensor& value, const Claim* cut) {
    const Node& node = graph_.node(id);
    if (!is_floating(node.type.dtype)) return {state_.arrays.converted(value, node.type.dtype)};
    const DType dtype = cut != nullptr ? cut->dtype : node.type.dtype;
    Estimate estimate = Estimate::given(value);
    if (value.dtype() != node.type.dtype) estimate.value = state_.arrays.wide(value);
    estimate.digits = std::min(estimate.digits, format_of(dtype).precision);
    const NumberFormat& stored = state_.assumptions.stored(dtype);
    const StepContext context = context_of(id, cut != nullptr ? users_needs_[id] : own_needs_[id], 1);
    if (!node.operation) return held_in(context, estimate, stored);
    // A fusing compiler writes a value out rounded, and goes on with what it has in its registers.
    const auto* zip = std::get_if<primitive::Zip>(node.operation->primitive());
    const bool is_fused_product =
        zip != nullptr && zip->function == primitive::Binary::mul && trial_.effort != Effort::quick;
    if (size_of(dtype) == 1 || (stored.precision >= 24 && !is_fused_product)) return estimate;
    estimate = loosened(context, estimate, stored);
    estimate.digits = std::min(estimate.digits, stored.precision);
    estimate.is_cast = subject_.is_cast(id) && !state_.assumptions.machine.storage;
    return estimate;
  }

  Lanes compute(NodeId id, const std::vector<Supplied>& supplied) {
    const Node& node = graph_.node(id);
    Lanes here;
    if (!own_needs_[id].value && !in_history_[id]) return here;
    if (node.kind != Node::Kind::operation) {
      here.exact = here.uncut = subject_.leaf(id);
      if (own_needs_[id].value) here.estimate = as_read(id, subject_.leaf(id), nullptr);
      return here;
    }
    for (const NodeId operand : node.operands)
      here.follows_cut = here.follows_cut || lanes_[operand].follows_cut;
    try {
      if (own_needs_[id].value) compute_from_cuts(id, supplied, here);
      if (in_history_[id])
        here.uncut = !here.follows_cut && here.estimate ? here.estimate->value : compute_uncut(id);
    } catch (Error& error) {
      error.name_node(graph_.describe(id));
      throw;
    }
    for (const NodeId operand : node.operands) {
      if (last_use_[operand] == id) lanes_[operand] = {};
    }
    return here;
  }

  void compute_from_cuts(NodeId id, const std::vector<Supplied>& supplied, Lanes& here) {
    const Node& node = graph_.node(id);
    std::vector<Estimate> estimates;
    std::vector<Tensor> exact;
    for (const NodeId operand : node.operands) {
      if (!lanes_[operand].estimate) return;
      estimates.push_back(*lanes_[operand].estimate);
      exact.push_back(*lanes_[operand].exact);
    }
    try {
      here.exact = evaluator_(*node.operation, exact, node.type);
      // An intermediate with the bits of `exact` needs no budget. A result is told what its pass is worth.
      const auto is_exact = [&](const Supplied& one) {
        const Claim& claim = subject_.claims()[one.claim];
        return !claim.is_output && !claim.is_gradient && !trial_.fused && !trial_.for_diagnosis &&
               identical(one.got, *here.exact);
      };
      if (!supplied.empty() && std::all_of(supplied.begin(), supplied.end(), is_exact)) return;
      here.estimate = propagate(context_of(id, own_needs_[id], 0), graph_, node, estimates);
    } catch (const ValueError& error) {
      // An index out of range may be the backend's doing, and is then found at its own tensor.
      if (!here.follows_cut) throw;
      here.exact.reset();
      unusable_ = error.what();
    }
  }

  Tensor compute_uncut(NodeId id) {
    const Node& node = graph_.node(id);
    std::vector<Tensor> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(*lanes_[operand].uncut);
    // The quick kernels are no better than an f64 backend.
    return evaluate_widened(node, operands, state_.arrays.context(node.type.dtype != f64));
  }

  /// Keeps what later nodes read: at a cut, the backend's tensor.
  void hand_on(NodeId id, Lanes here, const std::vector<Supplied>& supplied) {
    if (last_use_[id] == 0) return;
    if (const Claim* cut = subject_.cut_at(id)) {
      here = {.uncut = here.uncut, .follows_cut = true};
      if (users_needs_[id].value) {
        const bool is_read = !supplied.empty() && &subject_.claims()[supplied[0].claim] == cut;
        const Tensor got = is_read ? supplied[0].got : cut->tensor.read();
        here.estimate = as_read(id, got, cut);
        here.exact = state_.arrays.converted(got, graph_.node(id).type.dtype);
      }
    }
    lanes_[id] = std::move(here);
  }

  const Subject& subject_;
  const Graph& graph_;
  const Claims& claims_;
  const Trial& trial_;
  const CheckOptions& options_;
  SweepState state_;
  Evaluator evaluator_;

  /// Of the value that a node computes, and of the one that it hands on. They differ at a cut.
  std::vector<Needs> own_needs_, users_needs_;
  std::vector<bool> in_history_;
  std::vector<NodeId> last_use_;  // 0 if nothing reads it
  std::vector<Lanes> lanes_;
  std::string unusable_;
  std::size_t fitted_nodes_ = 0;
};

}  // namespace

Sweep sweep(const Subject& subject, const Claims& claims, const Trial& trial, const CheckOptions& options) {
  return claims.empty() ? Sweep() : Sweeper(subject, claims, trial, options).run();
}

}  // namespace halfulp::checking
