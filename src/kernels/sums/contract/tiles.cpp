#include "kernels/sums/contract/tiles.hpp"

#include <algorithm>
#include <array>

#include "kernels/dispatch.hpp"
#include "kernels/sums/pack.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/contract/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

/// A tile of this many rows by three vectors fills the registers, which number 32 or 16.
constexpr int64_t tile_rows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;

template <class Element, int64_t Rows, int64_t Vectors>
HWY_NOINLINE void multiply_tile(const Element* left, const Element* right, int64_t depth, Element* sums,
                                int64_t pitch, bool first, Prefetches& prefetches) {
  const hn::ScalableTag<Element> tag;
  constexpr int64_t width = lanes_of<Element>;
  hn::Vec<decltype(tag)> tile[Rows][Vectors];
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      __builtin_prefetch(sums + i * pitch + j * width);
      tile[i][j] = hn::Set(tag, -0.0);  // the sum of no terms that keeps the sign of any zero
    }
  }
  const std::byte* const* next = prefetches.next;
  const std::byte* const* const end = next + std::min(prefetches.per_tile, prefetches.end - next);
  const Element* next_tile = left + Rows * row_step<Element>;
  for (const Element* const last = left + depth; left < last;) {
    if (next < end) {
      __builtin_prefetch(*next, 0, 2);
      __builtin_prefetch(*next++ + 64, 0, 2);
    }
    // Unrolled, GCC moves the sums from register to register.
    const Element* const stop = std::min(left + Prefetches::depth_between, last);
    do {
      if (Rows > 1) __builtin_prefetch(next_tile);
      next_tile += ceil_div(Rows * row_step<Element>, most_depth);
      hn::Vec<decltype(tag)> columns[Vectors];
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) columns[j] = hn::Load(tag, right + j * width);
      HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
        const auto row = hn::Set(tag, left[i * row_step<Element>]);
        HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) tile[i][j] =
            hn::MulAdd(row, columns[j], tile[i][j]);
      }
      right += strip_lines<Element>;
    } while (++left < stop);
  }
  prefetches.next = next;
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      Element* sum = sums + i * pitch + j * width;
      hn::Store(first ? tile[i][j] : tile[i][j] + hn::Load(tag, sum), tag, sum);
    }
  }
}

/// One or two rows that are left over are cheaper alone than in a tile.
constexpr int64_t rows_in_tiles(int64_t rows) {
  return rows % tile_rows <= 2 ? rows - rows % tile_rows : rows;
}

template <class Element, int64_t Rows>
constexpr std::array tile_of_width{multiply_tile<Element, Rows, 1>, multiply_tile<Element, Rows, 2>,
                                   multiply_tile<Element, Rows, 3>};

/// Columns that would leave most of a vector idle. Vectors run along the depth.
template <class Element>
void multiply_lines(const Panel<Element>& left, const Panel<Element>& right, Element* sums, int64_t pitch,
                    bool first) {
  const hn::ScalableTag<Element> tag;
  constexpr int64_t width = lanes_of<Element>;
  const int64_t whole = left.depth / width * width;
  for (int64_t i = 0; i < left.lines; i += 8) {
    const Element* rows = left.data + i * row_step<Element>;
    for (int64_t j = 0; j < right.lines; ++j) {
      const Element* column = right.data + j * row_step<Element>;
      hn::Vec<decltype(tag)> totals[8];
      HALFULP_UNROLLED for (int64_t row = 0; row < 8; ++row) totals[row] = hn::Set(tag, -0.0);
      for (int64_t k = 0; k < whole; k += width) {
        HALFULP_UNROLLED for (int64_t row = 0; row < 8; ++row) totals[row] = hn::MulAdd(
            hn::Load(tag, rows + row * row_step<Element> + k), hn::Load(tag, column + k), totals[row]);
      }
      HALFULP_UNROLLED for (int64_t row = 0; row < 8; ++row) {
        Element total = total_of(totals[row]);
        for (int64_t k = whole; k < left.depth; ++k) total += rows[row * row_step<Element> + k] * column[k];
        Element& sum = sums[(i + row) * pitch + j];
        sum = first ? total : total + sum;
      }
    }
  }
}

