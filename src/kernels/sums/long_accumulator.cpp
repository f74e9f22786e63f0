#include "kernels/sums/long_accumulator.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/sums/split.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;
__extension__ using Wide = unsigned __int128;

constexpr int lowest_exponent = -2148;
constexpr uint64_t digit_mask = 0xffffffff;

/// The magnitude of a finite double is significand * 2^(place - 1074).
struct Parts {
  explicit Parts(double x) {
    const auto bits = std::bit_cast<uint64_t>(x);
    const auto field = static_cast<int>(bits >> 52 & 0x7ff);
    significand = (bits << 12 >> 12) | (field > 0 ? uint64_t{1} << 52 : 0);
    place = std::max(field - 1, 0);
  }
  uint64_t significand;
  int place;
};

/// Rounds integer * 2^exponent, or a little more if `inexact`. The integer has at least 64 bits.
double round_magnitude(Wide integer, int exponent, bool inexact, DType dtype) {
  // Down to 62 bits, with all that is dropped in the lowest.
  const int excess = static_cast<int>(std::bit_width(static_cast<uint64_t>(integer >> 64))) + 2;
  inexact = inexact || (integer & ((Wide{1} << excess) - 1)) != 0;
  const uint64_t bits = static_cast<uint64_t>(integer >> excess) | (inexact ? 1 : 0);
  exponent += excess;

  const NumberFormat& format = format_of(dtype);
  const int last_place = std::max(exponent + 61, format.min_exponent) - (format.precision - 1);
  const int dropped = last_place - exponent;
  if (dropped > 62) return 0;
  const uint64_t kept = (bits + (uint64_t{1} << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return std::ldexp(static_cast<double>(kept), last_place);
}

}  // namespace

int64_t LongAccumulator::carry(Digits& digits, int low, int high) {
  int64_t carried = 0;
  for (int i = low; i < high; ++i) {
    carried += digits[i];
    digits[i] = static_cast<int64_t>(carried & digit_mask);
    carried >>= 32;
  }
  return carried;
}

void LongAccumulator::add(double a, double b) {
  const bool negative = std::signbit(a) != std::signbit(b);
  has_terms_ = true;
  all_negative_ = all_negative_ && negative;
  if (!std::isfinite(a) || !std::isfinite(b)) {
    not_finite_ += a * b;
    return;
  }
  if (a == 0 || b == 0) return;

  const Parts x(a);
  const Parts y(b);
  const int first = (x.place + y.place) / 32;
  const int shift = (x.place + y.place) % 32;
  const Wide product = Wide{x.significand} * y.significand;
  const int64_t sign = negative ? -1 : 1;
  digits_[first] += sign * static_cast<int64_t>(static_cast<uint64_t>(product) << shift & digit_mask);
  Wide rest = product >> (32 - shift);
  for (int i = 1; i < 5; ++i, rest >>= 32)
    digits_[first + i] += sign * static_cast<int64_t>(rest & digit_mask);
  low_ = std::min(low_, first);
  high_ = std::max(high_, first + 5);

  // Each term adds less than 2^32 to a digit.
  if (++uncarried_ == 1 << 30) {
    uncarried_ = 0;
    high_ = digit_count - 1;
    digits_[high_ - 1] += carry(digits_, low_, high_ - 1);
  }
}

void LongAccumulator::add(Kernels kernels, const double* terms, int64_t count) {
  add_products(kernels, terms, nullptr, count, true);
}

void LongAccumulator::add_products(Kernels kernels, const double* a, const double* b, int64_t count,
                                   bool narrow) {
  if (is_nan()) return;
  ExactParts split;
  if (count < 16 || !split_sum(kernels, a, b, count, narrow, split)) {
    const auto other = [b](int64_t i) { return b == nullptr ? 1 : b[i]; };
    // Beside an infinity or a NaN, the finite terms do not matter.
    for (int64_t i = 0; i < count && !is_nan(); ++i) {
      if (!std::isfinite(a[i]) || !std::isfinite(other(i))) not_finite_ += a[i] * other(i);
    }
    for (int64_t i = 0; i < count && not_finite_ == 0; ++i) add(a[i], other(i));
    return;
  }
  for (int i = 0; i < split.count; ++i) add(split.parts[i]);
}

uint64_t LongAccumulator::rounded(DType dtype, int64_t divisor) const {
  if (not_finite_ != 0) return encode_float(not_finite_, dtype);
  // Terms that are all negative sum to zero only if each is -0.
  const double zero = has_terms_ && all_negative_ ? -0.0 : 0.0;
  if (high_ == 0) return encode_float(zero, dtype);

  Digits digits;
  std::copy(digits_.begin() + low_, digits_.begin() + high_, digits.begin() + low_);
  digits[high_] = 0;
  const bool negative = carry(digits, low_, high_ + 1) < 0;
  if (negative) {
    for (int i = low_; i <= high_; ++i) digits[i] = -digits[i];
    carry(digits, low_, high_ + 1);
  }
  int top = high_;
  while (top >= low_ && digits[top] == 0) --top;
  if (top < low_) return encode_float(zero, dtype);

  // The leading 128 bits. A divisor is at most 2^56, so the quotient keeps over 64.
  const auto digit = [&](int i) { return i >= low_ ? static_cast<uint64_t>(digits[i]) : 0; };
  Wide leading = 0;
  for (int i = top; i > top - 4; --i) leading = leading << 32 | digit(i);
  const int spare = std::countl_zero(static_cast<std::uint32_t>(digits[top]));
  const uint64_t next = digit(top - 4) << spare;
  leading = leading << spare | next >> 32;
  bool inexact = (next & digit_mask) != 0;
  for (int i = low_; i < top - 4; ++i) inexact = inexact || digits[i] != 0;
  if (divisor != 1) {
    inexact = inexact || leading % static_cast<uint64_t>(divisor) != 0;
    leading /= static_cast<uint64_t>(divisor);
  }
  const double magnitude = round_magnitude(leading, (top - 3) * 32 - spare + lowest_exponent, inexact, dtype);
  return encode_float(negative ? -magnitude : magnitude, dtype);
}

}  // namespace halfulp::kernels::sums
