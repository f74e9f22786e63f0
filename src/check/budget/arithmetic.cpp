#include "check/budget/arithmetic.hpp"

#include "tensor/formats.hpp"

namespace halfulp::checking {

Precision::Precision(int bits, int min_exponent)
    : bits_(bits),
      unit_(std::ldexp(1.0, -bits)),
      smallest_normal_(std::ldexp(1.0, min_exponent)),
      underflow_(min_exponent <= -126 ? smallest_normal_ : smallest_normal_ * unit_),
      dropped_((std::uint64_t{1} << (53 - std::min(bits, 24))) - 1) {}

Precision::Precision(DType dtype) : Precision(format_of(dtype).precision, format_of(dtype).min_exponent) {}

std::optional<Precision> Precision::named(std::string_view name) {
  if (name == "tf32") return tf32();
  for (const DType dtype : {f64, f32, f16, bf16, f8e4m3fn, f8e5m2}) {
    if (name == name_of(dtype)) return Precision(dtype);
  }
  return std::nullopt;
}

double Precision::round(double y, bool truncate) const {
  if (!std::isfinite(y) || bits_ == 53) return y;
  const double spacing = ulp(y);
  return spacing * (truncate ? std::trunc(y / spacing) : std::nearbyint(y / spacing));
}

Arithmetic::Arithmetic() {
  using enum primitive::Unary;
  allowance(recip) = {2};
  for (const primitive::Unary function : {sqrt, rsqrt, log}) allowance(function) = {4};
  // Range reduction leaves an absolute error near the zeros.
  for (const primitive::Unary function : {sin, cos}) allowance(function) = {4, 1};
  allowance(sigmoid) = {8, 4};
  for (const primitive::Unary function : {erf, erfc}) allowance(function) = {8, 8};
}

Precision Arithmetic::stored(DType dtype) const {
  const Precision own(dtype);
  return storage && storage->bits() < own.bits() ? *storage : own;
}

Precision Arithmetic::working(DType dtype) const {
  const Precision usual(stored(dtype).bits() == 53 ? f64 : f32);
  return accumulator && accumulator->bits() < usual.bits() ? *accumulator : usual;
}

}  // namespace halfulp::checking
