#include <optional>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "ideal/program.hpp"
#include "kernels/certified/evaluate.hpp"
#include "kernels/certified/steps.hpp"
#include "kernels/fixed_exponents.hpp"
#include "kernels/fused/recent_values.hpp"
#include "kernels/fused/schedule.hpp"
#include "kernels/kernels.hpp"
#include "kernels/program_cache.hpp"
#include "kernels/tiled_program.hpp"
#include "spec/spec.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::kernels {
namespace {

using fused::Schedule;

/// What is made of a program, each part when it is first needed.
class Compiled {
 public:
  explicit Compiled(const Program& program) : fixed_exponents(program), program_(program) {
    const bool is_correctly_rounded = certified::is_correctly_rounded(program);
    std::optional<certified::Steps> steps =
        is_correctly_rounded ? certified::rounded_once(program.steps) : std::nullopt;
    needs_enclosures = is_correctly_rounded && !steps;
    if (steps) narrowed_.steps = std::move(*steps);
  }

  /// What runs step by step.
  const Program& steps() const { return narrowed_.steps.empty() ? program_ : narrowed_; }

  // These are null for a program that runs in tiles.
  const Schedule* schedule() const {
    std::call_once(scheduling_, [&] {
      if (!needs_tiles(steps())) schedule_ = fused::schedule_of(steps());
    });
    return schedule_ ? &*schedule_ : nullptr;
  }
  const certified::Plan* plan() const {
    std::call_once(planning_, [&] {
      Program rounding;
      rounding.steps = certified::rounding_last(program_.steps);
      if (!needs_tiles(rounding)) plan_.emplace(rounding, std::vector<bool>());
    });
    return plan_ ? &*plan_ : nullptr;
  }

  bool needs_enclosures;
  const FixedExponents fixed_exponents;

 private:
  const Program& program_;
  Program narrowed_;
  mutable std::once_flag scheduling_, planning_;
  mutable std::optional<Schedule> schedule_;
  mutable std::optional<certified::Plan> plan_;
};

const Compiled& compiled(const Program& program) {
  std::call_once(program.compile_once, [&] { program.compiled = std::make_shared<const Compiled>(program); });
  return *static_cast<const Compiled*>(program.compiled.get());
}

Tensor step_by_step(const Schedule& schedule, std::span<std::optional<Tensor>> values, bool keeping,
                    std::span<const Tensor> operands, const Context& context) {
  return fused::stage_by_stage<Tensor>(
      schedule, values, keeping, [&](const Schedule::Stage& stage, std::span<const Tensor> inputs) {
        return std::visit(
            Overloaded{[&](const Program::Operand& operand) { return operands[operand.position]; },
                       [](const Tensor& constant) { return constant; },
                       [&](const Schedule::Single& one) {
                         return evaluate(one.primitive, inputs, one.type, context);
                       },
                       [&](const fused::Region& region) { return fused::run(region, inputs, context); }},
            stage.work);
      });
}

}  // namespace

Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Context& context) {
  const Compiled& form = compiled(program);
  if (context.kernels == Kernels::spec) {
    return form.needs_enclosures ? ideal::correctly_rounded(program, operands)
                                 : step_through(form.steps(), operands, spec::evaluate);
  }
  if (const std::shared_ptr<const Program> fixed = form.fixed_exponents.program_for(operands))
    return evaluate(*fixed, operands, context);
  if (form.needs_enclosures && !context.fast)
    return certified::evaluate(program, form.plan(), operands, context);
  const Schedule* schedule = form.schedule();
  if (schedule == nullptr) {
    ProgramCache cache;
    return in_tiles(form.steps(), operands, context, [&](const Program& tile, std::span<const Tensor> parts) {
      return cache.step_by_step(std::make_shared<const Schedule>(fused::schedule_of(tile)), parts, context);
    });
  }
  boost::container::small_vector<std::optional<Tensor>, 16> values(schedule->stages.size());
  return step_by_step(*schedule, {values.data(), values.size()}, false, operands, context);
}

Tensor ProgramCache::evaluate(const Program& program, std::span<const Tensor> operands,
                              const Context& context) {
  const Compiled& form = compiled(program);
  const bool steps = context.kernels != Kernels::spec && (context.fast || !form.needs_enclosures);
  const Schedule* schedule = steps ? form.schedule() : nullptr;
  if (schedule != nullptr && !schedule->steps.empty())
    return step_by_step({program.compiled, schedule}, operands, context);
  clear();
  return kernels::evaluate(program, operands, context);
}

Tensor ProgramCache::step_by_step(std::shared_ptr<const Schedule> schedule, std::span<const Tensor> operands,
                                  const Context& context) {
  const bool keeping = !schedule->steps.empty();
  fused::StageValues values = recent_ && keeping ? fused::recall(*recent_, *schedule, operands)
                                                 : fused::StageValues(schedule->stages.size());
  clear();
  Tensor result = kernels::step_by_step(*schedule, values, keeping, operands, context);
  if (keeping) {
    recent_ = std::make_shared<const fused::RecentValues>(
        fused::RecentValues{std::move(schedule), {operands.begin(), operands.end()}, std::move(values)});
  }
  return result;
}

}  // namespace halfulp::kernels
