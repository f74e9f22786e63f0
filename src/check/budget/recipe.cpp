#include "check/budget/recipe.hpp"

#include "check/budget/estimate.hpp"
#include "check/storage.hpp"
#include "graph/recorder.hpp"
#include "ops/declarations.hpp"
#include "ops/decompose.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

bool is(const Node& node, p::Binary function) {
  const auto* zip = node.operation ? std::get_if<p::Zip>(node.operation->primitive()) : nullptr;
  return zip != nullptr && zip->function == function;
}

bool scatters(const Node& node) {
  return node.operation && std::get_if<p::Scatter>(node.operation->primitive()) != nullptr;
}

Network steps_of(const Graph& graph, const Node& node) {
  Tape tape(graph.conventions());
  Values operands;
  for (const NodeId operand : node.operands) {
    const TensorType& type = graph.node(operand).type;
    operands.push_back(tape.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  tape.output(Recorder::apply(node.operation, operands), "result");
  return unfolded(std::move(tape).seal());
}

/// As far as they follow from the later steps.
std::vector<RecipeRole> roles_by_use(const Graph& steps, NodeId result) {
  std::vector<RecipeRole> roles(steps.size());
  std::vector<bool> is_scaled(steps.size());
  roles[result].carries_errors = true;
  for (NodeId id = result + 1; id-- > 0;) {
    const Node& step = steps.node(id);
    roles[id].number = id;
    roles[id].may_be_regrouped = is_scaled[id] || is(step, p::Binary::add);
    if (!roles[id].carries_errors || !step.operation) continue;
    const std::optional<Declaration> declared = declaration_of(*step.operation);
    const bool scales = declared ? is_scaled[id] : is(step, p::Binary::mul) || is(step, p::Binary::div);
    const bool sums = !declared && reduces(*step.operation->primitive());
    for (std::size_t k = 0; k < step.operands.size(); ++k) {
      if (declared && k != (declared == Declaration::computed_as ? 1 : 0)) continue;
      RecipeRole& role = roles[step.operands[k]];
      role.carries_errors = true;
      // A sum that is declared to be a scatter is added in memory, however wide its result.
      const bool is_in_memory =
          declared == Declaration::computed_as && scatters(steps.node(step.operands[k]));
      role.before_reduction = role.before_reduction || sums || is_in_memory || roles[id].before_reduction;
      if (scales) is_scaled[step.operands[k]] = true;
    }
  }
  return roles;
}

}  // namespace

UnfoldedRecipe::UnfoldedRecipe(const Graph& graph, const Node& node)
    : steps_(steps_of(graph, node)),
      result_(steps().named("result")),
      roles_(roles_by_use(steps(), result_)) {
  std::vector<bool> roots(steps().size());
  roots[result_] = true;
  order_ = schedule(roots, roots, [&](NodeId id) { return operands_of(id); });
  for (const ScheduledStep& next : order_) {
    const Node& step = steps().node(next.node);
    const bool is_float = is_floating(step.type.dtype);
    bool& follows_data = roles_[next.node].follows_data;
    follows_data = step.kind == Node::Kind::input && is_float;
    for (const NodeId operand : operands_of(next.node)) follows_data |= roles_[operand].follows_data;
    const Primitive* primitive = step.operation ? step.operation->primitive() : nullptr;
    if (primitive != nullptr && is_float && rounds(*primitive)) roles_[result_].is_rounded_result = true;
  }
}

std::span<const NodeId> UnfoldedRecipe::operands_of(NodeId id) const {
  const Node& step = steps().node(id);
  const bool is_plain = step.operation && !roles_[id].carries_errors && declaration_of(*step.operation);
  return std::span(step.operands).first(is_plain ? 1 : step.operands.size());
}

}  // namespace halfulp::checking
