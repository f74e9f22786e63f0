#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/fused/region.hpp"
#include "tensor/program.hpp"

namespace halfulp::kernels::fused {

/// A program as stages that each make one tensor. The last is the result.
struct Schedule {
  struct Single {
    Primitive primitive;
    TensorType type;
    /// For a contraction whose result is only moved and then rounded to this. See `sums::KernelCall`.
    std::optional<DType> narrowed_to;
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

}  // namespace halfulp::kernels::fused
