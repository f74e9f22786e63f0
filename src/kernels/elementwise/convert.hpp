#pragma once

#include <cstddef>
#include <cstdint>

#include <halfulp/dtype.hpp>
#include <halfulp/numerics.hpp>

#include "kernels/elementwise/spans.hpp"

// Between doubles and the elements of a floating-point dtype or bool. These touch `count` elements, no more.
namespace halfulp::kernels::elementwise {

/// Exact. A NaN stays a NaN, but only one from f64 keeps its bits.
void widen(Kernels kernels, DType dtype, const void* from, double* to, std::size_t count);

/// Rounds once, as `encode_float` does. To bool it is x != 0.
void narrow(Kernels kernels, DType dtype, const double* from, void* to, std::size_t count);

/// The rounding test, for a floating-point dtype narrower than f64. Each true value has the sign of its
/// estimate y, and is within `bound`·|y| of it. Writes the
/// elements for which that settles the rounding. The positions of the others, among them every NaN, go to
/// `misses` in order, and their number is returned.
std::size_t narrow_if_decided(Kernels kernels, DType dtype, const double* estimates, double bound, void* to,
                              std::size_t count, std::uint32_t* misses);

/// The same for a true value of either sign, within `bound`·|y| + a·|b| + c·|e| of y. `terms` are a, b, c and
/// e, and may be read on to the end of a block, as `estimates` may.
std::size_t narrow_if_within(Kernels kernels, DType dtype, const double* estimates, double bound,
                             const Source* terms, void* to, std::size_t count, std::uint32_t* misses);
/// The same for a true value that rounds as one from `lower` to `upper` does.
std::size_t narrow_if_between(Kernels kernels, DType dtype, const double* lower, Source upper, void* to,
                              std::size_t count, std::uint32_t* misses);

/// Writes the positions of the NaNs in order, and returns their number.
std::size_t find_nans(Kernels kernels, const double* values, std::size_t count, std::uint32_t* positions);

}  // namespace halfulp::kernels::elementwise
