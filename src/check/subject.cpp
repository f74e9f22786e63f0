#include "check/subject.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include <fmt/core.h>

#include "autodiff/pullback.hpp"
#include "check/budget/arrays.hpp"
#include "check/layer_norms.hpp"
#include "check/unspecified.hpp"
#include "check/xla.hpp"
#include "graph/recorder.hpp"
#include "io/model.hpp"
#include "io/request.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// Past these, errors are too entangled for bounds that take them to be independent.
constexpr int most_short_sums = 1;
constexpr int most_short_roundings = 12;

bool is_other_long_sum(const Primitive* primitive) {
  const auto* reduce = std::get_if<p::Reduce>(primitive);
  return std::holds_alternative<p::CumSum>(*primitive) ||
         (reduce != nullptr && !is_extreme(reduce->kind) && !is_index(reduce->kind));
}

bool may_round(const Primitive* primitive) {
  return contracts(*primitive) || is_other_long_sum(primitive) ||
         std::holds_alternative<p::Map>(*primitive) || std::holds_alternative<p::Zip>(*primitive) ||
         std::holds_alternative<p::AddAll>(*primitive);
}

/// In the tree of modules: 2 for "layers.3.mlp".
std::ptrdiff_t depth_of(const Claim& claim) { return std::ranges::count(claim.name, '.'); }

/// A file holds its own recipes, as they were when it was saved. Where one is today's built-in, what that
/// declares of backends holds for it too.
Network with_declarations(const Network& network) {
  const Graph& graph = network.graph();
  std::map<const Operation*, std::shared_ptr<const Operation>> twins;
  Tape tape = network.reopen();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::shared_ptr<const Operation>& operation = graph.node(id).operation;
    if (const auto steps = sigmoid_of_jax(graph, graph.node(id))) {
      TapeRecorder::of(tape).substitute(id, steps);
      continue;
    }
    if (!operation || operation->composite() == nullptr) continue;
    const auto [twin, is_new] = twins.try_emplace(operation.get());
    if (is_new) twin->second = builtin_like(*operation->composite());
    if (is_new && twin->second && !same_derivatives(operation, twin->second)) twin->second = nullptr;
    if (twin->second) TapeRecorder::of(tape).substitute(id, twin->second);
  }
  return std::move(tape).seal();
}

}  // namespace

std::vector<const Primitive*> primitives_of(const Operation& operation) {
  if (operation.primitive() != nullptr) return {operation.primitive()};
  std::vector<const Primitive*> primitives;
  for (const Program::Step& step : operation.composite()->program().steps) {
    if (const auto* primitive = std::get_if<Primitive>(&step.source)) primitives.push_back(primitive);
  }
  return primitives;
}

Subject::Subject(const Network& network, const Parameters& parameters, const Feeds& feeds,
                 const TensorFile& against, const CheckOptions& options, Report& report)
    : network_(with_declarations(network)), first_backward_(network.graph().size()) {
  parameters.require_covering(network.graph());
  const auto& names = network.graph().names();
  std::vector<bool> is_output(network.graph().size());
  for (const std::string& name : network.graph().outputs()) is_output[network.graph().named(name)] = true;
  for (const auto& [name, entry] : against.entries) {
    if (const auto found = names.find(name); found != names.end())
      claims_.push_back({name, found->second, entry, false, is_output[found->second]});
  }
  list_unchecked(network.graph(), against, report);
  if (options.grad) record_gradients(against, options, report);
  // Of the names of one value, that of the innermost module is blamed first.
  std::ranges::stable_sort(claims_, {},
                           [](const Claim& claim) { return std::pair(claim.node, -depth_of(claim)); });

  std::set<std::string_view> known;
  std::vector<NodeId> nodes;
  cuts_.resize(graph().size());
  for (std::size_t i = 0; i < claims_.size(); ++i) {
    known.insert(claims_[i].name);
    nodes.push_back(claims_[i].node);
    // Later nodes read the value as the outermost module gave it, and the gradient as the innermost got it.
    std::optional<std::size_t>& cut = cuts_[claims_[i].node];
    const bool is_later = cut && !claims_[i].is_gradient && depth_of(claims_[i]) < depth_of(claims_[*cut]);
    if (has_shape(claims_[i]) && (!cut || is_later)) cut = i;
  }
  for (const auto& [name, entry] : against.entries) {
    if (!known.contains(name)) report.unknown.push_back(name);
  }
  leaves_ = bind_leaves(graph(), graph().needed_for(nodes), parameters.carried(network_), feeds);
  for (Claim& claim : claims_) claim.tensor = without_unspecified(*this, claim);
  settle_dtypes();
  measure_depths();
  storage_ = storage_of(*this);
}

