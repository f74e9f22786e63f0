#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensor/program.hpp"
#include "tensor/schedule.hpp"

namespace halfulp {

/// Runs a program one step at a time on any kind of `Array` that can be made from a `Tensor`, and frees each
/// value after its last use. `compute(primitive, operands, type)` gives a step's value.
template <class Array, class Compute>
Array step_through(const Program& program, std::span<const Array> operands, const Compute& compute) {
  std::vector<bool> result(program.steps.size());
  result.back() = true;
  std::vector<std::optional<Array>> values(result.size());
  const auto operands_of = [&](std::uint32_t id) -> auto& { return program.steps[id].operands; };
  for (const auto& [id, released] : schedule(result, result, operands_of)) {
    const Program::Step& step = program.steps[id];
    std::vector<Array> inputs;
    inputs.reserve(step.operands.size());
    for (const std::uint32_t operand : step.operands) inputs.push_back(*values[operand]);
    for (const std::uint32_t dead : released) values[dead].reset();
    if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
      values[id].emplace(operands[operand->position]);
    } else if (const auto* constant = std::get_if<Tensor>(&step.source)) {
      values[id].emplace(*constant);
    } else {
      values[id].emplace(compute(std::get<Primitive>(step.source), inputs, step.type));
    }
  }
  return std::move(*values.back());
}

}  // namespace halfulp
