#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include <halfulp/primitive.hpp>

namespace halfulp {

/// A composite flattened to primitives, with its widening and its final rounding as `carrying` casts. Common
/// subexpressions are shared, nothing is dead, and the last step is the result.
struct Program {
  struct Operand {
    std::size_t position;
  };
  struct Step {
    std::variant<Operand, Tensor, Primitive> source;
    std::vector<std::uint32_t> operands;  ///< earlier steps
    TensorType type;
  };
  std::vector<Step> steps;

  /// What the kernels made of the steps, on first use.
  mutable std::once_flag compile_once;
  mutable std::shared_ptr<const void> compiled;
};

}  // namespace halfulp
