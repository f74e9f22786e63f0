#pragma once

namespace halfulp::kernels::elementwise {

/// An angle in quarter turns, modulo 4: `whole`, from 4 to 7, plus a double-double of at most one half.
struct Quadrant {
  double whole = 0;
  double high = 0;
  double low = 0;
};

/// Payne and Hanek's reduction, for x ≥ 2^30. The fraction f errs by less than 2^-127 + 2^-105·|f|. It is NaN
/// for an infinite x.
Quadrant quadrant_of(double x);

}  // namespace halfulp::kernels::elementwise
