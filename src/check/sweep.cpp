#include "check/sweep.hpp"

#include <algorithm>
#include <cmath>

#include "check/region.hpp"
#include "engine/evaluator.hpp"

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
        pass_{Arrays(options.execution.kernels), trial.arithmetic, trial.care},
        plain_pass_{pass_.arrays, Assumptions()},
        evaluator_(Exact{}, {.kernels = options.execution.kernels}),
        lanes_(graph_.size()) {
    // No order of k terms errs by much more than sqrt(k) times a random one.
    pass_.fewest_ordered_terms = trial.closest_miss * trial.closest_miss;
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
        result.measurements[one.claim] =
            judge(id, here, one, precise != ideal.end() ? std::optional(precise->second) : std::nullopt);
      }
      hand_on(id, std::move(here), supplied);
    }
    result.untracked_flips = pass_.untracked_flips;
    return result;
  }

 private:
  NodeId node_of(std::size_t claim) const { return subject_.claims()[claim].node; }

  Measurement judge(NodeId id, const Lanes& here, const Supplied& one,
                    const std::optional<Tensor>& ideal) const {
    if (!here.exact)
      return {{.reason = "its region cannot be computed from the supplied tensors: " + unusable_}};
    if (!here.estimate) return measure_exact(pass_.arrays, one.got, here.uncut);
    return measure({pass_, graph_.node(id).type.dtype, subject_.is_deep(id),
                    subject_.claims()[one.claim].is_gradient, one.got, *here.estimate, *here.exact, ideal,
                    here.follows_cut ? here.uncut : std::nullopt});
  }

  void schedule() {
    own_needs_.resize(graph_.size());
    users_needs_.resize(graph_.size());
    last_use_.resize(graph_.size());
    std::vector<NodeId> nodes;
    for (const std::size_t claim : claims_) {
      const bool deep = subject_.is_deep(node_of(claim));
      own_needs_[node_of(claim)].include({true, !deep, deep || trial_.care != Care::quick});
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
    pass_.members = ensemble_elements < 4e6 ? 16 : 8;
  }

  std::map<NodeId, Tensor> ideal_values() const {
    // A hypothesis is tried against its own reference, and `loose` moves the reference.
    if (!trial_.with_history || trial_.care == Care::loose) return {};
    std::vector<NodeId> nodes;
    for (const std::size_t claim : claims_) {
      const Node& node = graph_.node(node_of(claim));
      if (node.type.dtype == f64 && node.operation && subject_.is_all_f64(node_of(claim))) {
        nodes.push_back(node_of(claim));
      }
    }
    return checking::ideal_values(subject_, nodes, options_.execution);
  }

  Site site_of(NodeId id, const Needs& needs, std::uint64_t purpose) {
    return {&pass_, needs.bounds, needs.members, mixed(mixed(options_.seed, purpose), id),
            subject_.is_backward(id)};
  }

  /// The backend's own copy of a leaf or a cut, as its readers see it.
  Estimate as_read(NodeId id, const Tensor& value, bool is_cut) {
    const Node& node = graph_.node(id);
    if (!is_floating(node.type.dtype)) return {pass_.arrays.converted(value, node.type.dtype)};
    Estimate estimate{value.dtype() == node.type.dtype ? value : pass_.arrays.wide(value)};
    if (const auto& narrowing = trial_.narrowing;
        narrowing && std::count(narrowing->nodes.begin(), narrowing->nodes.end(), id) > 0) {
      estimate.value = pass_.arrays.each(
          value, [&](double x) { return rounded_to(narrowing->precision, x, narrowing->truncates); });
    }
    const NumberFormat stored = pass_.arithmetic.stored(node.type.dtype);
    const Primitive* primitive = node.operation ? node.operation->primitive() : nullptr;
    const bool is_product =
        primitive != nullptr && *primitive == Primitive(primitive::Zip{primitive::Binary::mul});
    // A fusing compiler writes a value out rounded, and goes on with what it has in its registers.
    const bool may_be_unrounded =
        is_cut && trial_.care != Care::quick && node.operation && (stored.precision < 24 || is_product);
    const bool is_narrowed = !node.operation && stored.precision < format_of(node.type.dtype).precision;
    if (!may_be_unrounded && !is_narrowed) return estimate;
    estimate = loosened(site_of(id, is_cut ? users_needs_[id] : own_needs_[id], 1), estimate, stored);
    estimate.is_cast = primitive != nullptr && std::holds_alternative<primitive::Cast>(*primitive) &&
                       !pass_.arithmetic.machine.storage;
    return estimate;
  }

  Lanes compute(NodeId id, const std::vector<Supplied>& supplied) {
    const Node& node = graph_.node(id);
    Lanes here;
    if (!own_needs_[id].value && !in_history_[id]) return here;
    if (node.kind != Node::Kind::operation) {
      here.exact = here.uncut = subject_.leaf(id);
      if (own_needs_[id].value) here.estimate = as_read(id, subject_.leaf(id), false);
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
      const auto is_exact = [&](const Supplied& one) { return identical(one.got, *here.exact); };
      if (!supplied.empty() && std::all_of(supplied.begin(), supplied.end(), is_exact)) return;
      here.estimate = propagate(site_of(id, own_needs_[id], 0), *node.operation, estimates, node.type,
                                working_dtype(graph_, id));
    } catch (const ValueError& error) {
      // An index out of range may be the backend's doing, and is then found at its own tensor.
      if (!here.follows_cut) throw;
      here.exact.reset();
      unusable_ = error.what();
    }
  }

  Tensor compute_uncut(NodeId id) {
    const Node& node = graph_.node(id);
    std::vector<Estimate> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back({*lanes_[operand].uncut});
    return propagate({&plain_pass_}, *node.operation, operands, node.type, working_dtype(graph_, id)).value;
  }

  /// Keeps what later nodes read: at a cut, the backend's tensor.
  void hand_on(NodeId id, Lanes here, const std::vector<Supplied>& supplied) {
    if (last_use_[id] == 0) return;
    if (const Claim* cut = subject_.cut_at(id)) {
      here = {.uncut = here.uncut, .follows_cut = true};
      if (users_needs_[id].value) {
        const bool is_read = !supplied.empty() && &subject_.claims()[supplied[0].claim] == cut;
        const Tensor got = is_read ? supplied[0].got : cut->tensor.read();
        here.estimate = as_read(id, got, true);
        here.exact = pass_.arrays.converted(got, graph_.node(id).type.dtype);
      }
    }
    lanes_[id] = std::move(here);
  }

  const Subject& subject_;
  const Graph& graph_;
  const Claims& claims_;
  const Trial& trial_;
  const CheckOptions& options_;
  Pass pass_, plain_pass_;
  Evaluator evaluator_;

  /// Of the value that a node computes, and of the one that it hands on. They differ at a cut.
  std::vector<Needs> own_needs_, users_needs_;
  std::vector<bool> in_history_;
  std::vector<NodeId> last_use_;  // 0 if nothing reads it
  std::vector<Lanes> lanes_;
  std::string unusable_;
};

}  // namespace

Sweep sweep(const Subject& subject, const Claims& claims, const Trial& trial, const CheckOptions& options) {
  return claims.empty() ? Sweep() : Sweeper(subject, claims, trial, options).run();
}

}  // namespace halfulp::checking
