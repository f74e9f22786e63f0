#include "check/sweep.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "check/budget/casts.hpp"
#include "check/real_values.hpp"
#include "engine/evaluator.hpp"

namespace halfulp::checking {
namespace {

/// What must be known of a value, besides its reference.
struct Needs {
  bool exact = false, bounds = false, members = false;
};

/// A node's value in the two computations that go through the regions side by side.
struct Lanes {
  std::optional<Estimate> estimate;
  std::optional<Tensor> exact;
  bool follows_cut = false;
};

struct Supplied {
  std::size_t claim;
  Tensor got;
};

class Sweeper {
 public:
  Sweeper(const Regions& regions, const Claims& claims, const Trial& trial, const CheckOptions& options)
      : regions_(regions),
        graph_(regions.graph()),
        claims_(claims),
        trial_(trial),
        options_(options),
        state_{Arrays(options.execution.kernels),
               trial.assumptions,
               trial.effort,
               trial.fused,
               trial.midpoints,
               trial.screens},
        evaluator_(Exact{}, {.kernels = options.execution.kernels}),
        needs_(graph_.size()),
        lanes_(graph_.size()) {
    // No order of k terms errs by much more than sqrt(k) times a random one.
    state_.fewest_ordered_terms = trial.closest_miss * trial.closest_miss;
    plan();
  }

  Sweep run() && {
    const std::map<NodeId, Tensor> ideal = ideal_values();
    if (judge_if_exact()) return std::move(result_);
    auto claim = claims_.begin();
    for (const auto& [id, released] : order_) {
      if (options_.execution.progress) options_.execution.progress(id, graph_.size());
      std::vector<Supplied> supplied;
      for (; claim != claims_.end() && node_of(*claim) == id; ++claim)
        supplied.push_back({*claim, regions_.supplied[*claim]()});
      const Lanes here = lanes_[id] = compute(id, supplied);
      for (const NodeId unused : released) lanes_[unused] = {};
      const auto precise = ideal.find(id);
      judge(here, supplied, precise != ideal.end() ? std::optional(precise->second) : std::nullopt);
    }
    result_.untracked_flips = state_.untracked_flips;
    return std::move(result_);
  }

 private:
  NodeId node_of(std::size_t claim) const { return regions_.claims[claim].node; }

  const NumberFormat& coarsest(const TileClaim& claim) const {
    const DType inside = regions_.facts[claim.node].storage.coarsest;
    return state_.assumptions.stored(is_floating(claim.dtype) && (size_of(claim.dtype) > 1 || inside == f64)
                                         ? coarser(inside, claim.dtype)
                                         : inside);
  }
  bool is_deep(const TileClaim& claim) const {
    return regions_.facts[claim.node].is_deep || trial_.midpoints == Midpoints::noise;
  }
  bool is_narrow(const TileClaim& claim) const {
    return is_floating(claim.dtype) && coarsest(claim).precision < 24;
  }

  /// The regions of gradients overlap, so to fit them all would be quadratic in the depth.
  std::optional<Steps> steps_of(NodeId id) {
    constexpr std::size_t most_times_over = 8, few_nodes = 100;
    const std::size_t left =
        most_times_over * graph_.size() - std::min(fitted_nodes_, most_times_over * graph_.size());
    const std::size_t most = std::max(left, few_nodes),
                      size = region_of(graph_, {id}, 8 * most).inside.size();
    if (size > most) return {};
    fitted_nodes_ += size;
    return Steps::of(regions_, id, options_);
  }

  /// An intermediate with the bits of `exact` needs no budget. A result is told what its pass is worth.
  bool may_lack_budget(std::size_t position) const {
    const TileClaim& claim = regions_.claims[position];
    return !claim.is_output && !claim.is_gradient && !trial_.fused && !trial_.for_diagnosis &&
           !trial_.screens;
  }
  bool needs_budget(const std::vector<Supplied>& supplied, const Tensor& exact) const {
    return supplied.empty() || !std::ranges::all_of(supplied, [&](const Supplied& one) {
             return may_lack_budget(one.claim) && identical(one.got, exact);
           });
  }

