#include "kernels/fused/rows.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/dispatch.hpp"
#include "kernels/sums/long_accumulator.hpp"
#include "spec/order.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/double_double-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

/// The last `count % lanes` elements, and `filler` in the other lanes. Reads nothing outside the row.
HWY_INLINE V tail_of(const double* row, std::size_t count, double filler) {
  if (count >= lanes) {
    return hn::IfThenElse(hn::FirstN(d, lanes - count % lanes), all(filler),
                          hn::LoadU(d, row + count - lanes));
  }
  V tail = all(filler);
  for (std::size_t i = 0; i < count; ++i) tail = hn::IfThenElse(hn::FirstN(d, count - i), all(row[i]), tail);
  return tail;
}

/// Combines a row in four chains.
template <V (*combine)(V, V)>
HWY_INLINE V fold(const double* row, std::size_t count, double neutral) {
  V chains[4] = {combine(all(neutral), tail_of(row, count, neutral)), all(neutral), all(neutral),
                 all(neutral)};
  std::size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    chains[0] = combine(chains[0], hn::LoadU(d, row + i));
    chains[1] = combine(chains[1], hn::LoadU(d, row + i + lanes));
    chains[2] = combine(chains[2], hn::LoadU(d, row + i + 2 * lanes));
    chains[3] = combine(chains[3], hn::LoadU(d, row + i + 3 * lanes));
  }
  for (; i + lanes <= count; i += lanes) chains[1] = combine(chains[1], hn::LoadU(d, row + i));
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

HWY_INLINE V plus(V a, V b) { return a + b; }
HWY_INLINE V plus_magnitude(V a, V b) { return a + hn::Abs(b); }
HWY_INLINE double total_of(V x) { return hn::GetLane(hn::SumOfLanes(d, x)); }
// These keep a NaN, but may take either zero.
HWY_INLINE V larger(V a, V b) { return hn::IfThenElse(hn::Or(b > a, hn::Not(b == b)), b, a); }
HWY_INLINE V smaller(V a, V b) { return hn::IfThenElse(hn::Or(b < a, hn::Not(b == b)), b, a); }

HWY_INLINE double extreme_value(const double* row, std::size_t count, bool largest) {
  const V best = largest ? fold<larger>(row, count, -infinity) : fold<smaller>(row, count, infinity);
  if (!hn::AllTrue(d, best == best)) return std::numeric_limits<double>::quiet_NaN();
  return hn::GetLane(largest ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best));
}

HWY_INLINE std::size_t first_place(const double* row, std::size_t count, double value) {
  if (std::isnan(value)) return spec::place_of_extreme(std::span(row, count), true);
  std::size_t i = 0;
  while (i + lanes <= count && hn::AllFalse(d, hn::LoadU(d, row + i) == all(value))) i += lanes;
  while (row[i] != value) ++i;
  return i;
}

/// A running sum that starts at an `offset` of more than twice all magnitudes. So `high` outweighs each term,
/// and two subtractions give exactly what an addition lost, which is at most 2^-53·offset.
struct OffsetSum {
  V high, low;
  HWY_INLINE void add(V term) {
    const V before = high;
    high = before + term;
    // Additions are the bottleneck, so some go to the FMA units, as exact products with 1.
    low = low + hn::NegMulAdd(hn::NegMulAdd(before, all(1), high), all(1), term);
  }
};

