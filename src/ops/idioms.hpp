#pragma once

#include <functional>
#include <limits>

#include <halfulp/ops.hpp>

// Small pieces that recipes and rules share. Those on floats are for use inside a recipe, in f64.
namespace halfulp::idioms {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double largest = std::numeric_limits<double>::max();

/// A constant of rank 0 in the dtype of `like`.
Value number(const Value& like, double value);
/// Computed, not written out, so that it is the real number under `ideal`.
Value pi(const Value& like);
/// x with each infinity replaced by the largest finite value, so that its product with a vanishing tail is a
/// zero of the right sign.
Value finite(const Value& x);
/// |x|, as a branch on the sign: a formula that holds on both sides then keeps its derivatives at 0.
Value unsigned_part(const Value& x);
/// sin(pi/2 * quarters / n) in f64. The angle is reduced in integers, and the rational values, 0, 1/2 and 1,
/// are exact.
Value sine_of_quarters(const Value& quarters, std::int64_t n);

/// sums(x) / divisors, for a linear function `sums`. Its gradient divides last too, by a `common` multiple of
/// the divisors. A sum of thirds is often an exact tie, which only the cap on precision would decide.
Value divided_last(const Value& x, const std::function<Value(const Value&)>& sums, const Value& divisors,
                   const Value& common);

// These have closed-form rules, which keep higher derivatives accurate near 0 and finite in the tails.
Value sech_squared(const Value& x);
/// sigmoid(x) * sigmoid(-x)
Value sigmoid_slope(const Value& x);
/// exp(-rate * x^2)
Value gaussian(const Value& x, double rate);
Value one_minus_square(const Value& x);

// What softmax, log_softmax and logsumexp share.
/// x less its largest value along `axis`. A +inf counts as the largest finite value, which gives the limit.
Value below_top(const Value& x, std::int64_t axis);
/// The sum along `axis` less one, rounded once. If one term is 1, it is the sum of the others.
Value sum_less_one(const Value& terms, std::int64_t axis);
/// The logarithm of the sum along `axis`, accurate also where one term is 1 and the others are tiny.
Value log_of_sum(const Value& terms, std::int64_t axis);
/// `softmax` along the last axis, or if the scores `hide` keys `safe_softmax`, as flash attention computes
/// it.
Value attention_weights(const Value& scores, bool hide);

/// `shape` with extent 1 along `axes`.
Shape kept_shape(Shape shape, const Axes& axes);
/// `shape` without `axes`, or `kept_shape`.
Shape reduced_shape(const Shape& shape, const Axes& axes, bool keep);
/// The product of the extents along `axes`.
std::int64_t extent_over(const Shape& shape, const Axes& axes);
/// A vector as a value of `rank` that runs along `axis`.
Value along(const Value& vector, std::int64_t axis, std::int64_t rank);
/// 0, 1, ... along one axis of a shape of this rank whose other extents are 1.
Value positions_along(const Value& like, std::int64_t count, std::int64_t axis, std::int64_t rank,
                      DType dtype = i64);
/// The extents of axes [first, last).
Shape extents_of(const Value& x, std::int64_t first, std::int64_t last);
/// The extents before the last two.
Shape batch_of(const Value& matrices);
Shape joined(Shape first, const Shape& second);
/// The operands broadcast to one shape. `operation` starts the message if they do not fit.
Values broadcast_together(std::string_view operation, Values operands);
/// x with `axes` moved to the end and merged into one.
Value merged_last(const Value& x, const Axes& axes);
/// Undoes `merged_last` of a value of `shape`.
Value unmerged(const Value& merged, const Shape& shape, const Axes& axes);
/// For each element, the product of those before it along `axis`, by doubling.
Value products_before(const Value& x, std::int64_t axis);
/// Indices into an axis of `extent`, as i64, with each negative one moved out of range, so that it is refused
/// and does not count from the end.
Value non_negative_index(const Value& indices, std::int64_t extent);
/// A whole number, or an integer value with one element, as an i64 value of rank 0.
Value whole_number(std::string_view operation, const Value& like, const Operand& number);
/// Fills in the lists that were left empty, for `rank` spatial axes.
Window completed(Window window, std::size_t rank);
/// From the first tap to the last, along one axis.
std::int64_t span_of(const Window& window, std::size_t axis);

}  // namespace halfulp::idioms
