// Runs a composite's steps as a backend would: in its precision, and by the formulas that the recipe declares
// for it (ops/declarations.hpp).
#include <algorithm>
#include <cmath>

#include "check/budget/estimate.hpp"
#include "check/storage.hpp"
#include "graph/recorder.hpp"
#include "ops/declarations.hpp"
#include "ops/decompose.hpp"
#include "tensor/schedule.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

bool is(const Node& node, p::Binary function) {
  const auto* zip = node.operation ? std::get_if<p::Zip>(node.operation->primitive()) : nullptr;
  return zip != nullptr && zip->function == function;
}

const Graph& steps_of(SweepState& state, const Node& node, const Graph& graph) {
  auto known = state.unfolded.find(node.operation.get());
  if (known == state.unfolded.end()) {
    Tape tape(graph.conventions());
    Values operands;
    for (const NodeId operand : node.operands) {
      const TensorType& type = graph.node(operand).type;
      operands.push_back(tape.input(std::to_string(operands.size()), type.shape, type.dtype));
    }
    tape.output(Recorder::apply(node.operation, operands), "result");
    known = state.unfolded.emplace(node.operation.get(), unfolded(std::move(tape).seal())).first;
  }
  return known->second.graph();
}

/// How the later steps use one.
struct Use {
  bool errors = false;  ///< and not only its value
  bool is_scaled = false;
  bool before_reduction = false;
};

std::vector<Use> uses_of(const Graph& steps, NodeId result, bool carries) {
  std::vector<Use> uses(steps.size());
  uses[result].errors = carries;
  for (NodeId id = result + 1; id-- > 0;) {
    const Node& step = steps.node(id);
    if (!uses[id].errors || !step.operation) continue;
    const std::optional<Declaration> declared = declaration_of(*step.operation);
    const bool scales = declared ? uses[id].is_scaled : is(step, p::Binary::mul) || is(step, p::Binary::div);
    const bool sums = !declared && reduces(*step.operation->primitive());
    for (std::size_t k = 0; k < step.operands.size(); ++k) {
      if (declared && k != (declared == Declaration::computed_as ? 1 : 0)) continue;
      Use& use = uses[step.operands[k]];
      use = {true, use.is_scaled || scales, use.before_reduction || sums || uses[id].before_reduction};
    }
  }
  return uses;
}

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
    for (std::int64_t i = 0; i < tile.count; ++i) {
      const double size = std::abs(y[i]), tiny = size != 0 ? least : 0;
      tile.local_worst[i] = 4 * stored_unit * size + tiny + (context.bounds ? tile.worst[i] : 0);
      tile.local_sigma[i] = unit / 2 * size + tiny;
    }
  });
}

}  // namespace

Estimate of_composite(StepContext context, const Graph& graph, const Node& node,
                      std::span<const Estimate> operands) {
  const Graph& steps = steps_of(*context.state, node, graph);
  const NodeId result = steps.named("result");
  const std::vector<Use> uses = uses_of(steps, result, context.carries());
  context.in_recipe = true;

  std::vector<std::optional<Estimate>> results(steps.size());
  std::vector<bool> follows_data(steps.size());
  for (std::size_t k = 0; k < operands.size(); ++k) {
    results[steps.inputs()[k]] = operands[k];
    follows_data[steps.inputs()[k]] = is_floating(operands[k].value.dtype());
  }
  // A declaration that carries no errors is its first operand.
  const auto operands_of = [&](NodeId id) {
    const Node& step = steps.node(id);
    const bool is_plain = step.operation && !uses[id].errors && declaration_of(*step.operation);
    return std::span(step.operands).first(is_plain ? 1 : step.operands.size());
  };
  bool has_rounded = false;
  std::vector<bool> roots(steps.size());
  roots[result] = true;
  for (const auto& [id, released] : schedule(roots, roots, operands_of)) {
    const Node& step = steps.node(id);
    if (step.kind == Node::Kind::input) continue;
    std::vector<Estimate> inputs;
    inputs.reserve(step.operands.size());
    for (const NodeId operand : operands_of(id)) {
      inputs.push_back(*results[operand]);
      follows_data[id] = follows_data[id] || follows_data[operand];
    }
    for (const NodeId operand : released) results[operand].reset();
    StepContext here = context;
    here.salt = mixed(context.salt, id + 1);
    here.bounds &= uses[id].errors;
    here.members &= uses[id].errors;
    // What follows from constants and positions alone, such as RoPE's angles, is never narrow.
    here.rounds_to_storage =
        follows_data[id] && (context.rounds_to_storage || (context.ends_wide && uses[id].before_reduction));
    here.may_be_regrouped = uses[id].is_scaled || is(step, p::Binary::add);
    if (!step.operation) {
      results[id] = recipe_constant(here, *step.value);
    } else if (const std::optional<Declaration> declared = declaration_of(*step.operation)) {
      results[id] = as_declared(here, *declared, inputs);
    } else {
      results[id] = of_primitive({here, *step.operation->primitive(), inputs, step.type});
      has_rounded = has_rounded || (is_floating(step.type.dtype) && rounds(*step.operation->primitive()));
    }
  }
  return has_rounded ? with_other_formulas(context, *results[result]) : *results[result];
}

}  // namespace halfulp::checking