template <class Element>
void multiply(const Panel<Element>& left, const Panel<Element>& right, Element* sums, int64_t pitch,
              bool first, Prefetches& prefetches) {
  if (right.line_step != 1) return multiply_lines(left, right, sums, pitch, first);
  constexpr int64_t width = lanes_of<Element>;
  int64_t j = 0;
  for (int64_t rest = ceil_div(right.lines, width); rest > 0;) {
    const int64_t vectors = rest == 4 ? 2 : std::min<int64_t>(rest, 3);
    for (int64_t i = 0; i < left.lines;) {
      const bool whole = i < rows_in_tiles(left.lines);
      const auto tile = (whole ? tile_of_width<Element, tile_rows> : tile_of_width<Element, 1>)[vectors - 1];
      tile(left.data + i * row_step<Element>, right.data + j, left.depth, sums + i * pitch + j, pitch, first,
           prefetches);
      i += whole ? tile_rows : 1;
    }
    j += vectors * width;
    rest -= vectors;
  }
}

template <class Element>
bool finish_row(const Element* sums, const Element* addend, int64_t count, Element* out) {
  const hn::ScalableTag<Element> tag;
  auto nans = hn::FirstN(tag, 0);
  int64_t j = 0;
  for (; j + lanes_of<Element> <= count; j += lanes_of<Element>) {
    const auto sum = hn::Load(tag, sums + j);
    nans = hn::Or(nans, hn::IsNaN(sum));
    hn::StoreU(addend == nullptr ? sum : sum + hn::Load(tag, addend + j), tag, out + j);
  }
  bool has_nan = !hn::AllFalse(tag, nans);
  for (; j < count; ++j) {
    has_nan = has_nan || __builtin_isnan(sums[j]);
    out[j] = addend == nullptr ? sums[j] : sums[j] + addend[j];
  }
  return has_nan;
}

/// Let n = `compensated_depth`, u = 2^-53 and s = 4n * max|a| * max|b|. The running sum h starts at s, so it
/// stays within a factor 1.3 of s, and the difference d between two of its values is exact (Sterbenz). Then
/// a*b + d is exactly what the step lost, at most 1.3us. Rounding those, and summing them in l, errs by less
/// than n^2 u^2 s. `exact.cpp` adds up this bound over the chunks of the depth.
template <int64_t Rows>
HWY_NOINLINE void compensate_tile(const double* left, int64_t left_pitch, const double* right, int64_t pitch,
                                  int64_t depth, const double* left_sizes, Reals right_sizes, double* high,
                                  double* low, bool first) {
  Reals start[Rows], h[Rows], l[Rows];
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    h[i] = start[i] =
        hn::Max(all(left_sizes[i]) * right_sizes, all(least_product)) * all(4 * compensated_depth);
    l[i] = hn::Zero(reals);
  }
  for (int64_t k = 0; k < depth; ++k, left += left_pitch, right += pitch) {
    if (Rows > 1) __builtin_prefetch(left + Rows);
    const Reals b = load(right);
    HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
      const Reals a = all(left[i]);
      const Reals next = fused(a, b, h[i]);
      l[i] = l[i] + fused(a, b, h[i] - next);
      h[i] = next;
    }
  }
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    Reals sum = h[i] - start[i];
    if (!first) l[i] = load(low + i * pitch) + (l[i] + add_exactly(sum, load(high + i * pitch)));
    store(sum, high + i * pitch);
    store(l[i], low + i * pitch);
  }
}

void multiply_compensated(const Panel<double>& left, const Panel<double>& right, const double* left_sizes,
                          const double* right_sizes, const Undecided* wanted, double* high, double* low,
                          bool first) {
  for (int64_t j = 0; j < right.lines; j += lanes) {
    for (int64_t i = 0; i < left.lines;) {
      const int64_t rows = i < rows_in_tiles(left.lines) ? tile_rows : 1;
      uint64_t needed = 0;
      for (int64_t row = i; row < std::min(i + rows, left.lines); ++row)
        needed |= wanted[row].bits_at(j, lanes);
      if (needed != 0) {
        const auto tile = rows == 1 ? compensate_tile<1> : compensate_tile<tile_rows>;
        tile(left.data + i, left.pitch, right.data + j, right.pitch, left.depth, left_sizes + i,
             load(right_sizes + j), high + i * right.pitch + j, low + i * right.pitch + j, first);
      }
      i += rows;
    }
  }
}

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

