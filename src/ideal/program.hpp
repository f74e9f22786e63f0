#pragma once

#include <span>

#include "ideal/real_tensor.hpp"
#include "tensor/program.hpp"

namespace halfulp::ideal {

/// Encloses the program's real-number result, working with `bits` bits, as the operands did.
///
/// Below `bits_for_tiny_products`, if the result is f32 or narrower, an element of a `MatMul` that is under
/// 2^-800 and is not an exact zero is enclosed by [-2^-800, 2^-800]. A result that depends on its sign alone
/// is then +0, which kernels can tell within the range of f64.
RealTensor evaluate(const Program& program, std::span<const RealTensor> operands, int bits);

/// The real-number value of the program, rounded once to its dtype. This defines a composite of f32 or
/// narrower, and is the kernels' last tier.
///
/// Each element is what `ideal` numerics certifies, or failing that what `evaluate_at_cap` gives. If even
/// that leaves it a wide interval, as for exp(1e30) * exp(-1e30), it is NaN.
Tensor correctly_rounded(const Program& program, std::span<const Tensor> operands);

}  // namespace halfulp::ideal