/// The sum over `divisor`, correctly rounded, or NaN where this cannot tell.
HWY_INLINE double quick_sum(const double* row, std::size_t count, double last_term, double divisor) {
  constexpr double undecided = std::numeric_limits<double>::quiet_NaN();
  const double magnitudes = total_of(fold<plus_magnitude>(row, count, 0)) + std::abs(last_term);
  if (magnitudes == 0) return total_of(fold<plus>(row, count, -0.0)) + last_term;
  if (!(magnitudes > 0x1p-800 && magnitudes < 0x1p1000)) return undecided;

  const double offset = 8 * std::bit_cast<double>(std::bit_cast<std::uint64_t>(magnitudes) >> 52 << 52);
  OffsetSum even{all(offset), all(0)};
  OffsetSum odd = even;
  even.add(hn::IfThenElseZero(hn::FirstN(d, 1), all(last_term)));
  odd.add(tail_of(row, count, 0));
  std::size_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    even.add(hn::LoadU(d, row + i));
    odd.add(hn::LoadU(d, row + i + lanes));
  }
  if (i + lanes <= count) even.add(hn::LoadU(d, row + i));
  // Multiples of 2^-53·offset that stay below `offset`: exact.
  const double high = total_of((even.high - all(offset)) + (odd.high - all(offset)));
  const double low = total_of(even.low + odd.low);

  // No part of `low` meets more than count / (2·lanes) + 7 roundings. The rest covers the test's own.
  const double most_lost = static_cast<double>(count + 1) * 0x1p-53 * offset;
  const double error = (static_cast<double>(count) / (2 * lanes) + 24) * 0x1p-53 * most_lost;
  const double quotient = (high + low) / divisor;
  const double rest = std::fma(-quotient, divisor, high) + low;
  const double upper = quotient + (rest + error) / divisor;
  if (HWY_LIKELY(upper == quotient + (rest - error) / divisor)) return upper;

  // If each term's last bit is at least 2^-53·most_lost, `low` is exact. That settles ties and zeros.
  const auto is_coarse = [most_lost](double term) { return term == 0 || std::abs(term) >= most_lost; };
  const bool divides_exactly = std::has_single_bit(static_cast<std::uint64_t>(divisor)) || high + low == 0;
  return divides_exactly && is_coarse(last_term) && std::all_of(row, row + count, is_coarse) ? quotient
                                                                                             : undecided;
}

/// In halves, down to four chains of 16 vectors. `neutral` makes a term of -0 or 0.
template <V (*add)(V total, V x, V y)>
V halved_sum(const double* x, const double* y, std::size_t count, double neutral) {
  if (count > 64 * lanes) {
    const std::size_t half = std::bit_floor(count - 1);
    return halved_sum<add>(x, y, half, neutral) + halved_sum<add>(x + half, y + half, count - half, neutral);
  }
  V chains[4] = {all(-0.0), all(-0.0), all(-0.0), all(-0.0)};
  if (count % lanes != 0) chains[0] = add(chains[0], tail_of(x, count, neutral), tail_of(y, count, 1));
  std::size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
#pragma GCC unroll 4
    for (std::size_t k = 0; k < 4; ++k)
      chains[k] = add(chains[k], hn::LoadU(d, x + i + k * lanes), hn::LoadU(d, y + i + k * lanes));
  }
  for (; i + lanes <= count; i += lanes) chains[1] = add(chains[1], hn::LoadU(d, x + i), hn::LoadU(d, y + i));
  return (chains[0] + chains[1]) + (chains[2] + chains[3]);
}

HWY_INLINE V add_term(V total, V x, V /*y*/) { return total + x; }
HWY_INLINE V add_magnitude(V total, V x, V /*y*/) { return total + hn::Abs(x); }
HWY_INLINE V add_product(V total, V x, V y) { return hn::MulAdd(x, y, total); }
HWY_INLINE V add_unless_zero(V total, V x, V z) { return total + hn::IfThenZeroElse(z == all(0), x); }
HWY_INLINE V count_zero(V total, V /*x*/, V z) { return total + truth(z == all(0)); }

HWY_INLINE bool is_even(const double* row, std::size_t count) {
  return row[0] == row[count - 1] && row[0] != 0 &&
         std::memcmp(row, row + 1, (count - 1) * sizeof(double)) == 0;
}

HWY_INLINE double plain_sum(kernels::fused::PlainSum sum, const double* x, const double* y,
                            std::size_t count) {
  using Of = kernels::fused::PlainSum::Of;
  switch (sum.of) {
    case Of::terms: break;
    case Of::products: return total_of(halved_sum<add_product>(x, y, count, -0.0));
    case Of::unevenness:
      if (is_even(x, count)) return 0;
      [[fallthrough]];
    case Of::magnitudes: return total_of(halved_sum<add_magnitude>(x, x, count, 0));
    case Of::mean:
      return is_even(x, count)
                 ? x[0]
                 : total_of(halved_sum<add_term>(x, x, count, -0.0)) / static_cast<double>(count);
    case Of::past_one:
      return total_of(halved_sum<add_unless_zero>(x, y, count, 0)) +
             (total_of(halved_sum<count_zero>(x, y, count, 0)) - 1);
  }
  return total_of(halved_sum<add_term>(x, x, count, -0.0));
}

}  // namespace

