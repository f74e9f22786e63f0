#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include <halfulp/numerics.hpp>

#include "tensor/formats.hpp"

namespace halfulp::emulated {

/// Stochastic rounding adds this many random bits just below the last place, and truncates.
inline constexpr int random_bits = 24;

/// Among a format's normal numbers, the last place is a fixed bit of a double. Rounding adds to the bits
/// below it, and clears them.
struct BitRounding {
  int dropped;  ///< how many of a double's bits the format lacks
  std::uint64_t kept;
  std::uint64_t below_half = 0,
                to_even = 0;  ///< to nearest: add the first, and the second if the last place is odd
  double least_normal, largest;
  /// To nearest with no flushing: adding and subtracting this rounds to a subnormal. Otherwise 0.
  double subnormal_shifter = 0;

  /// Rounds as if the exponent had no bounds. `more` is added below the last place first.
  double round(double x, std::uint64_t more = 0) const {
    const auto bits = std::bit_cast<std::uint64_t>(x);
    return std::bit_cast<double>((bits + below_half + (bits >> dropped & to_even) + more) & kept);
  }
};

/// Arithmetic that rounds each exact result once into a format. `noise` has `random_bits` bits, and counts
/// only under stochastic rounding.
class Rounder {
 public:
  Rounder(const NumberFormat& format, Emulated::Rounding rounding, bool flush);

  const BitRounding& bit_rounding() const { return bits_; }

  double round(double x, std::uint64_t noise = 0) const {
    const bool normal = std::abs(x) >= bits_.least_normal && std::abs(x) <= bits_.largest;
    if (normal) return bits_.round(x, noise * noise_weight_);
    return x == 0 ? special(x) : round_anywhere(x, noise);
  }

  double add(double x, double y, std::uint64_t noise) const {
    const double sum = x + y;
    if (bits_.dropped == 0 || !std::isfinite(sum)) return fuse(x, 1, y, noise);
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
  /// What the format has in place of an infinity or a -0 that it lacks.
  double special(double x) const {
    if (x == 0) return format_.has_negative_zero ? x : 0;
    return std::isinf(x) && !format_.has_infinity ? std::nan("") : x;
  }
  double flushed(double x) const;

  NumberFormat format_;
  Emulated::Rounding rounding_;
  bool flush_;

  BitRounding bits_;
  std::uint64_t noise_weight_ = 0;
};

}  // namespace halfulp::emulated
