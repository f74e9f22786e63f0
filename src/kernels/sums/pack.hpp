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
template <class From, class To>
using Pack = void (*)(const From* from, const Places& lines, const Places& depth, To* to, std::int64_t pitch);

struct Packers {
  Pack<float, float> floats;
  Pack<float, double> widening;
  Pack<double, double> doubles;

  void operator()(const Matrix& from, std::int64_t offset, const Places& lines, const Places& depth,
                  float* to, std::int64_t pitch) const {
    floats(reinterpret_cast<const float*>(from.element(offset)), lines, depth, to, pitch);
  }
  void operator()(const Matrix& from, std::int64_t offset, const Places& lines, const Places& depth,
                  double* to, std::int64_t pitch) const {
    const std::byte* start = from.element(offset);
    if (from.is_wide()) return doubles(reinterpret_cast<const double*>(start), lines, depth, to, pitch);
    widening(reinterpret_cast<const float*>(start), lines, depth, to, pitch);
  }
};

const Packers& packers(Kernels kernels);

}  // namespace halfulp::kernels::sums
