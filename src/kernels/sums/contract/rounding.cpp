#include "kernels/sums/contract/rounding.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/contract/rounding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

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

const RoundingLoops& rounding_table() {
  static constexpr RoundingLoops table{round_bounded, round_sparse, round_with_bits};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const RoundingLoops& rounding_loops(Kernels kernels) { return HALFULP_DISPATCH(kernels, rounding_table)(); }

}  // namespace halfulp::kernels::sums
#endif