/// Products of narrow factors cannot overflow a double, so an infinite or NaN sum is the answer. Padding
/// makes two exceptions: its zeros can change the sign of a zero, and turn an infinite factor into NaN.
HWY_NOINLINE uint64_t round_with_care(const SumRow& sums, Reals y, Reals error, std::byte* out, int64_t j) {
  error = hn::IfThenElseZero(is_finite(y), error);
  // Subtracting zero keeps the sign of a zero, and adding it would not.
  uint64_t open = RoundingTest(sums.dtype).between(y - error, hn::Neg(hn::Neg(y) - error), out, j);
  if (sums.has_padding) {
    open |= lane_bits(reals, sums.row_size < __builtin_inf() ? is_zero(y) : hn::Or(is_zero(y), hn::IsNaN(y)));
  }
  return open & ((uint64_t{1} << std::min(lanes, sums.columns - j)) - 1);
}

/// The commonest case of the rounding test in a format of 16 bits: whether in every lane both ends give one
/// normal number, and neither is a tie.
class HalfWidthTest {
 public:
  explicit HalfWidthTest(const NumberFormat& format)
      : dropped_(53 - format.precision),
        least_(all(format.smallest_normal())),
        largest_(all(format.largest)),
        offset_(hn::Set(words, (uint64_t{1} << (dropped_ - 1)) -
                                   (static_cast<uint64_t>(format.min_exponent + 1022) << 52))) {}

  HWY_INLINE bool operator()(Reals y, Reals error, std::byte* out, int64_t j) const {
    const Reals lower = hn::Abs(y) - error;
    const Reals upper = hn::Abs(y) + error;
    // With half a place added and the exponent's bias changed, the leading bits are the format's. A tie goes
    // down at the lower end and up at the upper.
    const Words low = hn::ShiftRightSame(bits_of(lower) + offset_ - hn::Set(words, 1), dropped_);
    const Words high = hn::ShiftRightSame(bits_of(upper) + offset_, dropped_);
    const Words code = hn::Or(low, hn::ShiftRight<48>(bits_of(hn::And(y, all(-0.0)))));
    const hn::Rebind<std::uint16_t, hn::ScalableTag<uint64_t>> codes;
    hn::StoreU(hn::TruncateTo(codes, code), codes, reinterpret_cast<std::uint16_t*>(out) + j);
    return hn::AllTrue(
        reals, hn::And(hn::RebindMask(reals, low == high), hn::And(lower >= least_, upper <= largest_)));
  }

 private:
  int dropped_;
  Reals least_, largest_;
  Words offset_;
};

struct FloatTest {
  HWY_INLINE bool operator()(Reals y, Reals error, std::byte* out, int64_t j) const {
    return round_ordinary_floats(y - error, y + error, reinterpret_cast<float*>(out) + j);
  }
};

struct NoTest {
  HWY_INLINE bool operator()(Reals /*y*/, Reals /*error*/, std::byte* /*out*/, int64_t /*j*/) const {
    return false;
  }
};

template <class QuickTest>
HWY_INLINE int64_t round_bounded_by(const QuickTest& settles, const SumRow& sums, std::byte* out,
                                    Undecided& undecided) {
  const Reals scale = all(sums.row_size * sums.error_scale);
  const double* high = sums.high;
  const double* addend = sums.addend;
  const double* sizes = sums.column_sizes;
  const std::byte* upcoming = sums.upcoming;
  int64_t count = 0;
  for (int64_t j = 0, end = sums.columns; j < end; j += lanes) {
    __builtin_prefetch(upcoming + j * sizeof(float), 1);
    const Reals y = addend == nullptr ? load(high + j) : load(high + j) + load(addend + j);
    // 2^-51 |y| covers the rounding of the addend's addition and of y +- error.
    const Reals error = hn::MulAdd(scale, load(sizes + j), hn::Abs(y) * all(0x1p-51));
    if (HWY_LIKELY(settles(y, error, out, j))) continue;
    const uint64_t open = round_with_care(sums, y, error, out, j);
    undecided.insert(j, open);
    count += static_cast<int64_t>(hwy::PopCount(open));
  }
  return count;
}

