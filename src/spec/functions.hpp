#pragma once

#include <halfulp/primitive.hpp>

#include "spec/multiprecision.hpp"

namespace halfulp::spec {

using MpfrFunction = int (*)(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);

/// The real function with IEEE's special cases, correctly rounded in any direction. Null for `sigmoid` and
/// for those that give no float.
MpfrFunction mpfr_function(primitive::Unary function);

/// A lower bound on sigmoid(x) with `MPFR_RNDD`, an upper one with `MPFR_RNDU`, a few last places away.
void bound_sigmoid(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);

constexpr mpfr_rnd_t opposite(mpfr_rnd_t direction) { return direction == MPFR_RNDD ? MPFR_RNDU : MPFR_RNDD; }

}  // namespace halfulp::spec