  /// Where all the claims are of one node, `exact` goes first, since it may spare the budgets of the whole
  /// region.
  bool judge_if_exact() {
    const NodeId last = order_.back().node;
    if (node_of(claims_.front()) != last || order_.size() == 1 ||
        !std::ranges::all_of(claims_, [&](std::size_t claim) { return may_lack_budget(claim); }))
      return false;
    for (const auto& [id, released] : order_) {
      if (options_.execution.progress) options_.execution.progress(0, graph_.size());
      try {
        if (needs_[id].exact)
          lanes_[id].exact = graph_.node(id).operation ? exact_value(id) : regions_.leaf_value(id);
      } catch (const Error&) {
        return false;  // the sweep meets it again, and knows whose it is
      }
      if (id == last) known_exact_ = lanes_[id].exact;
      for (const NodeId unused : released) lanes_[unused] = {};
    }
    std::vector<Supplied> supplied;
    for (const std::size_t claim : claims_) supplied.push_back({claim, regions_.supplied[claim]()});
    if (needs_budget(supplied, *known_exact_)) {
      for (Needs& needs : needs_) needs.exact = false;
      return false;
    }
    judge({.exact = known_exact_}, supplied, std::nullopt);
    return true;
  }

  void judge(const Lanes& here, const std::vector<Supplied>& supplied, const std::optional<Tensor>& ideal) {
    for (auto one = supplied.begin(); one != supplied.end(); ++one) {
      const std::optional<Tensor> uncut = trial_.uncut ? trial_.uncut(one->claim) : std::nullopt;
      // A module often gives the very tensor that its last submodule gave.
      const auto twin = std::find_if(supplied.begin(), one, [&](const Supplied& other) {
        const TileClaim &a = regions_.claims[one->claim], &b = regions_.claims[other.claim];
        return a.dtype == b.dtype && a.is_gradient == b.is_gradient && identical(one->got, other.got);
      });
      const Judgement& made = result_.judgements[one->claim] =
          twin != one ? result_.judgements.at(twin->claim) : judgement_of(here, *one, ideal, uncut);
      if (uncut && (is_fault(made.finding.verdict) || made.midpoints > trial_.midpoints || trial_.screens ||
                    options_.precision == Precision::fused))
        result_.uncut.emplace(one->claim, *uncut);
    }
  }

  Judgement judgement_of(const Lanes& here, const Supplied& one, const std::optional<Tensor>& ideal,
                         const std::optional<Tensor>& uncut) {
    if (!here.exact)
      return {{.reason = "its region cannot be computed from the supplied tensors: " + unusable_}};
    if (!here.estimate) return measure_exact(state_.arrays, one.got, uncut);
    const TileClaim& claim = regions_.claims[one.claim];
    const Estimate estimate =
        held_in(context_of(claim.node, 2), *here.estimate, state_.assumptions.stored(claim.dtype));
    Evidence evidence{state_,      claim, is_deep(claim), coarsest(claim), one.got, estimate,
                      *here.exact, ideal, uncut};
    evidence.keeps_errors = trial_.for_diagnosis;
    if (trial_.fits && !trial_.for_diagnosis) evidence.steps = [&] { return steps_of(claim.node); };
    return measure(evidence);
  }

  void plan() {
    std::vector<bool> roots(graph_.size());
    for (const std::size_t position : claims_) {
      const TileClaim& claim = regions_.claims[position];
      const bool deep = is_deep(claim);
      Needs& needs = needs_[claim.node];
      needs = {true, !deep, needs.members || deep || trial_.effort != Effort::quick || is_narrow(claim)};
      if (trial_.screens) needs = {.bounds = true};
      roots[claim.node] = true;
    }
    order_ = schedule(roots, std::vector<bool>(graph_.size()),
                      [&](NodeId id) -> auto& { return graph_.node(id).operands; });
    for (const ScheduledStep& step : order_ | std::views::reverse) {
      const Needs needs = needs_[step.node];
      for (const NodeId operand : regions_.sources_of(step.node)) needs_[operand].exact |= needs.exact;
      for (const NodeId operand : graph_.node(step.node).operands) {
        needs_[operand].bounds |= needs.bounds;
        needs_[operand].members |= needs.members;
      }
    }
    state_.members = regions_.is_small ? most_members : most_members / 2;
  }

  std::map<NodeId, Tensor> ideal_values() const {
    // A hypothesis is tried against its own reference, and `branches_as_noise` moves the reference.
    const bool is_wanted =
        trial_.effort == Effort::quick ? regions_.affords_ideal : trial_.effort == Effort::follow_branches;
    if (!trial_.uncut || !is_wanted) return {};
    std::vector<NodeId> nodes;
    nodes.reserve(claims_.size());
    for (const std::size_t claim : claims_) nodes.push_back(node_of(claim));
    return checking::ideal_values(regions_, nodes, options_.execution);
  }

