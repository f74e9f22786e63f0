#pragma once

#include <cstdint>

#include <mpfr.h>

#include <halfulp/dtype.hpp>

#include "tensor/float_environment.hpp"

namespace halfulp::spec {

/// While it lives, MPFR has exponents up to 2^58 on this thread. The range and the flags that another
/// user of MPFR had set return afterwards.
class MpfrScope {
 public:
  MpfrScope();
  ~MpfrScope();
  MpfrScope(const MpfrScope&) = delete;
  MpfrScope& operator=(const MpfrScope&) = delete;

 private:
  DefaultFloatEnvironment environment_;
  mpfr_exp_t emin_, emax_;
  mpfr_flags_t flags_;
};

/// An MPFR number of a fixed precision. Small ones need no allocation.
class Real {
 public:
  explicit Real(mpfr_prec_t precision);
  Real(mpfr_prec_t precision, double value) : Real(precision) { mpfr_set_d(number_, value, MPFR_RNDN); }
  ~Real();
  Real(const Real&) = delete;
  Real& operator=(const Real&) = delete;

  operator mpfr_ptr() { return number_; }
  operator mpfr_srcptr() const { return number_; }
  // MPFR's macros look inside their arguments.
  mpfr_ptr operator->() { return number_; }
  mpfr_srcptr operator->() const { return number_; }

 private:
  mpfr_t number_;
  mp_limb_t small_[9];
};

/// `x` rounded once to nearest-even in `dtype`, with its subnormals and its overflow.
double rounded(mpfr_srcptr x, DType dtype);

/// The same for the real number that MPFR truncated to `x`, which has at least two bits more than `dtype`.
/// `ternary` is what MPFR returned. Changes `x`.
double rounded_from_truncated(mpfr_ptr x, int ternary, DType dtype);

}  // namespace halfulp::spec
