#include "kernels/certified/evaluate.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/certified/steps.hpp"
#include "kernels/fused/steps.hpp"
#include "kernels/tiled_program.hpp"
#include "tensor/buffer.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/strided.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using fused::Schedule;
using std::int64_t;

/// `x`, with the elements that were missed as unknown ones.
Balls with_misses(Balls x, const Misses& misses) {
  if (misses.lines.empty()) return x;
  TensorBuffer radius({f64, x.shape()});
  std::fill_n(radius.data<double>(), radius.size(), 0);
  for (const int64_t line : misses.lines)
    std::fill_n(radius.data<double>() + line * misses.length, misses.length, std::nan(""));
  x.radius = std::move(radius).finish();
  return x;
}

Balls in_first_tier_tiles(const Program& program, std::span<const Balls> operands, const Context& context) {
  Program rounding;
  rounding.steps = rounding_last(program.steps);
  const auto run = [&](const Program& tile, std::span<const Balls> parts) {
    std::vector<bool> inexact;
    for (const Balls& part : parts) inexact.push_back(!part.is_exact());
    Misses misses;
    const Balls y = Plan(tile, inexact).enclose(parts, misses, context);
    return with_misses(y, misses);
  };
  // Each value has a radius beside it.
  return in_tiles(rounding, operands, context, run, 0x1p20);
}

}  // namespace

Plan::Plan(const Program& program, const std::vector<bool>& inexact) {
  Steps steps = program.steps;
  std::vector<fused::InputFacts> facts;
  for (const Program::Step& step : steps) {
    const auto* operand = std::get_if<Program::Operand>(&step.source);
    if (operand == nullptr) continue;
    facts.resize(std::max(facts.size(), operand->position + 1));
    facts[operand->position] = {step.type.dtype,
                                operand->position < inexact.size() && inexact[operand->position]};
  }
  first_constant_ = facts.size();

  const Context context{resolve(Kernels::best)};
  std::vector<std::optional<Balls>> known(steps.size());
  for (std::size_t id = 0; id < steps.size(); ++id) {
    Program::Step& step = steps[id];
    if (const auto* constant = std::get_if<Tensor>(&step.source)) known[id].emplace(*constant);
    std::vector<Balls> inputs;
    for (const std::uint32_t operand : step.operands) {
      if (known[operand]) inputs.push_back(*known[operand]);
    }
    const bool are_uniform =
        std::ranges::all_of(inputs, [](const Balls& x) { return unrepeated(x.high).size() == 1; });
    if (inputs.empty() || inputs.size() < step.operands.size() || !fused::is_worth_folding(step, are_uniform))
      continue;

    known[id] = evaluate(std::get<Primitive>(step.source), inputs, step.type, Tier::second, context);
    const Balls value = without_low(*known[id], context);
    step.operands.clear();
    if (value.is_exact() && value.high.dtype() == step.type.dtype) {
      step.source = value.high;
      continue;
    }
    step.source = Program::Operand{facts.size()};
    facts.push_back({step.type.dtype, true});
    if (value.radius && unrepeated(value.high).size() == 1 && unrepeated(*value.radius).size() == 1)
      facts.back().uniform = {value.high.at(0), value.radius->at(0)};
    constants_.push_back(value);
  }
  schedule_ = fused::enclosing_schedule_of(steps, facts);
}

Balls Plan::enclose(std::span<const Balls> operands, Misses& misses, const Context& context) const {
  const Context uncounted{context.kernels};
  const auto value_of = [&](const Schedule::Stage& stage, std::span<const Balls> inputs) {
    const auto of_operand = [&](const Program::Operand& operand) {
      return operand.position < first_constant_ ? operands[operand.position]
                                                : constants_[operand.position - first_constant_];
    };
    const auto of_region = [&](const fused::Region& region) {
      if (!region.first_tier) {
        std::vector<Tensor> tensors;
        tensors.reserve(inputs.size());
        for (const Balls& input : inputs) tensors.push_back(input.high);
        return Balls(fused::run(region, tensors, uncounted));
      }
      if (&stage == &schedule_.stages.back()) return fused::enclose(region, inputs, misses, uncounted);
      Misses own;
      const Balls y = fused::enclose(region, inputs, own, uncounted);
      return with_misses(y, own);
    };
    return std::visit(
        Overloaded{of_operand, of_region, [](const Tensor& constant) { return Balls(constant); },
                   [&](const Schedule::Single& one) {
                     return evaluate(one.primitive, inputs, one.type, Tier::first, uncounted);
                   }},
        stage.work);
  };
  boost::container::small_vector<std::optional<Balls>, 8> values(schedule_.stages.size());
  return fused::stage_by_stage<Balls>(schedule_, {values.data(), values.size()}, false, value_of);
}

Tensor evaluate(const Program& program, const Plan* plan, std::span<const Tensor> operands,
                const Context& context) {
  boost::container::small_vector<Balls, 4> points;
  for (const Tensor& operand : operands) points.emplace_back(operand);
  const std::span<const Balls> inputs(points.data(), points.size());
  Misses misses;
  const Balls y = plan != nullptr ? plan->enclose(inputs, misses, context)
                                  : in_first_tier_tiles(program, inputs, context);
  const bool is_new = !misses.lines.empty();
  if (y.radius) misses = {unknown_positions(y)};
  if (context.tiers != nullptr)
    context.tiers->first += y.high.size() - std::ssize(misses.lines) * misses.length;
  if (misses.lines.empty()) return y.high;
  if (is_new) {
    // A region has just written it, and nothing else holds it yet.
    settle_misses(program, operands, std::move(misses), const_cast<std::byte*>(y.high.data()), context);
    return y.high;
  }
  TensorBuffer result(y.high.type());
  copy_strided(y.shape(), size_of(y.high.dtype()), y.high.data(), y.high.strides(), result.data(),
               row_major_strides(y.shape()));
  settle_misses(program, operands, std::move(misses), result.data(), context);
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::certified
