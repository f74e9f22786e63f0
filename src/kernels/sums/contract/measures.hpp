#pragma once

#include <cstdint>

#include "kernels/sums/contract/tiles.hpp"

// The vector loops that measure the lines of a panel, for the error bounds of a contraction.
namespace halfulp::kernels::sums {

/// What a scan of the elements' bits learns of each line, to prove a sum exact or to sign a zero. The masks
/// have a bit for each depth: word w of line j is at [w * pitch + j].
struct LineBits {
  double* lowest_bit;  ///< at most the lowest set bit of any element; infinity if all are zero
  std::uint64_t *negative, *nonzero, *present;
  std::int64_t pitch;
};

struct MeasureLoops {
  void (*add_squares)(const Panel<double>& panel, double* totals);
  void (*take_roots)(double* values, std::int64_t count);
  void (*find_largest)(const Panel<double>& panel, double* magnitudes);
  /// Fills the masks from `word` on. `presence` is laid out as the panel, or is null.
  void (*scan_bits)(const Panel<double>& panel, const double* presence, const LineBits& scan_bits,
                    std::int64_t word);
};

const MeasureLoops& measure_loops(Kernels kernels);

}  // namespace halfulp::kernels::sums