void Subject::settle_dtypes() {
  DType narrowest = f64;
  for (const auto* leaves : {&graph().inputs(), &graph().parameters()}) {
    for (const NodeId id : *leaves) {
      if (is_floating(graph().node(id).type.dtype))
        narrowest = coarser(narrowest, graph().node(id).type.dtype);
    }
  }
  for (Claim& claim : claims_) {
    if (!claim.tensor.is_supported) claim.tensor.read();  // throws, and names the dtype
    claim.dtype = graph().node(claim.node).type.dtype;
    const DType given = claim.tensor.type.dtype;
    const bool may_be_narrower = is_floating(claim.dtype) && is_floating(given) &&
                                 size_of(given) >= std::max<std::size_t>(size_of(narrowest), 2);
    if (may_be_narrower && size_of(given) < size_of(claim.dtype)) claim.dtype = given;
  }
}

bool Subject::is_cast(NodeId id) const {
  const Node& node = graph().node(id);
  return node.operation && std::get_if<p::Cast>(node.operation->primitive()) != nullptr;
}

void Subject::record_gradients(const TensorFile& against, const CheckOptions& options, Report& report) {
  const Network forward = network_;
  const io::Request request{.grad = *options.grad, .cotangent = options.cotangent};
  const Tensor seed = io::seed_of(forward, request);
  for (const std::string& name : io::wrt_names(forward, request)) {
    const std::string gradient = std::string(io::gradient_prefix) + name;
    if (!against.entries.contains(gradient)) report.unchecked.push_back(gradient);
  }

  const auto& names = forward.graph().names();
  std::vector<Claim> gradients;
  std::vector<NodeId> wrt;
  for (const auto& [name, entry] : against.entries) {
    if (!name.starts_with(io::gradient_prefix) || names.contains(name)) continue;
    const auto found = names.find(std::string_view(name).substr(io::gradient_prefix.size()));
    if (found == names.end() || !is_floating(forward.graph().node(found->second).type.dtype)) continue;
    gradients.push_back({name, found->second, entry, true});
    wrt.push_back(found->second);
  }
  if (gradients.empty()) return;

  std::sort(wrt.begin(), wrt.end());
  wrt.erase(std::unique(wrt.begin(), wrt.end()), wrt.end());
  Symbols symbols;
  for (const NodeId id : wrt) symbols.push_back(forward.graph().symbol(id));
  Tape tape = forward.reopen();
  // Only the derivative rules of these are borrowed.
  auto rows = broadcasts_of_jax(forward.graph());
  rows.merge(rows_of_layer_norms(forward.graph()));
  for (const auto& [id, operation] : rows) TapeRecorder::of(tape).substitute(id, operation);
  const Adjoints adjoints = tape.vjp(forward[*options.grad], tape.constant(seed), symbols);
  for (const auto& [id, operation] : rows)
    TapeRecorder::of(tape).substitute(id, forward.graph().node(id).operation);
  for (Claim& claim : gradients) {
    const auto place = std::lower_bound(wrt.begin(), wrt.end(), claim.node) - wrt.begin();
    claim.node = tape.graph().id_of(adjoints.gradients()[place]);
    claims_.push_back(std::move(claim));
  }
  network_ = std::move(tape).seal();
}

