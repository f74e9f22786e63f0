#pragma once

#include <memory>

#include "kernels/kernels.hpp"

namespace halfulp::kernels {

namespace fused {
struct RecentValues;
struct Schedule;
}  // namespace fused

/// The rules for a composite's operands come one after another, and each repeats most of the one before, as
/// attention's three do. This keeps a program's contractions for the next. It serves one thread.
class ProgramCache {
 public:
  /// The bits of `kernels::evaluate`. The context must not change between calls.
  Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Context& context);
  /// For steps that are each rounded by themselves.
  Tensor step_by_step(std::shared_ptr<const fused::Schedule> schedule, std::span<const Tensor> operands,
                      const Context& context);
  void clear() { recent_.reset(); }

 private:
  std::shared_ptr<const fused::RecentValues> recent_;
};

}  // namespace halfulp::kernels
