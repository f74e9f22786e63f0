#include "ops/squares.hpp"

#include <cmath>

#include "ops/idioms.hpp"

namespace halfulp::idioms {
namespace {

/// The largest f64 then has a square of 2^968, which leaves room for the sum over any tensor.
Value scale_down(const Value& top) { return where(top > 0x1p480, 0x1p-540, full_like(top, 1)); }

/// The least f64 then has a square of 2^-948.
Value scale_up(const Value& top) { return where(top < 0x1p-400, 0x1p600, full_like(top, 1)); }

bool outweighs_tiny_squares(double eps) { return std::abs(eps) > 0x1p-800; }

}  // namespace

Value scale_for_squares(const Value& top) { return scale_up(top) * scale_down(top); }

Value shrinking(DType dtype, const Value& top) {
  return dtype == f64 ? minimum(scale_for_squares(top), 1.0) : number(top, 1);
}

Value room_for_difference(const Value& top) { return where(top > 0x1p1022, 0.5, full_like(top, 1)); }

Rescaled::Rescaled(const Value& terms, std::optional<Value> first, std::optional<Value> down)
    : terms_(terms), first_(std::move(first)), down_(std::move(down)), x_(down_ ? terms * *down_ : terms) {}

Rescaled Rescaled::plain(const Value& x, const Axes& axes, bool rescale, double eps) {
  if (!rescale) return {x, {}, {}};
  const Value top = max(abs(x), axes, true);
  if (outweighs_tiny_squares(eps)) return {x, {}, scale_down(top)};
  const Value up = scale_up(top);
  return {x * up, up, scale_down(top)};
}

// Tiny values are scaled up first, since their mean could be subnormal. Huge ones are scaled down only as far
// as their deviations ask, so that eps still counts in a row of equal values.
Rescaled Rescaled::centred(const Value& x, const Axes& axes, bool rescale, double eps) {
  if (!rescale) return {x - mean(x, axes, true), {}, {}};
  const Value top = max(abs(x), axes, true), room = room_for_difference(top);
  const Value first = outweighs_tiny_squares(eps) ? room : room * scale_up(top);
  const Value scaled = x * first;
  const Value deviations = scaled - mean(scaled, axes, true);
  return {deviations, first, scale_down(max(abs(deviations), axes, true))};
}

Value Rescaled::times(const Value& factor) const {
  const Value product = terms_ * factor;
  return down_ ? product * *down_ : product;
}

Value Rescaled::times_scale(Value value) const {
  if (first_) value = value * *first_;
  return down_ ? value * *down_ : value;
}

Value Rescaled::over_scale(Value value) const {
  if (first_) value = value / *first_;
  return down_ ? value / *down_ : value;
}

}  // namespace halfulp::idioms
