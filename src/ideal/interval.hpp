#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <halfulp/primitive.hpp>

#include "spec/multiprecision.hpp"

namespace halfulp::ideal {

using spec::Real;

/// One end of an interval. If it is open, no value equals it.
struct End {
  mpfr_srcptr at;
  bool open = false;

  /// An open end at infinity bounds finite numbers that are beyond MPFR's range.
  bool reaches_infinity() const { return mpfr_inf_p(at) && !open; }
};

/// Whether all that ends at `high` is numerically less than all that starts at `low`.
inline bool is_below(End high, End low) {
  return (high.open || low.open ? mpfr_lessequal_p(high.at, low.at) : mpfr_less_p(high.at, low.at)) != 0;
}

/// What is known of one element: it lies in [low, high] or, if `may_be_nan`, is a NaN. The order is IEEE's
/// total one, so the bounds may be infinite and -0 lies below +0. An element that is surely a NaN has NaN
/// bounds. The digits are owned by a `Scratch` or a `RealTensor`.
struct Interval {
  mpfr_t low, high;
  /// A digest of the expression that the element stands for. See `are_twins`.
  std::uint64_t origin;
  bool may_be_nan;
  /// Open ends tell 1 - tiny from 1 at any precision, even where tiny underflows in MPFR. Whoever writes a
  /// bound must set these too, with `set_open`.
  bool low_open, high_open;

  End lower() const { return {low, low_open}; }
  End upper() const { return {high, high_open}; }
  mpfr_prec_t precision() const { return mpfr_get_prec(low); }
  bool is_nan() const { return mpfr_nan_p(low) != 0; }
  bool reaches_infinity() const { return lower().reaches_infinity() || upper().reaches_infinity(); }
  bool is_finite() const { return !may_be_nan && !reaches_infinity(); }
  bool has_one_sign() const { return mpfr_signbit(low) == mpfr_signbit(high); }
  /// One value, the sign of a zero included.
  bool is_point() const { return !may_be_nan && has_one_sign() && mpfr_equal_p(low, high) != 0; }
  bool is_zero() const { return !may_be_nan && mpfr_zero_p(low) && mpfr_zero_p(high); }
  /// Numerically: either zero counts for the other.
  bool contains(long value) const {
    return !is_nan() && (low_open ? mpfr_cmp_si(low, value) < 0 : mpfr_cmp_si(low, value) <= 0) &&
           (high_open ? mpfr_cmp_si(high, value) > 0 : mpfr_cmp_si(high, value) >= 0);
  }
};

/// An interval with digits of its own.
class Scratch : public Interval {
 public:
  explicit Scratch(mpfr_prec_t precision);

 private:
  Real low_digits_, high_digits_;
};

/// Stands for an end in a step function. At an open end it is a number just inside, with one more bit, so it
/// is past any jump at the end and short of any other that the end's precision can hold.
class Inside {
 public:
  /// `direction` is MPFR_RNDU from a lower end, and MPFR_RNDD from an upper one.
  Inside(End end, mpfr_rnd_t direction);
  mpfr_srcptr get() const { return moved_ ? static_cast<mpfr_srcptr>(*moved_) : end_; }

 private:
  mpfr_srcptr end_;
  std::optional<Real> moved_;
};

inline Inside least_of(const Interval& x) { return {x.lower(), MPFR_RNDU}; }
inline Inside greatest_of(const Interval& x) { return {x.upper(), MPFR_RNDD}; }

/// Whether some number is in both.
inline bool overlap(const Interval& a, const Interval& b) {
  return !a.is_nan() && !b.is_nan() && !is_below(a.upper(), b.lower()) && !is_below(b.upper(), a.lower());
}

/// Strictly, in the total order.
inline bool precedes(mpfr_srcptr a, mpfr_srcptr b) {
  if (mpfr_zero_p(a) && mpfr_zero_p(b)) return mpfr_signbit(a) && !mpfr_signbit(b);
  return mpfr_less_p(a, b) != 0;
}

/// An open end at zero takes the sign of the numbers beside it.
inline void set_open(Interval& x, bool low, bool high) {
  x.low_open = low;
  x.high_open = high;
  if (low && mpfr_zero_p(x.low)) mpfr_set_zero(x.low, 1);
  if (high && mpfr_zero_p(x.high)) mpfr_set_zero(x.high, -1);
}

void set(Interval& out, const Interval& x);
void set(Interval& out, double value);
/// With closed ends.
void set_between(Interval& out, double low, double high, bool may_be_nan);
void set_integers(Interval& out, std::int64_t low, std::int64_t high);
/// No value at all, for `include` to start from.
void set_empty(Interval& out);
/// Every value and NaN.
void set_unknown(Interval& out);

/// Widens `out` to hold these too. NaN bounds add nothing.
void include(Interval& out, End low, End high);
void include(Interval& out, const Interval& x);

/// A stretch of numbers that share their sign bit.
struct Part {
  End low, high;

  bool is_negative() const { return mpfr_signbit(low.at) != 0; }
  End inner() const { return is_negative() ? high : low; }
  End outer() const { return is_negative() ? low : high; }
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

inline std::uint64_t origin_of(primitive::Binary function, std::uint64_t a, std::uint64_t b) {
  return mixed(mixed(static_cast<std::uint64_t>(function), a), b);
}

inline std::uint64_t commuting_origin_of(primitive::Binary function, std::uint64_t a, std::uint64_t b) {
  return a < b ? origin_of(function, a, b) : origin_of(function, b, a);
}

/// An origin that no other element has.
std::uint64_t fresh_origin();

/// Gives a point the digest of its value, however it was reached.
void name_if_point(Interval& x);

/// Whether both are the same expression, and so the same number. To be misled, the digests of two expressions
/// would have to collide, and their intervals overlap as well.
inline bool are_twins(const Interval& a, const Interval& b) {
  return a.origin == b.origin && !a.may_be_nan && !b.may_be_nan && overlap(a, b);
}

}  // namespace halfulp::ideal
