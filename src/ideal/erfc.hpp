#pragma once

#include "spec/multiprecision.hpp"

namespace halfulp::ideal {

/// `mpfr_erfc`, for a directed rounding. MPFR subtracts erf from 1 well past where the asymptotic series is
/// precise enough, which takes milliseconds at 127 bits and seconds at 4,096.
int quick_erfc(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);

}  // namespace halfulp::ideal
