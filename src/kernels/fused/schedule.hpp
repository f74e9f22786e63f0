#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "kernels/fused/region.hpp"
#include "tensor/program.hpp"

namespace halfulp::kernels::fused {

/// A program as stages that each make one tensor. The last is the result.
struct Schedule {
  struct Single {
    Primitive primitive;
    TensorType type;
  };
  struct Stage {
    std::variant<Program::Operand, Tensor, Single, Region> work;
    std::vector<std::uint32_t> inputs;  ///< earlier stages
    std::uint32_t step = 0;
    bool worth_keeping = false;  ///< for the next program: a contraction, or an operand of one
  };
  std::vector<Stage> stages;
  std::vector<Program::Step> steps;  ///< empty unless a stage is worth keeping
};

/// Fuses as much of the program as its structure allows.
Schedule schedule_of(const Program& program);
/// The same, for the real-number values of the steps. A region that rounds anything has a first tier.
Schedule enclosing_schedule_of(const std::vector<Program::Step>& steps, std::span<const InputFacts> operands);

/// Computes what the result needs beyond the `values` that are there. Frees each after its last use, unless
/// `keeping` and it is worth keeping.
template <class Array, class Compute>
Array stage_by_stage(const Schedule& schedule, std::span<std::optional<Array>> values, bool keeping,
                     const Compute& compute) {
  boost::container::small_vector<std::uint32_t, 16> uses(values.size());
  uses.back() = 1;
  for (std::size_t id = values.size(); id-- > 0;) {
    if (uses[id] == 0 || values[id]) continue;
    for (const std::uint32_t input : schedule.stages[id].inputs) ++uses[input];
  }
  for (std::size_t id = 0; id < values.size(); ++id) {
    if (uses[id] == 0 || values[id]) continue;
    boost::container::small_vector<Array, 6> held;
    for (const std::uint32_t input : schedule.stages[id].inputs) {
      held.push_back(*values[input]);
      if (--uses[input] == 0 && !(keeping && schedule.stages[input].worth_keeping)) values[input].reset();
    }
    values[id] = compute(schedule.stages[id], std::span<const Array>(held.data(), held.size()));
  }
  return *std::exchange(values.back(), std::nullopt);
}

}  // namespace halfulp::kernels::fused
