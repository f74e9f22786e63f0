#include "kernels/sums/contract/measures.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"
#include "kernels/sums/pack.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/contract/measures.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

/// The sum of the squares, or the largest magnitude, of each line in a few vectors.
template <bool Squares, int64_t Vectors>
HWY_INLINE void measure_strip(const Panel<double>& panel, int64_t j, double* out) {
  Reals size[Vectors];
  HALFULP_UNROLLED for (int64_t v = 0; v < Vectors; ++v) size[v] = hn::Zero(reals);
  const double* row = panel.data + j;
  for (int64_t k = 0; k < panel.depth; ++k, row += panel.pitch) {
    HALFULP_UNROLLED for (int64_t v = 0; v < Vectors; ++v) {
      const Reals x = load(row + v * lanes);
      size[v] = Squares ? hn::MulAdd(x, x, size[v]) : hn::Max(size[v], hn::Abs(x));
    }
  }
  HALFULP_UNROLLED for (int64_t v = 0; v < Vectors; ++v) {
    store(Squares ? size[v] + load(out + j + v * lanes) : size[v], out + j + v * lanes);
  }
}

template <bool Squares>
void measure(const Panel<double>& panel, double* out) {
  const int64_t end = round_up(panel.lines, 8);
  int64_t j = 0;
  for (; j + 8 * lanes <= end; j += 8 * lanes) measure_strip<Squares, 8>(panel, j, out);
  for (; j + 3 * lanes <= end; j += 3 * lanes) measure_strip<Squares, 3>(panel, j, out);
  for (; j < end; j += lanes) measure_strip<Squares, 1>(panel, j, out);
}

void add_squares(const Panel<double>& panel, double* totals) {
  if (panel.line_step == 1) return measure<true>(panel, totals);
  for (int64_t j = 0; j < panel.lines; j += 4) {
    const double* line = panel.data + j * panel.line_step;
    Reals total[4];
    HALFULP_UNROLLED for (int64_t i = 0; i < 4; ++i) total[i] = hn::Zero(reals);
    for (int64_t k = 0; k < panel.depth; k += lanes) {
      HALFULP_UNROLLED for (int64_t i = 0; i < 4; ++i) {
        const Reals x = load(line + i * panel.line_step + k);
        total[i] = hn::MulAdd(x, x, total[i]);
      }
    }
    HALFULP_UNROLLED for (int64_t i = 0; i < 4; ++i) totals[j + i] += total_of(total[i]);
  }
}

void take_roots(double* values, int64_t count) {
  for (int64_t j = 0; j < count; j += lanes) store(hn::Sqrt(load(values + j)), values + j);
}

HWY_INLINE Words shifted_in(Words mask, Flags bit) {
  return hn::Or(hn::ShiftRight<1>(mask), bits_of(hn::IfThenElseZero(bit, all(-0.0))));
}

void scan_bits(const Panel<double>& panel, const double* presence, const LineBits& scan_bits, int64_t word) {
  for (int64_t begin = 0; begin < panel.depth; begin += 64, ++word) {
    const int64_t end = std::min(begin + 64, panel.depth);
    for (int64_t j = 0; j < panel.lines; j += lanes) {
      Reals lowest_bit = load(scan_bits.lowest_bit + j);
      Words negative = hn::Zero(words);
      Words nonzero = negative;
      for (int64_t k = begin; k < end; ++k) {
        const Reals x = load(panel.data + k * panel.pitch + j);
        const Flags counts = hn::Not(is_zero(x));
        negative = hn::Or(hn::ShiftRight<1>(negative), bits_of(hn::And(x, all(-0.0))));
        nonzero = shifted_in(nonzero, counts);
        // Clearing the lowest set bit takes off its value; from a power of two, half of it or more.
        const Words bits = bits_of(hn::Abs(x));
        const Reals lowest = from_bits(bits) - from_bits(hn::And(bits, bits - hn::Set(words, 1)));
        lowest_bit = hn::IfThenElse(counts, hn::Min(lowest_bit, lowest), lowest_bit);
      }
      Words present = hn::Set(words, ~uint64_t{0} << (64 - (end - begin)));
      if (presence != nullptr) {
        present = hn::Zero(words);
        for (int64_t k = begin; k < end; ++k) {
          present = shifted_in(present, hn::Not(is_zero(load(presence + k * panel.pitch + j))));
        }
      }
      store(lowest_bit, scan_bits.lowest_bit + j);
      hn::StoreU(negative, words, scan_bits.negative + word * scan_bits.pitch + j);
      hn::StoreU(nonzero, words, scan_bits.nonzero + word * scan_bits.pitch + j);
      hn::StoreU(present, words, scan_bits.present + word * scan_bits.pitch + j);
    }
  }
}

}  // namespace

const MeasureLoops& measure_table() {
  static constexpr MeasureLoops table{add_squares, take_roots, measure<false>, scan_bits};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const MeasureLoops& measure_loops(Kernels kernels) { return HALFULP_DISPATCH(kernels, measure_table)(); }

}  // namespace halfulp::kernels::sums
#endif
