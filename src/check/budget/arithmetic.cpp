#include "check/budget/arithmetic.hpp"

#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp::checking {

double rounded_to(const NumberFormat& format, double y, bool truncate) {
  if (!std::isfinite(y) || format.precision == 53) return y;
  const double spacing = format.ulp(y);
  return spacing * (truncate ? std::trunc(y / spacing) : std::nearbyint(y / spacing));
}

Assumptions::Assumptions()
    : divide(spec::record_of(primitive::Binary::div).allowance),
      power(spec::record_of(primitive::Binary::pow).allowance) {
  for (const spec::UnaryRecord& record : spec::unary_records) allowance(record.function) = record.allowance;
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
