#pragma once

#include "kernels/kernels.hpp"

// A matrix product in f64 that is then narrowed is rounded twice, which shows where the first rounding lands
// on a tie of the second. Quantised operands have so few bits that this is common.
namespace halfulp::kernels {

/// Whether the result is the program's only matrix product, reshaped and narrowed.
bool ends_in_product(const Program& program);

/// `evaluate`, with that product rounded straight to the dtype of the result.
Tensor evaluate_rounding_once(const Program& program, std::span<const Tensor> operands,
                              const Context& context);

}  // namespace halfulp::kernels
