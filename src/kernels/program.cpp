#include <optional>

#include <boost/container/small_vector.hpp>

#include "kernels/fused/run.hpp"
#include "kernels/fused/schedule.hpp"
#include "kernels/kernels.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::kernels {
namespace {

using boost::container::small_vector;

Tensor step_by_step(const Program& program, std::span<const Tensor> operands, const Context& context) {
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

Tensor stage_by_stage(const fused::Schedule& schedule, std::span<const Tensor> operands,
                      const Context& context) {
  small_vector<std::optional<Tensor>, 16> values;
  for (const fused::Schedule::Stage& stage : schedule.stages) {
    small_vector<Tensor, 6> held;
    for (const std::uint32_t input : stage.inputs) held.push_back(*values[input]);
    for (const std::uint32_t input : stage.release) values[input].reset();
    const std::span<const Tensor> inputs(held.data(), held.size());
    values.emplace_back(std::visit(
        Overloaded{[&](const Program::Operand& operand) { return operands[operand.position]; },
                   [](const Tensor& constant) { return constant; },
                   [&](const fused::Schedule::Single& one) {
                     return evaluate(one.primitive, inputs, one.type, context);
                   },
                   [&](const fused::Region& region) { return fused::run(region, inputs, context); }},
        stage.work));
  }
  return std::move(*values.back());
}

}  // namespace

Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Context& context) {
  if (context.kernels == Kernels::spec) return step_by_step(program, operands, context);
  std::call_once(program.compile_once, [&] {
    program.compiled = std::make_shared<const fused::Schedule>(fused::schedule_of(program));
  });
  return stage_by_stage(*static_cast<const fused::Schedule*>(program.compiled.get()), operands, context);
}

}  // namespace halfulp::kernels