int64_t round_bounded(const SumRow& sums, std::byte* out, Undecided& undecided) {
  if (sums.dtype == f32) return round_bounded_by(FloatTest(), sums, out, undecided);
  if (size_of(sums.dtype) == 2)
    return round_bounded_by(HalfWidthTest(format_of(sums.dtype)), sums, out, undecided);
  return round_bounded_by(NoTest(), sums, out, undecided);
}

/// For sums that came out zero: clears the error where every term is zero, and sets the sign that an exact
/// zero has.
HWY_INLINE void settle_zeros(const SumRow& sums, int64_t j, Reals& high, Reals& error) {
  const Flags zero = is_zero(high);
  if (sums.words > 4 && hn::AllFalse(reals, zero)) return;  // a few words cost less than a wrong guess
  Words nonzero = hn::Zero(words);
  Words positive = nonzero;
  Words any = nonzero;
  for (int64_t word = 0; word < sums.words; ++word) {
    const int64_t i = word * sums.left->pitch + sums.row;
    const int64_t at = word * sums.right->pitch + j;
    const Words present = hn::LoadU(words, sums.right->present + at);
    const Words negative =
        hn::Xor(hn::Set(words, sums.left->negative[i]), hn::LoadU(words, sums.right->negative + at));
    nonzero =
        hn::OrAnd(nonzero, hn::Set(words, sums.left->nonzero[i]), hn::LoadU(words, sums.right->nonzero + at));
    positive = hn::Or(positive, hn::AndNot(negative, present));
    any = hn::Or(any, present);
  }
  const Flags negative =
      sums.addend == nullptr ? hn::AndNot(is_zero(any), is_zero(positive)) : is_zero(positive);
  high = hn::IfThenElse(zero, hn::IfThenElseZero(negative, all(-0.0)), high);
  error = hn::IfThenZeroElse(hn::And(zero, is_zero(nonzero)), error);
}

int64_t round_sparse(const SumRow& given, std::byte* out, Undecided& undecided) {
  // Copies, which the stores cannot be feared to change.
  const LineBits left = *given.left;
  const LineBits right = *given.right;
  SumRow sums = given;
  sums.left = &left;
  sums.right = &right;
  const RoundingTest rounder(sums.dtype);
  const Reals scale = all(sums.row_size * sums.error_scale);
  int64_t zeros = 0;
  for (int64_t j = 0; j < sums.columns; j += lanes) {
    __builtin_prefetch(sums.upcoming + j * sizeof(float), 1);
    Reals y = load(sums.high + j);
    Reals error = scale * load(sums.column_sizes + j);
    settle_zeros(sums, j, y, error);
    const uint64_t inside = (uint64_t{1} << std::min(lanes, sums.columns - j)) - 1;
    zeros += static_cast<int64_t>(hwy::PopCount(lane_bits(reals, is_zero(error)) & inside));
    if (sums.addend != nullptr) y = y + load(sums.addend + j);
    error = hn::IfThenElseZero(hn::And(is_finite(y), error > hn::Zero(reals)),
                               hn::MulAdd(hn::Abs(y), all(0x1p-51), error));
    const uint64_t open = rounder.between(y - error, hn::Neg(hn::Neg(y) - error), out, j) & inside;
    if (HWY_UNLIKELY(open != 0)) undecided.insert(j, open);
  }
  return zeros;
}