void Subject::list_unchecked(const Graph& forward, const TensorFile& against, Report& report) const {
  std::vector<std::string> outputs;
  for (const std::string& name : forward.outputs()) {
    if (!against.entries.contains(name)) outputs.push_back(name);
  }
  if (!outputs.empty())
    report.warnings.push_back(fmt::format("Outputs not supplied: {}.", io::name_list(outputs)));

  std::vector<bool> listed(forward.size());
  for (const Claim& claim : claims_) listed[claim.node] = true;
  for (const std::string& name : outputs) listed[forward.named(name)] = true;
  report.unchecked = std::move(outputs);
  for (NodeId id = 0; id < forward.size(); ++id) {
    if (listed[id] || forward.node(id).kind != Node::Kind::operation || forward.name_of(id).empty()) continue;
    report.unchecked.emplace_back(forward.name_of(id));
  }
}

void Subject::measure_depths() {
  depths_.resize(graph().size());
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph().node(id);
    if (node.kind != Node::Kind::operation) continue;
    Depth& depth = depths_[id];
    for (const NodeId operand : node.operands) {
      if (cuts_[operand]) continue;
      depth.roundings = std::max(depth.roundings, depths_[operand].roundings);
      depth.sums = std::max(depth.sums, depths_[operand].sums);
      depth.all_f64 = depth.all_f64 && depths_[operand].all_f64;
    }
    if (!is_floating(node.type.dtype)) continue;
    const std::vector<const Primitive*> primitives = primitives_of(*node.operation);
    depth.roundings += std::any_of(primitives.begin(), primitives.end(), may_round) ? 1 : 0;
    // The sums of one softmax or norm count as one. Attention has two products besides.
    depth.sums +=
        static_cast<int>(std::ranges::count_if(primitives, [](auto* step) { return contracts(*step); })) +
        (std::ranges::any_of(primitives, is_other_long_sum) ? 1 : 0);
    depth.all_f64 = depth.all_f64 && node.type.dtype == f64;
  }
}

bool Subject::has_shape(const Claim& claim) const {
  return claim.tensor.type.shape == graph().node(claim.node).type.shape;
}

const Claim* Subject::cut_at(NodeId id) const { return cuts_[id] ? &claims_[*cuts_[id]] : nullptr; }

Tensor Subject::boundary_value(NodeId id) const {
  const Claim* cut = cut_at(id);
  return cut != nullptr ? Arrays(Kernels::best).converted(cut->tensor.read(), graph().node(id).type.dtype)
                        : leaf(id);
}

bool Subject::is_deep(NodeId id) const {
  return depths_[id].sums > most_short_sums || depths_[id].roundings > most_short_roundings;
}

RegionNodes Subject::region_of(const std::vector<NodeId>& nodes, std::size_t most_operands) const {
  return checking::region_of(graph(), nodes, most_operands, [&](NodeId id) { return cuts_[id].has_value(); });
}

RegionNodes region_of(const Graph& graph, const std::vector<NodeId>& nodes, std::size_t most_operands,
                      const std::function<bool(NodeId)>& is_cut) {
  std::unordered_set<NodeId> inside, boundary;
  std::vector<NodeId> pending;
  const auto enter = [&](NodeId id, bool stops) {
    if (stops || graph.node(id).kind != Node::Kind::operation) {
      boundary.insert(id);
    } else if (inside.insert(id).second) {
      pending.push_back(id);
    }
  };
  for (const NodeId id : nodes) enter(id, false);
  for (std::size_t followed = 0; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const NodeId operand : graph.node(id).operands) {
      if (followed++ >= most_operands) break;
      enter(operand, is_cut && is_cut(operand));
    }
  }
  RegionNodes region{{inside.begin(), inside.end()}, {boundary.begin(), boundary.end()}};
  std::sort(region.inside.begin(), region.inside.end());
  std::sort(region.boundary.begin(), region.boundary.end());
  return region;
}

}  // namespace halfulp::checking
