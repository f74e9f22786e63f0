#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include <halfulp/numerics.hpp>

#include "tensor/formats.hpp"

namespace halfulp::emulated {

FloatFormat format_named(Emulated::Format format, DType native);

/// Stochastic rounding adds this many random bits just below the last place, and truncates.
inline constexpr int random_bits = 24;

/// Arithmetic that rounds each exact result once into a format. `noise` has `random_bits` bits, and counts
/// only under stochastic rounding.
class Rounder {
 public:
  Rounder(FloatFormat format, Emulated::Rounding rounding, bool flush);

  double round(double x, std::uint64_t noise = 0) const {
    // Among the format's normal numbers, the last place is a fixed bit of the double.
    const auto bits = std::bit_cast<std::uint64_t>(x);
    const std::uint64_t magnitude = bits << 1 >> 1;
    if (magnitude - least_normal_ > normal_span_ && magnitude != 0) return round_anywhere(x, noise);
    const std::uint64_t push = below_half_ + (bits >> dropped_ & to_even_) + noise * noise_weight_;
    return std::bit_cast<double>((bits + push) & kept_);
  }

  double add(double x, double y, std::uint64_t noise) const {
    const double sum = x + y;
    if (dropped_ == 0 || !std::isfinite(sum)) return fuse(x, 1, y, noise);
    // Knuth's two-sum gives the error. Truncating the exact sum and setting the last bit then keeps all that
    // a narrower format's rounding can see.
    const double share = sum - x;
    const double error = (x - (sum - share)) + (y - share);
    const auto bits = std::bit_cast<std::uint64_t>(sum);
    const std::uint64_t inexact = error != 0 ? 1 : 0;
    const std::uint64_t too_large = (std::bit_cast<std::uint64_t>(error) ^ bits) >> 63 & inexact;
    return round(std::bit_cast<double>((bits - too_large) | inexact), noise);
  }

  /// a * b + c, for any doubles.
  double fuse(double a, double b, double c, std::uint64_t noise) const;

 private:
  __extension__ using Wide = unsigned __int128;

  double round_anywhere(double x, std::uint64_t noise) const;
  /// Rounds significand * 2^(binade - 127), whose top bit is set.
  double round_wide(bool negative, Wide significand, long binade, std::uint64_t noise) const;
  double special(double x) const { return std::isinf(x) && !format_.has_infinity ? std::nan("") : x; }
  double flushed(double x) const;

  FloatFormat format_;
  Emulated::Rounding rounding_;
  bool flush_;

  int dropped_;  // how many of a double's bits the format lacks
  std::uint64_t kept_, least_normal_, normal_span_;
  std::uint64_t below_half_ = 0, to_even_ = 0, noise_weight_ = 0;
};

}  // namespace halfulp::emulated
