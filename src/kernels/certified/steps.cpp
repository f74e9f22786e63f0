#include "kernels/certified/steps.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/certified/balls.hpp"
#include "tensor/formats.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;

constexpr int longest_chain = 8;
constexpr double most_chained_terms = 1 << 20;

bool is_narrow(DType dtype) { return is_floating(dtype) && dtype != f64; }

bool has_long_chain(const Steps& steps) {
  std::vector<int> chain;
  double terms = 0;
  for (const Program::Step& step : steps) {
    int before = 0;
    for (const std::uint32_t id : step.operands) before = std::max(before, chain[id]);
    const bool contracts = is<MatMul>(step) || is<Conv>(step);
    chain.push_back(before + (contracts ? 1 : 0));
    if (contracts)
      terms += static_cast<double>(element_count(step.type.shape)) *
               static_cast<double>(steps[step.operands[0]].type.shape.back());
  }
  return chain.back() > longest_chain && terms > most_chained_terms;
}

bool is_move(const Program::Step& step) {
  return is<Reshape>(step) || is<Permute>(step) || is<Slice>(step) || is<Broadcast>(step) || is<Gather>(step);
}

/// The step in `dtype` in place of f64, if that holds its values.
bool narrow(Program::Step& step, const Steps& earlier, DType dtype) {
  if (!is_floating(step.type.dtype)) return true;
  if (std::holds_alternative<Program::Operand>(step.source)) return step.type.dtype == dtype;
  if (step.type.dtype != f64) return false;
  step.type.dtype = dtype;
  if (auto* constant = std::get_if<Tensor>(&step.source)) {
    const Tensor distinct = unrepeated(*constant);
    const std::vector<double> values = distinct.values();
    const auto fits = [&](double x) {
      return round_to(x, dtype) == x && std::signbit(round_to(x, dtype)) == std::signbit(x);
    };
    if (!std::ranges::all_of(values, fits)) return false;
    *constant = broadcasted(Tensor::of(distinct.shape(), values, dtype), step.type.shape);
  } else if (is<Cast>(step)) {
    step.source = Reshape{step.type.shape};
    return earlier[step.operands[0]].type.dtype == dtype;
  }
  return true;
}

}  // namespace

bool is_correctly_rounded(const Program& program) {
  const DType dtype = program.steps.back().type.dtype;
  const auto is_narrow_operand = [](const Program::Step& step) {
    return std::holds_alternative<Program::Operand>(step.source) && is_narrow(step.type.dtype);
  };
  return (is_floating(dtype) ? dtype != f64 : std::ranges::any_of(program.steps, is_narrow_operand)) &&
         !has_long_chain(program.steps);
}

std::vector<bool> inexact_steps(const Steps& steps, const std::vector<bool>& operands) {
  std::vector<bool> inexact;
  for (const Program::Step& step : steps) {
    const auto* operand = std::get_if<Program::Operand>(&step.source);
    const auto* primitive = std::get_if<Primitive>(&step.source);
    inexact.push_back(
        (operand != nullptr && operand->position < operands.size() && operands[operand->position]) ||
        (primitive != nullptr &&
         (may_round(*primitive, steps[step.operands[0]].type.dtype, step.type.dtype) ||
          std::ranges::any_of(step.operands, [&](std::uint32_t id) -> bool { return inexact[id]; }))));
  }
  return inexact;
}

std::optional<Steps> rounded_once(const Steps& steps) {
  const std::vector<bool> inexact = inexact_steps(rounding_last(steps));
  if (!inexact.back()) return steps;
  const DType dtype = steps.back().type.dtype;
  if (!is<Cast>(steps.back()) || !is_floating(dtype) ||
      std::get<Cast>(std::get<Primitive>(steps.back().source)).mode == Cast::Mode::saturating)
    return std::nullopt;
  std::uint32_t id = steps.back().operands[0];
  while (is_move(steps[id]) && !(is<Gather>(steps[id]) && inexact[steps[id].operands[1]]))
    id = steps[id].operands[0];
  // The elementwise kernels are as quick in f64, where they fuse.
  if (is_move(steps[id]) || is<Map>(steps[id]) || is<Zip>(steps[id]) || is<Cast>(steps[id]) ||
      std::ranges::any_of(steps[id].operands,
                          [&](std::uint32_t operand) -> bool { return inexact[operand]; }))
    return std::nullopt;
  Steps narrowed;
  for (Program::Step step : std::span(steps).first(steps.size() - 1)) {
    if (!narrow(step, narrowed, dtype)) return std::nullopt;
    narrowed.push_back(std::move(step));
  }
  return narrowed;
}

Steps rounding_last(Steps steps) {
  auto* cast = std::get_if<Cast>(std::get_if<Primitive>(&steps.back().source));
  if (cast != nullptr && cast->mode == Cast::Mode::carrying) cast->mode = Cast::Mode::rounding;
  return steps;
}

}  // namespace halfulp::kernels::certified
