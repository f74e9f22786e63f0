#include "check/budget/arithmetic.hpp"

namespace halfulp::checking {

double rounded_to(const NumberFormat& format, double y, bool truncate) {
  if (!std::isfinite(y) || format.precision == 53) return y;
  const double spacing = format.ulp(y);
  return spacing * (truncate ? std::trunc(y / spacing) : std::nearbyint(y / spacing));
}

Assumptions::Assumptions() {
  using enum primitive::Unary;
  allowance(recip) = {2};
  for (const primitive::Unary function : {sqrt, rsqrt, log}) allowance(function) = {4};
  // Range reduction leaves an absolute error near the zeros.
  for (const primitive::Unary function : {sin, cos}) allowance(function) = {4, 1};
  allowance(sigmoid) = {8, 4};
  for (const primitive::Unary function : {erf, erfc}) allowance(function) = {8, 8};
}

const NumberFormat& Assumptions::stored(DType dtype) const {
  const NumberFormat& own = format_of(is_floating(dtype) ? dtype : f64);
  return machine.storage && machine.storage->precision < own.precision ? *machine.storage : own;
}

const NumberFormat& Assumptions::working(DType dtype) const {
  const NumberFormat& usual = format_of(stored(dtype).precision == 53 ? f64 : f32);
  return machine.accumulator && machine.accumulator->precision < usual.precision ? *machine.accumulator
                                                                                 : usual;
}

}  // namespace halfulp::checking