void extremes_of_rows(bool largest, bool places, const double* x, std::size_t rows, std::size_t columns,
                      double* result) {
  for (std::size_t r = 0; r < rows; ++r) {
    const double* row = x + r * columns;
    double best = extreme_value(row, columns, largest);
    if (places) {
      best = static_cast<double>(first_place(row, columns, best));
    } else if (best == 0) {
      const auto outranks = [largest](double value) { return value == 0 && std::signbit(value) != largest; };
      best = std::any_of(row, row + columns, outranks) == largest ? 0.0 : -0.0;
    }
    result[r] = best;
  }
}

void quick_sums(double last_term, double divisor, const double* x, std::size_t rows, std::size_t columns,
                double* result) {
  for (std::size_t r = 0; r < rows; ++r) result[r] = quick_sum(x + r * columns, columns, last_term, divisor);
}

void plain_sums(kernels::fused::PlainSum sum, const double* x, const double* y, std::size_t rows,
                std::size_t columns, double* result) {
  for (std::size_t r = 0; r < rows; ++r)
    result[r] = plain_sum(sum, x + r * columns, y + r * columns, columns);
}

void spread_each(Source x, std::size_t rows, std::size_t columns, double* result) {
  for (std::size_t r = 0; r < rows; ++r) {
    const V value = all(*x.at(r));
    for (std::size_t i = 0; i < columns; i += lanes) hn::StoreU(value, d, result + r * columns + i);
  }
}

void add_row(const double* row, const double* radii, double relative, std::size_t columns,
             const kernels::fused::ColumnSums& sums) {
  const auto [high, low, error] = sums;
  for (std::size_t i = 0; i < columns; i += lanes) {
    const V x = hn::LoadU(d, row + i);
    const Pair sum = exact_sum(hn::LoadU(d, high + i), x);
    hn::StoreU(sum.high, d, high + i);
    hn::StoreU(hn::LoadU(d, low + i) + sum.low, d, low + i);
    hn::StoreU(hn::LoadU(d, error + i) + hn::MulAdd(hn::Abs(x), all(relative), hn::LoadU(d, radii + i)), d,
               error + i);
  }
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::fused {

using namespace elementwise;
using primitive::Reduction;

void reduce_rows(Kernels kernels, const ReduceRows& reduce, const double* x, std::size_t rows,
                 std::size_t columns, double* result) {
  const Reduction kind = reduce.kind;
  if (is_sum(kind)) {
    const double divisor = kind == Reduction::mean ? static_cast<double>(columns) : 1;
    HALFULP_DISPATCH(kernels, quick_sums)(reduce.last_term, divisor, x, rows, columns, result);
    for (std::size_t r = 0; r < rows; ++r) {
      if (!std::isnan(result[r])) continue;
      sums::LongAccumulator total;
      total.add(reduce.last_term);
      constexpr std::size_t most_terms = sums::LongAccumulator::most_terms;
      for (std::size_t i = 0; i < columns; i += most_terms) {
        total.add(kernels, x + r * columns + i, static_cast<std::int64_t>(std::min(most_terms, columns - i)));
      }
      result[r] = decode_float(total.rounded(f64, static_cast<std::int64_t>(divisor)), f64);
    }
    return;
  }
  const bool largest = kind == Reduction::max || kind == Reduction::argmax;
  HALFULP_DISPATCH(kernels, extremes_of_rows)(largest, is_index(kind), x, rows, columns, result);
}

void spread_rows(Kernels kernels, Source x, std::size_t rows, std::size_t columns, double* result) {
  HALFULP_DISPATCH(kernels, spread_each)(x, rows, columns, result);
}

void add_to_columns(Kernels kernels, const double* row, const double* radii, double relative,
                    std::size_t columns, const ColumnSums& sums) {
  HALFULP_DISPATCH(kernels, add_row)(row, radii, relative, columns, sums);
}

void add_rows_plainly(Kernels kernels, PlainSum sum, const double* x, const double* y, std::size_t rows,
                      std::size_t columns, double* result) {
  HALFULP_DISPATCH(kernels, plain_sums)(sum, x, y != nullptr ? y : x, rows, columns, result);
}

/// A chain takes at most 16 + 3 terms, two steps join the chains and three the lanes, and each halving takes
/// one. A product, a last term or a division may take one more each.
double plain_sum_depth(std::size_t columns) {
  return static_cast<double>(std::min<std::size_t>(columns, 24 + std::bit_width(columns / 64)) + 2);
}

}  // namespace halfulp::kernels::fused
#endif
