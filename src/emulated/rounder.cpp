#include "emulated/rounder.hpp"

#include <algorithm>

#include "spec/multiprecision.hpp"

namespace halfulp::emulated {

using Rounding = Emulated::Rounding;

Rounder::Rounder(const NumberFormat& format, Rounding rounding, bool flush)
    : format_(format),
      rounding_(rounding),
      flush_(flush),
      bits_{.dropped = 53 - format.precision,
            .kept = ~std::uint64_t{0} << (53 - format.precision),
            .least_normal = format.smallest_normal(),
            .largest = format.largest} {
  if (bits_.dropped == 0) return;
  if (rounding == Rounding::nearest) {
    bits_.below_half = ~bits_.kept >> 1;
    bits_.to_even = 1;
    if (!flush) bits_.subnormal_shifter = std::ldexp(bits_.least_normal, bits_.dropped);
  }
  if (rounding == Rounding::stochastic) noise_weight_ = std::uint64_t{1} << (bits_.dropped - random_bits);
}

double Rounder::fuse(double a, double b, double c, std::uint64_t noise) const {
  if (bits_.dropped == 0 && rounding_ == Rounding::nearest) return flushed(std::fma(a, b, c));
  if (!std::isfinite(a) || !std::isfinite(b) || !std::isfinite(c)) return special(std::fma(a, b, c));
  const spec::MpfrScope scope;
  spec::Real result(127);
  const int ternary = mpfr_fma(result, spec::Real(53, a), spec::Real(53, b), spec::Real(53, c), MPFR_RNDZ);
  if (!mpfr_regular_p(result)) return special(mpfr_get_d(result, MPFR_RNDN));
  const auto* limbs = static_cast<const mp_limb_t*>(mpfr_custom_get_significand(result));
  const Wide significand = Wide{limbs[1]} << 64 | limbs[0] | (ternary != 0 ? 1 : 0);
  return round_wide(mpfr_signbit(result), significand, mpfr_get_exp(result) - 1, noise);
}

double Rounder::round_anywhere(double x, std::uint64_t noise) const {
  if (!std::isfinite(x)) return special(x);
  int exponent = 0;
  const auto significand = static_cast<std::uint64_t>(std::frexp(std::abs(x), &exponent) * 0x1p53);
  return round_wide(std::signbit(x), Wide{significand} << 75, exponent - 1, noise);
}

double Rounder::round_wide(bool negative, Wide significand, long binade, std::uint64_t noise) const {
  const long quantum = std::max<long>(binade, format_.min_exponent) - (format_.precision - 1);
  const long dropped = quantum - (binade - 127);
  // The number is (whole + fraction / 2^128) quanta. Bits that fall off the fraction are far below a half.
  const auto whole = static_cast<std::uint64_t>(dropped < 128 ? significand >> dropped : 0);
  const Wide fraction =
      dropped <= 128 ? significand << (128 - dropped) : significand >> std::min(dropped - 128, 127L);

  const Wide half = Wide{1} << 127;
  bool up = rounding_ == Rounding::nearest && (fraction > half || (fraction == half && whole % 2 == 1));
  if (rounding_ == Rounding::stochastic) up = ((fraction >> (128 - random_bits)) + noise) >> random_bits != 0;

  double magnitude = std::ldexp(static_cast<double>(whole + (up ? 1 : 0)), static_cast<int>(quantum));
  if (magnitude > format_.largest) magnitude = rounding_ == Rounding::truncate ? format_.largest : HUGE_VAL;
  return special(flushed(negative ? -magnitude : magnitude));
}

double Rounder::flushed(double x) const {
  return flush_ && std::abs(x) < bits_.least_normal ? std::copysign(0.0, x) : x;
}

}  // namespace halfulp::emulated
