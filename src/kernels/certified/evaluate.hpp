#pragma once

#include <span>
#include <vector>

#include "kernels/certified/balls.hpp"
#include "kernels/certified/misses.hpp"
#include "kernels/fused/schedule.hpp"

namespace halfulp::kernels::certified {

/// A program as the first tier computes it.
class Plan {
 public:
  /// `inexact` says which operands have radii.
  Plan(const Program& program, const std::vector<bool>& inexact);

  /// If the last step is a fused rounding, what it leaves undecided is in `misses`, and has no radius.
  Balls enclose(std::span<const Balls> operands, Misses& misses, const Context& context) const;

 private:
  /// Those that are computed, such as 1/√2, and are not exact. They are operands after the program's own.
  std::vector<Balls> constants_;
  std::size_t first_constant_ = 0;
  fused::Schedule schedule_;
};

/// The real-number value of a program that `is_correctly_rounded`, rounded once. Without a plan it runs in
/// tiles.
Tensor evaluate(const Program& program, const Plan* plan, std::span<const Tensor> operands,
                const Context& context);

}  // namespace halfulp::kernels::certified
