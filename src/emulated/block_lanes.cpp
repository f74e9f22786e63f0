// The vector twin of blocks.cpp, with a column in each lane. An exponent is held as its power of two.
// Infinities and NaN need no branch: they have the power 0, and pass through every cut.
#include "emulated/blocks.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "emulated/block_lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halfulp::emulated::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

constexpr hn::CappedTag<double, Panel::width> reals;
constexpr hn::RebindToUnsigned<decltype(reals)> words;
using V = hn::Vec<decltype(reals)>;

HWY_INLINE V all(double x) { return hn::Set(reals, x); }
HWY_INLINE V two_to_the(int exponent) { return all(NumberFormat::two_to_the(exponent)); }

/// The power of two at or below |x|: 0 for 0, and a large one that still has an inverse if x is not finite.
HWY_INLINE V power_of(V x) { return hn::Min(hn::And(x, all(HUGE_VAL)), all(0x1p600)); }
HWY_INLINE V inverse(V power) {
  return hn::BitCast(reals, hn::Set(words, std::uint64_t{2046} << 52) - hn::BitCast(words, power));
}

// x as a multiple of the power of two `step`.
HWY_INLINE V cut_to_zero(V x, V step) { return hn::Trunc(x * inverse(step)) * step; }
HWY_INLINE V cut_down(V x, V step) { return hn::Floor(x * inverse(step)) * step; }
HWY_INLINE V cut_to_nearest(V x, V step) {
  const V shifter = step * all(0x1p52);
  return hn::CopySignToAbs((hn::Abs(x) + shifter) - shifter, x);
}

/// The rule's numbers, in every lane.
struct Constants {
  explicit Constants(const BlockRule& rule)
      : floor(two_to_the(rule.floor)),
        least(two_to_the(rule.accumulator.min_exponent)),
        kept(two_to_the(-rule.row.fraction_bits)),
        last_place(two_to_the(1 - rule.precision)),
        up(two_to_the(1023 - rule.accumulator.max_exponent)),
        down(inverse(up)) {}

  /// Makes a double overflow where the accumulator does.
  HWY_INLINE V overflowed(V x) const { return x * up * down; }
  HWY_INLINE V power_in_accumulator(V x) const { return hn::Max(power_of(x), least); }
  HWY_INLINE V truncated(V x) const {
    return overflowed(cut_to_zero(x, power_in_accumulator(x) * last_place));
  }
  HWY_INLINE V rounded(V x) const {
    return overflowed(cut_to_nearest(x, power_in_accumulator(x) * last_place));
  }
  HWY_INLINE V flushed(V x) const {
    const V near = cut_to_nearest(x, power_of(x) * last_place);
    return hn::IfThenElse(hn::Abs(near) < least, hn::And(x, all(-0.0)), overflowed(near));
  }

  V floor, least, kept, last_place, up, down;
};

/// One block of a few rows by a vector of columns. The rows are independent, which hides the latencies.
template <int height>
struct Block {
  HWY_INLINE V at(const double* a, const double* b, int r, int t) const {
    const int64_t start = (term + t) * Panel::width;
    return all(a[start + row + r]) * hn::LoadU(reals, b + start + column);
  }
  HWY_INLINE V product(int r, int t) const { return at(rows.values, columns.values, r, t); }
  HWY_INLINE V power(int r, int t) const { return at(rows.powers, columns.powers, r, t); }

