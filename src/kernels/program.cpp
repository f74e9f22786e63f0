#include <optional>

#include "kernels/kernels.hpp"

namespace halfulp::kernels {

Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Context& context) {
  std::vector<Tensor> values;
  for (const Program::Step& step : program.steps) {
    if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
      values.push_back(operands[operand->position]);
    } else if (const auto* constant = std::get_if<Tensor>(&step.source)) {
      values.push_back(*constant);
    } else {
      std::vector<Tensor> inputs;
      inputs.reserve(step.operands.size());
      for (const std::uint32_t operand : step.operands) inputs.push_back(values[operand]);
      values.push_back(evaluate(std::get<Primitive>(step.source), inputs, step.type, context));
    }
  }
  return values.back();
}

}  // namespace halfulp::kernels
