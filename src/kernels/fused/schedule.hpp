#pragma once

#include <cstdint>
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
  };
  struct Stage {
    std::variant<Program::Operand, Tensor, Single, Region> work;
    std::vector<std::uint32_t> inputs;   ///< earlier stages
    std::vector<std::uint32_t> release;  ///< those that no later stage reads
  };
  std::vector<Stage> stages;
};

/// Fuses as much of the program as its structure allows.
Schedule schedule_of(const Program& program);

}  // namespace halfulp::kernels::fused
