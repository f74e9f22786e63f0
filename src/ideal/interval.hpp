#pragma once

#include <array>
#include <cstdint>

#include "spec/multiprecision.hpp"

namespace halfulp::ideal {

using spec::Real;

/// What is known of one element: it lies in [low, high] or, if `may_be_nan`, is a NaN. The order is IEEE's
/// total one, so the bounds may be infinite and -0 lies below +0. An element that is surely a NaN has NaN
/// bounds. The digits are owned by a `Scratch` or a `RealTensor`.
struct Interval {
  mpfr_t low, high;
  /// A digest of the expression that the element stands for. See `are_twins`.
  std::uint64_t origin;
  bool may_be_nan;

  mpfr_prec_t precision() const { return mpfr_get_prec(low); }
  bool is_nan() const { return mpfr_nan_p(low) != 0; }
  bool is_finite() const { return !may_be_nan && !mpfr_inf_p(low) && !mpfr_inf_p(high); }
  bool has_one_sign() const { return mpfr_signbit(low) == mpfr_signbit(high); }
  /// One value, the sign of a zero included.
  bool is_point() const { return !may_be_nan && has_one_sign() && mpfr_equal_p(low, high) != 0; }
  bool is_zero() const { return !may_be_nan && mpfr_zero_p(low) && mpfr_zero_p(high); }
  /// Numerically: either zero counts for the other.
  bool contains(long value) const {
    return !is_nan() && mpfr_cmp_si(low, value) <= 0 && mpfr_cmp_si(high, value) >= 0;
  }
};

/// An interval with digits of its own.
class Scratch : public Interval {
 public:
  explicit Scratch(mpfr_prec_t precision);

 private:
  Real low_digits_, high_digits_;
};

/// Strictly, in the total order.
inline bool precedes(mpfr_srcptr a, mpfr_srcptr b) {
  if (mpfr_zero_p(a) && mpfr_zero_p(b)) return mpfr_signbit(a) && !mpfr_signbit(b);
  return mpfr_less_p(a, b) != 0;
}

void set(Interval& out, const Interval& x);
void set(Interval& out, double value);
void set_integers(Interval& out, std::int64_t low, std::int64_t high);
/// No value at all, for `include` to start from.
void set_empty(Interval& out);
/// Every value and NaN.
void set_unknown(Interval& out);

/// Widens `out` to hold these too. NaN bounds add nothing.
void include(Interval& out, mpfr_srcptr low, mpfr_srcptr high);
void include(Interval& out, const Interval& x);

/// A stretch of numbers that share their sign bit.
struct Part {
  mpfr_srcptr low, high;

  bool is_negative() const { return mpfr_signbit(low) != 0; }
  mpfr_srcptr inner() const { return is_negative() ? high : low; }
  mpfr_srcptr outer() const { return is_negative() ? low : high; }
};

/// The numbers of an interval, cut between -0 and +0.
class Parts {
 public:
  explicit Parts(const Interval& x);
  const Part* begin() const { return parts_.data(); }
  const Part* end() const { return parts_.data() + count_; }

 private:
  std::array<Part, 2> parts_{};
  int count_ = 0;
};

// No precision shows that two inexact intervals hold one number, yet `x == max(x)`, and ties between equal
// pixels, need just that. So each element carries a digest of how it was computed. The lowest bit is a sign:
// negation flips it.

inline std::uint64_t mixed(std::uint64_t origin, std::uint64_t more) {
  std::uint64_t bits = (origin ^ origin >> 31) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
  bits = ((bits ^ bits >> 29) + more) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 32) * 0x94d049bb133111eb;
  return bits ^ bits >> 30;
}

/// An origin that no other element has.
std::uint64_t fresh_origin();

/// Gives a point the digest of its value, however it was reached.
void name_if_point(Interval& x);

/// Whether both are the same expression, and so the same number. To be misled, the digests of two expressions
/// would have to collide, and their bounds agree to the last bit as well.
inline bool are_twins(const Interval& a, const Interval& b) {
  return a.origin == b.origin && !a.may_be_nan && !b.may_be_nan && mpfr_equal_p(a.low, b.low) &&
         mpfr_equal_p(a.high, b.high);
}

/// Whether one is the negation of the other's expression.
bool are_opposites(const Interval& a, const Interval& b);

}  // namespace halfulp::ideal
