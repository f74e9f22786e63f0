#include <optional>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "kernels/final_product.hpp"
#include "kernels/fused/recent_values.hpp"
#include "kernels/fused/schedule.hpp"
#include "kernels/kernels.hpp"
#include "kernels/program_cache.hpp"
#include "kernels/sums/sums.hpp"
#include "kernels/tiled_program.hpp"
#include "spec/spec.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::kernels {
namespace {

using boost::container::small_vector;

using fused::Schedule;

Tensor value_of(const Schedule::Stage& stage, std::span<const Tensor> inputs,
                std::span<const Tensor> operands, const Context& context) {
  const auto of_single = [&](const Schedule::Single& one) {
    std::optional<Tensor> value;
    if (one.narrowed_to) value = sums::evaluate(one.primitive, inputs, one.type, context, one.narrowed_to);
    return value ? std::move(*value) : evaluate(one.primitive, inputs, one.type, context);
  };
  return std::visit(
      Overloaded{[&](const Program::Operand& operand) { return operands[operand.position]; },
                 [](const Tensor& constant) { return constant; }, of_single,
                 [&](const fused::Region& region) { return fused::run(region, inputs, context); }},
      stage.work);
}

/// Computes what the result needs beyond the `values` that are there. Frees each after its last use, unless
/// `keeping` and it is worth keeping.
Tensor stage_by_stage(const Schedule& schedule, std::span<std::optional<Tensor>> values, bool keeping,
                      std::span<const Tensor> operands, const Context& context) {
  small_vector<std::uint32_t, 16> uses(values.size());
  uses.back() = 1;
  for (std::size_t id = values.size(); id-- > 0;) {
    if (uses[id] == 0 || values[id]) continue;
    for (const std::uint32_t input : schedule.stages[id].inputs) ++uses[input];
  }
  for (std::size_t id = 0; id < values.size(); ++id) {
    if (uses[id] == 0 || values[id]) continue;
    small_vector<Tensor, 6> held;
    for (const std::uint32_t input : schedule.stages[id].inputs) {
      held.push_back(*values[input]);
      if (--uses[input] == 0 && !(keeping && schedule.stages[input].worth_keeping)) values[input].reset();
    }
    values[id] = value_of(schedule.stages[id], {held.data(), held.size()}, operands, context);
  }
  return *std::exchange(values.back(), std::nullopt);
}

/// Null for a program that runs in tiles. A tile's own program never does.
const Schedule* compiled(const Program& program, bool is_tile = false) {
  std::call_once(program.compile_once, [&] {
    if (is_tile || !needs_tiles(program))
      program.compiled = std::make_shared<const Schedule>(fused::schedule_of(program));
  });
  return static_cast<const Schedule*>(program.compiled.get());
}

}  // namespace

Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Context& context) {
  if (context.kernels == Kernels::spec) return step_through(program, operands, spec::evaluate);
  const Schedule* schedule = compiled(program);
  if (schedule == nullptr) {
    ProgramCache cache;
    return in_tiles(program, operands, context, [&](const Program& tile, std::span<const Tensor> parts) {
      compiled(tile, true);
      return cache.evaluate(tile, parts, context);
    });
  }
  small_vector<std::optional<Tensor>, 16> values(schedule->stages.size());
  return stage_by_stage(*schedule, {values.data(), values.size()}, false, operands, context);
}

Tensor ProgramCache::evaluate(const Program& program, std::span<const Tensor> operands,
                              const Context& context) {
  if (!context.fast && ends_in_product(program) && program.steps[0].type.dtype != program.steps.back().type.dtype)
    return evaluate_rounding_once(program, operands, context);
  const Schedule* schedule = context.kernels == Kernels::spec ? nullptr : compiled(program);
  if (schedule == nullptr || schedule->steps.empty()) {
    clear();
    return kernels::evaluate(program, operands, context);
  }
  fused::StageValues values =
      recent_ ? fused::recall(*recent_, *schedule, operands) : fused::StageValues(schedule->stages.size());
  clear();
  Tensor result = stage_by_stage(*schedule, values, true, operands, context);
  recent_ = std::make_shared<const fused::RecentValues>(fused::RecentValues{
      {program.compiled, schedule}, {operands.begin(), operands.end()}, std::move(values)});
  return result;
}

}  // namespace halfulp::kernels