/// The commonest case of `RoundingTest::near` for compensated sums, with its reach: both ends are one finite
/// double that is not zero. Returns the vectors that are not so.
template <bool ProvenSums>
Undecided round_ordinary_doubles(const SumRow& sums, const Undecided& wanted, double* out) {
  const Reals row_size = all(sums.row_size);
  const Reals error_scale = all(2 * sums.error_scale);
  const Reals exact_scale = all(sums.exact_scale);
  const Reals row_lowest_bit = all(ProvenSums ? sums.left->lowest_bit[sums.row] : 0);
  const double* lowest_bits = ProvenSums ? sums.right->lowest_bit : nullptr;
  const double *highs = sums.high, *lows = sums.low, *sizes = sums.column_sizes;
  Undecided others;
  for (int64_t j = 0, end = sums.columns; j < end; j += lanes) {
    if (wanted.bits_at(j, lanes) == 0) continue;
    const Reals high = load(highs + j);
    const Reals low = load(lows + j);
    const Reals size = hn::Max(row_size * load(sizes + j), all(least_product));
    Reals reach = size * error_scale + hn::Abs(low) * all(0x1p-51);
    if (ProvenSums)
      reach = hn::IfThenZeroElse(size * exact_scale < row_lowest_bit * load(lowest_bits + j), reach);
    const Reals lower = high + (low - reach);
    store(lower, out + j);
    const Flags ordinary = hn::AndNot(is_zero(lower), is_finite(lower));
    if (!hn::AllTrue(reals, hn::And(ordinary, lower == high + (low + reach)))) others.insert(j, 1);
  }
  return others;
}

Undecided round_with_bits(const SumRow& sums, const Undecided& asked, std::byte* out) {
  const RoundingTest rounder(sums.dtype);
  const auto round_ordinary =
      sums.left != nullptr ? round_ordinary_doubles<true> : round_ordinary_doubles<false>;
  const Undecided wanted = sums.dtype == f64 && sums.low != nullptr && sums.addend == nullptr
                               ? round_ordinary(sums, asked, reinterpret_cast<double*>(out))
                               : asked;
  Undecided undecided;
  if (wanted.empty()) return undecided;
  for (int64_t j = 0; j < sums.columns; j += lanes) {
    if (wanted.bits_at(j, lanes) == 0) continue;
    Reals high = load(sums.high + j);
    Reals low = sums.low == nullptr ? hn::Zero(reals) : add_exactly(high, load(sums.low + j));
    const Reals size = hn::Max(all(sums.row_size) * load(sums.column_sizes + j), all(least_product));
    Reals error = size * all(sums.error_scale);
    if (sums.left != nullptr) {
      const Reals lowest_bit = all(sums.left->lowest_bit[sums.row]) * load(sums.right->lowest_bit + j);
      error = hn::IfThenZeroElse(size * all(sums.exact_scale) < lowest_bit, error);
      settle_zeros(sums, j, high, error);
    }
    if (sums.low == nullptr && sums.addend == nullptr) {
      // As in `round_bounded`, but an exact sum needs no margin.
      error = hn::IfThenZeroElse(is_zero(error), hn::MulAdd(hn::Abs(high), all(0x1p-51), error));
      undecided.insert(j, lane_bits(reals, hn::Not(is_finite(high))) |
                              rounder.between(high - error, hn::Neg(hn::Neg(high) - error), out, j));
      continue;
    }
    Flags infinities = hn::FirstN(reals, 0);
    if (sums.addend != nullptr) {
      const Reals addend = load(sums.addend + j);
      infinities = hn::AndNot(is_finite(addend), is_finite(high));
      error = error + hn::Abs(add_exactly(low, add_exactly(high, addend)));
    }
    undecided.insert(j, rounder.near(high, low, error, infinities, out, j));
  }
  undecided.trim(sums.columns);
  return undecided;
}

}  // namespace

const TileLoops& tile_table() {
  static constexpr TileLoops table{tile_rows * 3 * sizeof(Reals),
                                   multiply<float>,
                                   multiply<double>,
                                   finish_row<float>,
                                   finish_row<double>,
                                   multiply_compensated,
                                   add_squares,
                                   take_roots,
                                   measure<false>,
                                   scan_bits,
                                   round_bounded,
                                   round_sparse,
                                   round_with_bits};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const TileLoops& tiles(Kernels kernels) { return HALFULP_DISPATCH(kernels, tile_table)(); }

}  // namespace halfulp::kernels::sums
#endif
