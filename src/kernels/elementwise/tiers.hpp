#pragma once

#include <cstddef>

#include "kernels/elementwise/spans.hpp"
#include "kernels/kernels.hpp"

// Elementary functions, correctly rounded: each element goes through ever more precise tiers until one
// settles it. These take any count, and write `count` elements of `dtype`, no more.
namespace halfulp::kernels::elementwise {

/// For the functions that have no `basic_kernel`.
void round_function(primitive::Unary function, Source x, DType dtype, void* result, std::size_t count,
                    const Context& context);
void round_function(primitive::Binary function, Source a, Source b, DType dtype, void* result,
                    std::size_t count, const Context& context);

}  // namespace halfulp::kernels::elementwise
