// Runs a composite's steps as a backend would: in its precision, and by the formulas that the recipe declares
// for it (ops/declarations.hpp).
#include <algorithm>
#include <cmath>

#include "check/budget/estimate.hpp"
#include "ops/declarations.hpp"

namespace halfulp::checking {
namespace {

Estimate recipe_constant(const StepContext& context, const Tensor& constant) {
  Estimate given = Estimate::given(constant);
  if (!is_floating(constant.dtype()) || !context.carries()) return given;
  // The huge ones are masks and guards against overflow, whose digits do not matter.
  const bool is_held = std::ranges::all_of(unrepeated(constant).values(), [&](double x) {
    return !(std::abs(x) < 0x1p99) || rounded_to(context.working(), x, false) == x;
  });
  return is_held ? given : loosened(context, given, context.working());
}

Estimate as_declared(const StepContext& context, Declaration declaration,
                     std::span<const Estimate> operands) {
  if (!context.carries()) return operands[0];
  Estimate result = operands[declaration == Declaration::computed_as ? 1 : 0];
  switch (declaration) {
    case Declaration::computed_as: result.value = operands[0].value; break;
    case Declaration::or_as: break;
    case Declaration::stored:
      return context.is_narrow() ? held_in(context, result, context.storage()) : result;
    case Declaration::off_by: {
      const BlockReader sizes(context.arrays().wide(operands[1].value));
      return with_local(context, result, [&, unit = context.working().unit()](Tile& tile) {
        Block spare;
        const double* size = sizes.read(tile.first, tile.count, spare);
        for (std::int64_t i = 0; i < tile.count; ++i) {
          tile.local_sigma[i] = unit * std::abs(size[i]);
          tile.local_worst[i] = 16 * tile.local_sigma[i];
        }
      });
    }
  }
  return result;
}

/// The steps bound one formula. For the backend's own, this doubles the worst case and adds a few roundings.
Estimate with_other_formulas(const StepContext& context, const Estimate& result) {
  if (!is_floating(result.value.dtype()) || !context.carries() || result.is_noiseless(context.state->members))
    return result;
  const BlockReader values(context.arrays().wide(result.value));
  const double unit = context.working().unit(), stored_unit = context.stored().unit(),
               least = underflow(context.stored());
  return with_local(context, result, [&](Tile& tile) {
    Block spare;
    const double* y = values.read(tile.first, tile.count, spare);
    const auto tiny = [=](std::int64_t i) { return y[i] != 0 ? least : 0; };
    for_lanes(tile.count, [=, sigma = tile.local_sigma.data()](std::int64_t i) {
      sigma[i] = unit / 2 * std::abs(y[i]) + tiny(i);
    });
    for (std::int64_t i = 0; context.bounds && i < tile.count; ++i)
      tile.local_worst[i] = 4 * stored_unit * std::abs(y[i]) + tiny(i) + tile.worst[i];
  });
}

}  // namespace

Estimate of_recipe_step(StepContext context, const RecipeRole& role, const Node& step,
                        std::span<const Estimate> operands) {
  context.in_recipe = true;
  StepContext here = context;
  here.salt = mixed(context.salt, role.number + 1);
  here.bounds &= role.carries_errors;
  here.members &= role.carries_errors;
  here.rounds_to_storage =
      role.follows_data && (context.rounds_to_storage || (context.ends_wide && role.before_reduction));
  here.may_be_regrouped = role.may_be_regrouped;
  if (!step.operation) return recipe_constant(here, operands[0].value);
  const std::optional<Declaration> declared = declaration_of(*step.operation);
  Estimate result = declared ? as_declared(here, *declared, operands)
                             : of_primitive({here, *step.operation->primitive(), operands, step.type});
  return role.is_rounded_result ? with_other_formulas(context, result) : result;
}

Estimate of_composite(const StepContext& context, const Graph& graph, const Node& node,
                      std::span<const Estimate> operands) {
  const UnfoldedRecipe& recipe =
      context.state->unfolded.try_emplace(node.operation.get(), graph, node).first->second;
  const Graph& steps = recipe.steps();
  std::vector<std::optional<Estimate>> results(steps.size());
  for (std::size_t k = 0; k < operands.size(); ++k) results[steps.inputs()[k]] = operands[k];
  for (const auto& [id, released] : recipe.order()) {
    const Node& step = steps.node(id);
    if (step.kind == Node::Kind::input) continue;
    std::vector<Estimate> inputs;
    if (step.value) inputs.push_back({*step.value});
    for (const NodeId operand : recipe.operands_of(id)) inputs.push_back(*results[operand]);
    for (const NodeId operand : released) results[operand].reset();
    results[id] = of_recipe_step(context, recipe.role(id), step, inputs);
  }
  return *results[recipe.result()];
}

}  // namespace halfulp::checking
