#pragma once

#include <optional>

#include <halfulp/ops.hpp>

// For recipes that square their operands. The square of a narrower float always fits in f64; that of an f64
// may overflow or vanish though the result is in range.
namespace halfulp::idioms {

/// A power of two that brings magnitudes up to `top` to where their squares, and sums of those, are in range.
/// It is 1 for ordinary values.
Value scale_for_squares(const Value& top);
/// The same, but never above 1, and 1 unless the operands were of `dtype` f64.
Value shrinking(DType dtype, const Value& top);
/// 1/2 where the difference of two magnitudes up to `top` could overflow, else 1.
Value room_for_difference(const Value& top);

/// Terms times a power of two that is the same along the axes over which their squares are summed. Without
/// `rescale` that is 1, and takes no steps. Squares that are to be added to `eps` may vanish beside it.
class Rescaled {
 public:
  static Rescaled plain(const Value& x, const Axes& axes, bool rescale, double eps = 0);
  /// The deviations of x from its mean.
  static Rescaled centred(const Value& x, const Axes& axes, bool rescale, double eps = 0);

  const Value& x() const { return x_; }
  /// x() * factor, in an order in which a small term beside huge ones does not underflow.
  Value times(const Value& factor) const;
  Value times_scale(Value value) const;
  Value over_scale(Value value) const;

 private:
  Rescaled(const Value& terms, std::optional<Value> first, std::optional<Value> down);

  Value terms_;                        // times `first_`
  std::optional<Value> first_, down_;  // the scale is their product
  Value x_;
};

}  // namespace halfulp::idioms