  StepContext context_of(NodeId id, std::uint64_t purpose) {
    const NodeFacts& facts = regions_.facts[id];
    const NodeStorage& storage = facts.storage;
    return {.state = &state_,
            .bounds = needs_[id].bounds,
            .members = needs_[id].members,
            .salt = mixed(mixed(options_.seed, purpose), facts.origin),
            .backward = facts.is_backward,
            .dtype = storage.dtype,
            .ends_wide = storage.ends_wide && !trial_.fused,
            .is_result = storage.is_result,
            .rounds_to_storage = !storage.ends_wide && !trial_.fused,
            .may_be_regrouped = storage.is_scaled};
  }

  /// The backend's own copy of a leaf or a cut, as its readers see it.
  Estimate as_read(NodeId id, const Tensor& value) {
    const Node& node = graph_.node(id);
    const NodeFacts& facts = regions_.facts[id];
    if (facts.role) return of_recipe_step(context_of(id, 0), *facts.role, node, std::array{Estimate{value}});
    if (!is_floating(node.type.dtype)) return {state_.arrays.converted(value, node.type.dtype)};
    const DType dtype = facts.cut.value_or(node.type.dtype);
    Estimate estimate = Estimate::given(value);
    if (value.dtype() != node.type.dtype) estimate.value = state_.arrays.wide(value);
    estimate.digits = std::min(estimate.digits, format_of(dtype).precision);
    const NumberFormat& stored = state_.assumptions.stored(dtype);
    const StepContext context = context_of(id, 1);
    if (!facts.cut || !facts.is_computed) return held_in(context, estimate, stored);
    // A fusing compiler writes a value out rounded, and goes on with what it has in its registers.
    const bool is_fused_product = facts.is_product && trial_.effort != Effort::quick;
    if (size_of(dtype) == 1 || (stored.precision >= 24 && !is_fused_product)) return estimate;
    estimate = unrounded(context, estimate, stored, facts.whole, facts.start);
    estimate.digits = std::min(estimate.digits, stored.precision);
    estimate.is_cast = facts.is_cast && !state_.assumptions.machine.storage;
    return estimate;
  }

  Lanes compute(NodeId id, const std::vector<Supplied>& supplied) {
    const Node& node = graph_.node(id);
    if (!node.operation) {
      const Tensor value = regions_.leaves[id]();
      const Tensor held = state_.arrays.converted(value, node.type.dtype);
      // If the dump has more digits than the dtype, the reference tells nothing of `exact`.
      if (trial_.screens && !identical(state_.arrays.converted(held, value.dtype()), value)) return {};
      return {as_read(id, value), held, regions_.facts[id].cut.has_value()};
    }
    Lanes here;
    std::vector<Estimate> estimates;
    for (const NodeId operand : node.operands) {
      if (!lanes_[operand].estimate) return here;
      estimates.push_back(*lanes_[operand].estimate);
      here.follows_cut = here.follows_cut || lanes_[operand].follows_cut;
    }
    try {
      if (needs_[id].exact) here.exact = exact_value(id);
      if (id == order_.back().node && known_exact_) here.exact = known_exact_;
      if (!here.exact || needs_budget(supplied, *here.exact))
        here.estimate = propagate(context_of(id, 0), graph_, node, regions_.facts[id].role, estimates);
      // Rounded, that is `exact` but near a tie. A screening passes only what differs from it elsewhere.
      if (trial_.screens && !supplied.empty()) here.exact = here.estimate->value;
    } catch (Error& error) {
      // An index out of range may be the backend's doing, and is then found at its own tensor.
      if (!here.follows_cut || dynamic_cast<const ValueError*>(&error) == nullptr) {
        error.name_node(regions_.describe(id));
        throw;
      }
      here.exact.reset();
      unusable_ = error.what();
    }
    return here;
  }

  Tensor exact_value(NodeId id) const {
    const Node& node = graph_.node(id);
    std::vector<Tensor> operands;
    for (const NodeId operand : regions_.sources_of(id)) operands.push_back(*lanes_[operand].exact);
    return operands.size() < node.operands.size() ? operands[0]
                                                  : evaluator_(*node.operation, operands, node.type);
  }

  const Regions& regions_;
  const Graph& graph_;
  const Claims& claims_;
  const Trial& trial_;
  const CheckOptions& options_;
  SweepState state_;
  Evaluator evaluator_;

  std::vector<ScheduledStep> order_;
  std::vector<Needs> needs_;
  std::vector<Lanes> lanes_;
  /// Of the last node, if `judge_if_exact` has computed it.
  std::optional<Tensor> known_exact_;
  std::string unusable_;
  std::size_t fitted_nodes_ = 0;
  Sweep result_;
};

}  // namespace

Sweep sweep(const Regions& regions, const Claims& claims, const Trial& trial, const CheckOptions& options) {
  return claims.empty() ? Sweep() : Sweeper(regions, claims, trial, options).run();
}

}  // namespace halfulp::checking
