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

/// Sets to[k * pitch + j] = from[depth[k] + lines[j]]. The rest of each row's last cache line gets zeros or
/// copies of its elements.
///
/// Where it costs next to nothing, it also adds each line's sum of squares, or up to twice that, to `squares`
/// if given. It returns whether it did.
template <class From, class To>
using Pack = bool (*)(const From* from, const OffsetList& lines, const OffsetList& depth, To* to,
                      std::int64_t pitch, To* squares);

struct Packers {
  Pack<float, float> floats;
  Pack<float, double> widening;
  Pack<double, double> doubles;

  bool operator()(const Matrix& from, std::int64_t offset, const OffsetList& lines, const OffsetList& depth,
                  float* to, std::int64_t pitch, float* squares = nullptr) const {
    return floats(reinterpret_cast<const float*>(from.element(offset)), lines, depth, to, pitch, squares);
  }
  bool operator()(const Matrix& from, std::int64_t offset, const OffsetList& lines, const OffsetList& depth,
                  double* to, std::int64_t pitch, double* squares = nullptr) const {
    const std::byte* start = from.element(offset);
    return from.is_wide() ? doubles(reinterpret_cast<const double*>(start), lines, depth, to, pitch, squares)
                          : widening(reinterpret_cast<const float*>(start), lines, depth, to, pitch, squares);
  }
};

const Packers& packers(Kernels kernels);

}  // namespace halfulp::kernels::sums