  /// Raises `tops` to the largest power among every `stride`-th product, and gives those products' aligned
  /// sums.
  template <bool overflows>
  HWY_INLINE void align(int first, int stride, V* tops, V* sums) const {
    for (int t = first; t < rule.row.block; t += stride) {
      HWY_UNROLL(4)
      for (int r = 0; r < height; ++r) tops[r] = hn::Max(tops[r], power(r, t));
    }
    V scales[height];
    HWY_UNROLL(4)
    for (int r = 0; r < height; ++r) scales[r] = inverse(tops[r] * constants.kept), sums[r] = all(0);
    for (int t = first; t < rule.row.block; t += stride) {
      HWY_UNROLL(4)
      for (int r = 0; r < height; ++r) {
        const V term_value = overflows ? constants.overflowed(product(r, t)) : product(r, t);
        sums[r] = sums[r] + hn::Trunc(term_value * scales[r]);
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < height; ++r) sums[r] = sums[r] * (tops[r] * constants.kept);
  }

  HWY_INLINE void aligned(V* totals) const {
    V tops[height], sums[height];
    HWY_UNROLL(4)
    for (int r = 0; r < height; ++r)
      tops[r] =
          hn::IfThenElse(totals[r] == all(0), constants.floor, constants.power_in_accumulator(totals[r]));
    align<false>(0, 1, tops, sums);
    HWY_UNROLL(4)
    for (int r = 0; r < height; ++r) {
      const V sum = sums[r] + cut_to_zero(totals[r], tops[r] * constants.kept);
      totals[r] = (rule.in_f16 ? constants.rounded(sum) : constants.truncated(sum)) + all(0);
    }
  }

  HWY_INLINE void aligned_products(V* totals) const {
    const int groups = rule.row.groups;
    V tops[2][height], sums[2][height];
    for (int r = 0; r < height; ++r) tops[0][r] = tops[1][r] = constants.floor, sums[1][r] = all(0);
    align<true>(0, groups, tops[0], sums[0]);
    if (groups > 1) align<true>(1, groups, tops[1], sums[1]);
    HWY_UNROLL(4)
    for (int r = 0; r < height; ++r) {
      const V own = constants.power_in_accumulator(totals[r]);
      const V of_products = hn::Max(tops[0][r], tops[1][r]), top = hn::Max(of_products, own);
      V products = sums[0][r], total = totals[r];
      if (groups > 1) {
        const V step = of_products * constants.kept;
        products = cut_down(products, step) + cut_down(sums[1][r], step);
        total = hn::IfThenZeroElse(own + own < top * constants.kept, total);
      }
      const V sum =
          cut_down(products, top * two_to_the(-joined_fraction_bits)) + cut_down(total, top * constants.kept);
      totals[r] = constants.rounded(
          cut_down(sum, constants.power_in_accumulator(sum) * two_to_the(-unrounded_fraction_bits)));
    }
  }

  /// Knuth's two-sum gives each addition's error. The true sum is within their sizes' sum of the computed
  /// one. The margin doubles that, and adds two ulps so that it is not itself rounded away.
  HWY_INLINE void exact(V* totals) const {
    for (int r = 0; r < height; ++r) {
      V sum = totals[r] + all(0), errors = all(0);
      for (int t = 0; t < rule.row.block; ++t) {
        const V value = product(r, t), next = sum + value, share = next - sum;
        errors = errors + hn::Abs((sum - (next - share)) + (value - share));
        sum = next;
      }
      const auto inexact = errors > all(0);
      const V margin = hn::IfThenElseZero(inexact, errors + errors + hn::Abs(sum) * all(0x1p-51));
      const V low = constants.rounded(sum - margin), high = constants.rounded(sum + margin);
      const auto agree = hn::RebindMask(reals, hn::BitCast(words, low) == hn::BitCast(words, high));
      totals[r] =
          HWY_LIKELY(hn::AllFalse(reals, hn::AndNot(agree, inexact))) ? low : by_definition(r, totals[r]);
    }
  }

  HWY_NOINLINE V by_definition(int r, V totals) const {
    double each[Panel::width];
    hn::StoreU(totals, reals, each);
    for (int lane = 0; lane < static_cast<int>(hn::Lanes(reals)); ++lane)
      each[lane] = add_block(rule, rows, row + r, columns, column + lane, term, each[lane]);
    return hn::LoadU(reals, each);
  }

  HWY_INLINE V pair(int r, int t) const {
    return constants.flushed(constants.flushed(product(r, t)) + constants.flushed(product(r, t + 1)));
  }
  /// For blocks of 4.
  HWY_INLINE void pairwise(V* totals) const {
    for (int r = 0; r < height; ++r) {
      const V total = hn::IfThenZeroElse(hn::Abs(totals[r]) < constants.least, totals[r]);
      totals[r] = constants.flushed(total + constants.flushed(pair(r, 0) + pair(r, 2)));
    }
  }

  HWY_INLINE void fused(V* totals) const {
    if (term == 0) {
      for (int r = 0; r < height; ++r) totals[r] = constants.flushed(totals[r]);
    }
    for (int t = rule.row.block; t-- > 0;) {
      HWY_UNROLL(4)
      for (int r = 0; r < height; ++r) totals[r] = constants.flushed(totals[r] + product(r, t));
    }
  }

  const BlockRule& rule;
  const Constants& constants;
  Panel rows, columns;
  int row, column;
  int64_t term;
};

template <int height, UnitRow::Method method>
void multiply_rows(const BlockRule& rule, const Panel& rows, int row, const Panel& columns, int64_t depth,
                   double* totals) {
  using enum UnitRow::Method;
  const Constants constants(rule);
  for (int column = 0; column < columns.lines; column += static_cast<int>(hn::Lanes(reals))) {
    V held[height];
    for (int r = 0; r < height; ++r) held[r] = hn::LoadU(reals, totals + (row + r) * Panel::width + column);
    for (int64_t term = 0; term < depth; term += rule.row.block) {
      const Block<height> block{rule, constants, rows, columns, row, column, term};
      if constexpr (method == aligned) block.aligned(held);
      if constexpr (method == aligned_products) block.aligned_products(held);
      if constexpr (method == exact) block.exact(held);
      if constexpr (method == pairwise) block.pairwise(held);
      if constexpr (method == fused) block.fused(held);
    }
    for (int r = 0; r < height; ++r) hn::StoreU(held[r], reals, totals + (row + r) * Panel::width + column);
  }
}

template <UnitRow::Method method>
void multiply_by(const BlockRule& rule, const Panel& rows, const Panel& columns, int64_t depth,
                 double* totals) {
  for (int row = 0; row < rows.lines; row += 4) {
    (row + 1 == rows.lines ? multiply_rows<1, method> : multiply_rows<4, method>)(rule, rows, row, columns,
                                                                                  depth, totals);
  }
}

/// An exact block of one term is a fused multiply-add. These are plain loops, because Highway's `MulAdd`
/// rounds twice on a target that has no instruction for it.
void fuse_in_f32(const Panel& rows, const Panel& columns, int64_t depth, double* totals) {
  constexpr int width = Panel::width;
  float held[width][width], a[width], b[width];
  for (int i = 0; i < width * width; ++i) held[i / width][i % width] = static_cast<float>(totals[i]);
  for (int64_t start = 0; start < depth * width; start += width) {
    for (int i = 0; i < width; ++i) {
      a[i] = static_cast<float>(rows.values[start + i]);
      b[i] = static_cast<float>(columns.values[start + i]);
    }
    HWY_UNROLL(8)
    for (int row = 0; row < width; ++row) {
      for (int column = 0; column < width; ++column)
        held[row][column] = __builtin_fmaf(a[row], b[column], held[row][column]);
    }
  }
  for (int i = 0; i < width * width; ++i) totals[i] = held[i / width][i % width];
}

void multiply_panels(const BlockRule& rule, const Panel& rows, const Panel& columns, int64_t depth,
                     double* totals) {
  using enum UnitRow::Method;
  if (rule.row.method == exact && rule.row.block == 1) return fuse_in_f32(rows, columns, depth, totals);
  switch (rule.row.method) {
    case aligned: return multiply_by<aligned>(rule, rows, columns, depth, totals);
    case aligned_products: return multiply_by<aligned_products>(rule, rows, columns, depth, totals);
    case exact: return multiply_by<exact>(rule, rows, columns, depth, totals);
    case pairwise: return multiply_by<pairwise>(rule, rows, columns, depth, totals);
    case fused: return multiply_by<fused>(rule, rows, columns, depth, totals);
  }
}

}  // namespace
}  // namespace halfulp::emulated::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::emulated {
namespace {

void multiply_by_definition(const BlockRule& rule, const Panel& rows, const Panel& columns,
                            std::int64_t depth, double* totals) {
  for (int row = 0; row < rows.lines; ++row) {
    for (int column = 0; column < columns.lines; ++column) {
      double& total = totals[row * Panel::width + column];
      for (std::int64_t term = 0; term < depth; term += rule.row.block)
        total = add_block(rule, rows, row, columns, column, term, total);
    }
  }
}

}  // namespace

MultiplyPanels multiply_panels_for(Kernels kernels) {
  return kernels == Kernels::spec ? multiply_by_definition : HALFULP_DISPATCH(kernels, multiply_panels);
}

}  // namespace halfulp::emulated
#endif
