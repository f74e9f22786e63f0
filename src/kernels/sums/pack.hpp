#pragma once

#include <halfulp/numerics.hpp>

#include "kernels/sums/matrix.hpp"

namespace halfulp::kernels::sums {

/// The distance between the rows of a packed block: an odd number of cache lines, so that a column spreads
/// over all the sets of the cache.
constexpr std::int64_t pitch_for(std::int64_t lines, std::size_t element_size) {
  const auto per_line = static_cast<std::int64_t>(64 / element_size);
  return (ceil_div(lines, per_line) | 1) * per_line;
}

/// The lines of a strip: the part of a contraction's right side that stays in the first-level cache.
template <class Element>
inline constexpr std::int64_t strip_lines = 3 * 64 / sizeof(Element);

/// Where sums of squares are wanted, for each line or for each depth.
struct Squares {
  double* of_lines = nullptr;
  double* of_depths = nullptr;
};

/// Sets to[k * pitch + j] = from[depth[k] + lines[j]]. The rest of each row's last cache line gets zeros or
/// copies of its elements.
///
/// Where it costs next to nothing, it also adds the sums of squares, or up to twice those, to the one of
/// `squares` that is given. It returns whether it did.
template <class To>
using Pack = bool (*)(const std::byte* from, const OffsetList& lines, const OffsetList& depth, To* to,
                      std::int64_t pitch, Squares squares);

struct Packers {
  Pack<float> (*to_floats)(DType from);
  Pack<double> (*to_doubles)(DType from);

  bool operator()(const Matrix& from, std::int64_t offset, const OffsetList& lines, const OffsetList& depth,
                  float* to, std::int64_t pitch, Squares squares = {}) const {
    return to_floats(from.tensor.dtype())(from.element(offset), lines, depth, to, pitch, squares);
  }
  bool operator()(const Matrix& from, std::int64_t offset, const OffsetList& lines, const OffsetList& depth,
                  double* to, std::int64_t pitch, Squares squares = {}) const {
    return to_doubles(from.tensor.dtype())(from.element(offset), lines, depth, to, pitch, squares);
  }
};

const Packers& packers(Kernels kernels);

}  // namespace halfulp::kernels::sums
