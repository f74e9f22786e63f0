#pragma once

#include <span>

#include "tensor/program.hpp"

namespace halfulp::ideal {

/// The real-number value of the program, rounded once to its dtype. This defines a composite of f32 or
/// narrower, and is the kernels' last tier.
Tensor correctly_rounded(const Program& program, std::span<const Tensor> operands);

}  // namespace halfulp::ideal
