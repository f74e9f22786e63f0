#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensor/program.hpp"

namespace halfulp {

/// Runs a program one step at a time on any kind of `Array` that can be made from a `Tensor`, and frees each
/// value after its last use. `compute(primitive, operands, type)` gives a step's value.
template <class Array, class Compute>
Array step_through(const Program& program, std::span<const Array> operands, const Compute& compute) {
  std::vector<std::size_t> last_use(program.steps.size());
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    for (const std::uint32_t operand : program.steps[i].operands) last_use[operand] = i;
  }
  std::vector<std::optional<Array>> values;
  for (const Program::Step& step : program.steps) {
    std::vector<Array> inputs;
    inputs.reserve(step.operands.size());
    for (const std::uint32_t operand : step.operands) inputs.push_back(*values[operand]);
    for (const std::uint32_t operand : step.operands) {
      if (last_use[operand] == values.size()) values[operand].reset();
    }
    if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
      values.emplace_back(operands[operand->position]);
    } else if (const auto* constant = std::get_if<Tensor>(&step.source)) {
      values.emplace_back(Array(*constant));
    } else {
      values.emplace_back(compute(std::get<Primitive>(step.source), inputs, step.type));
    }
  }
  return std::move(*values.back());
}

}  // namespace halfulp
