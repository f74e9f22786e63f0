#pragma once

#include "spec/multiprecision.hpp"

// The real functions that MPFR lacks, in its calling convention and with IEEE's special cases.
namespace halfulp::spec {

int reciprocal(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);
int reciprocal_root(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);
int signum(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);
/// Only a lower bound with `MPFR_RNDD`, or an upper one with `MPFR_RNDU`, a few last places away.
int bound_sigmoid(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);
int floored_remainder(mpfr_ptr result, mpfr_srcptr a, mpfr_srcptr b, mpfr_rnd_t direction);

/// 1 or 0.
template <int (*test)(mpfr_srcptr)>
int truth_of(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  return mpfr_set_ui(result, test(x) != 0 ? 1 : 0, direction);
}

/// MPFR's maximum and minimum ignore a NaN.
template <auto extreme>
int keeping_nan(mpfr_ptr result, mpfr_srcptr a, mpfr_srcptr b, mpfr_rnd_t direction) {
  return mpfr_unordered_p(a, b) != 0 ? mpfr_add(result, a, b, direction) : extreme(result, a, b, direction);
}

}  // namespace halfulp::spec
