#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <halfulp/primitive.hpp>
#include <halfulp/value.hpp>

// Tensor operations. Axes may count from the end. Operands broadcast as NumPy's do, by explicit nodes, and
// never change dtype silently. docs/operations.md defines each one.
namespace halfulp {

/// A value, or a number that is rounded to the dtype of the value beside it.
class Operand {
 public:
  Operand(const Value& value) : value_(value) {}
  Operand(double number) : number_(number) {}
  const std::optional<Value>& value() const { return value_; }
  double number() const { return number_; }

 private:
  std::optional<Value> value_;
  double number_ = 0;
};

/// Exactly one node, with no broadcasting.
Value apply_primitive(Primitive primitive, const Values& operands);

// Constants on the tape of `like`.
Value full_like(const Value& like, double number);
Value zeros_like(const Value& like);
/// 0, 1, ..., count - 1
Value iota(const Value& like, std::int64_t count, DType dtype = i64);

// Elementwise, one operand.
Value map(primitive::Unary function, const Value& x);
inline Value neg(const Value& x) { return map(primitive::Unary::neg, x); }
inline Value abs(const Value& x) { return map(primitive::Unary::abs, x); }
inline Value recip(const Value& x) { return map(primitive::Unary::recip, x); }
inline Value sqrt(const Value& x) { return map(primitive::Unary::sqrt, x); }
inline Value rsqrt(const Value& x) { return map(primitive::Unary::rsqrt, x); }
inline Value exp(const Value& x) { return map(primitive::Unary::exp, x); }
inline Value expm1(const Value& x) { return map(primitive::Unary::expm1, x); }
inline Value log(const Value& x) { return map(primitive::Unary::log, x); }
inline Value log1p(const Value& x) { return map(primitive::Unary::log1p, x); }
inline Value sin(const Value& x) { return map(primitive::Unary::sin, x); }
inline Value cos(const Value& x) { return map(primitive::Unary::cos, x); }
inline Value tan(const Value& x) { return map(primitive::Unary::tan, x); }
inline Value asin(const Value& x) { return map(primitive::Unary::asin, x); }
inline Value acos(const Value& x) { return map(primitive::Unary::acos, x); }
inline Value atan(const Value& x) { return map(primitive::Unary::atan, x); }
inline Value sinh(const Value& x) { return map(primitive::Unary::sinh, x); }
inline Value cosh(const Value& x) { return map(primitive::Unary::cosh, x); }
inline Value tanh(const Value& x) { return map(primitive::Unary::tanh, x); }
inline Value asinh(const Value& x) { return map(primitive::Unary::asinh, x); }
inline Value acosh(const Value& x) { return map(primitive::Unary::acosh, x); }
inline Value atanh(const Value& x) { return map(primitive::Unary::atanh, x); }
inline Value sigmoid(const Value& x) { return map(primitive::Unary::sigmoid, x); }
inline Value erf(const Value& x) { return map(primitive::Unary::erf, x); }
inline Value erfc(const Value& x) { return map(primitive::Unary::erfc, x); }
inline Value cbrt(const Value& x) { return map(primitive::Unary::cbrt, x); }
inline Value sign(const Value& x) { return map(primitive::Unary::sign, x); }
inline Value floor(const Value& x) { return map(primitive::Unary::floor, x); }
inline Value ceil(const Value& x) { return map(primitive::Unary::ceil, x); }
inline Value trunc(const Value& x) { return map(primitive::Unary::trunc, x); }
inline Value round(const Value& x) { return map(primitive::Unary::round, x); }
inline Value isnan(const Value& x) { return map(primitive::Unary::isnan, x); }
inline Value isinf(const Value& x) { return map(primitive::Unary::isinf, x); }
inline Value invert(const Value& x) { return map(primitive::Unary::invert, x); }
Value isfinite(const Value& x);
/// 1 where x > 0, else 0, in x's dtype.
Value step(const Value& x);
Value stop_gradient(const Value& x);
Value cast(const Value& x, DType dtype, primitive::Cast::Mode mode = primitive::Cast::Mode::rounding);

// Elementwise, more operands.
Value zip(primitive::Binary function, const Operand& a, const Operand& b);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator-(const Value& x);
Value pow(const Operand& base, const Operand& exponent);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value mod(const Operand& a, const Operand& b);
Value fmod(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value not_equal(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator~(const Value& x);
Value shift_left(const Operand& x, const Operand& count);
Value shift_right(const Operand& x, const Operand& count);
/// minimum(maximum(x, low), high)
Value clip(const Value& x, const Operand& low, const Operand& high);
Value where(const Value& condition, const Operand& a, const Operand& b);
/// The sum of the terms, rounded once.
Value add_all(const Values& terms);

// Reductions. No `axes` is all of them; an empty list is none. With `keep` they stay, with extent 1.
class Over {
 public:
  Over() = default;
  Over(std::int64_t axis) : axes_(Axes{axis}) {}
  Over(std::initializer_list<std::int64_t> axes) : axes_(axes) {}
  Over(Axes axes) : axes_(std::move(axes)) {}
  /// Counted from zero, ascending.
  Axes resolve(std::string_view operation, const Shape& shape) const;

 private:
  std::optional<Axes> axes_;
};
Value sum(const Value& x, const Over& axes = {}, bool keep = false);
Value mean(const Value& x, const Over& axes = {}, bool keep = false);
Value prod(const Value& x, const Over& axes = {}, bool keep = false);
Value max(const Value& x, const Over& axes = {}, bool keep = false);
Value min(const Value& x, const Over& axes = {}, bool keep = false);
Value argmax(const Value& x, std::int64_t axis, bool keep = false);
Value argmin(const Value& x, std::int64_t axis, bool keep = false);
Value dot(const Value& a, const Value& b, const Over& axes = {}, bool keep = false);
/// Euclidean.
Value norm(const Value& x, const Over& axes = {}, bool keep = false);
/// Divides by the count less `correction`.
Value variance(const Value& x, const Over& axes = {}, bool keep = false, double correction = 0);
Value logsumexp(const Value& x, const Over& axes = {}, bool keep = false);
Value cumsum(const Value& x, std::int64_t axis, bool reverse = false, bool exclusive = false);

// Layout.
/// One extent may be -1, for what is left.
Value reshape(const Value& x, Shape shape);
Value permute(const Value& x, Axes order);
Value transpose(const Value& x, std::int64_t first = -2, std::int64_t second = -1);
/// No `axes` is all those of extent 1.
Value squeeze(const Value& x, const std::optional<Axes>& axes = {});
/// The axes are those of the result.
Value unsqueeze(const Value& x, const Axes& axes);
Value broadcast(const Value& x, const Shape& shape);
/// Only the shape of `reference` is used.
Value broadcast_like(const Value& x, const Value& reference);
/// As Python's x[start:stop:step] along one axis: negative bounds count from the end, and bounds are clamped.
Value slice(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1);
Value flip(const Value& x, const Over& axes);
/// One amount per axis; a negative one crops. `fill` has rank 0.
Value pad(const Value& x, const Shape& before, const Shape& after, const Operand& fill = 0.0);
enum class Border : std::uint8_t { edge, reflect, wrap };
Value pad(const Value& x, const Shape& before, const Shape& after, Border border);
Value concat(const Values& parts, std::int64_t axis);
Values split(const Value& x, const Shape& extents, std::int64_t axis);
Value stack(const Values& parts, std::int64_t axis = 0);
Value tile(const Value& x, const Shape& repeats);

/// A sliding window over the last axes, one entry per axis. An empty list is all ones, or for padding all
/// zeros.
using primitive::Window;
/// [..., image] to [..., positions, taps], with zeros in the padding.
Value unfold(const Value& x, const Window& window);
/// The transpose of `unfold`: sums the taps back onto an image.
Value fold(const Value& x, const Window& window, const Shape& image_extents);

// Selection and indexing. Indices have any integer dtype, and a negative one counts from the end.
/// Zeros above, or below, the given diagonal of the last two axes.
Value tril(const Value& x, std::int64_t diagonal = 0);
Value triu(const Value& x, std::int64_t diagonal = 0);
/// Stable; NaN is the largest.
Value argsort(const Value& x, std::int64_t axis = -1, bool descending = false);
struct TopK {
  Value values, indices;
};
TopK top_k(const Value& x, std::int64_t k, std::int64_t axis = -1, bool largest = true);
/// NumPy's take: the axes of `indices` replace `axis`.
Value gather(const Value& x, const Value& indices, std::int64_t axis = 0);
/// PyTorch's gather: the result has the shape of `indices`, which has x's rank.
Value gather_elements(const Value& x, const Value& indices, std::int64_t axis);
Value embedding(const Value& table, const Value& ids);
/// `base` plus all the updates that `gather_elements` would read from each element, rounded once.
Value scatter_add(const Value& base, const Value& indices, const Value& updates, std::int64_t axis);
/// The same for sum, prod, max or min.
Value scatter_reduce(primitive::Reduction kind, const Value& base, const Value& indices, const Value& updates,
                     std::int64_t axis);
/// Overwrites instead. Of the updates to one element, the last stands.
Value scatter(const Value& base, const Value& indices, const Value& updates, std::int64_t axis);
/// `base` with base[start + i*step] = update[i], per axis. No `step` is all ones.
Value update_slice(const Value& base, const Value& update, const Shape& start, Shape step = {});

// Contraction. Each result is rounded once, with its addend or bias.
struct Transposes {
  bool a = false, b = false;
};
/// As NumPy's matmul.
Value matmul(const Value& a, const Value& b, Transposes transposes = {});
Value matmul_add(const Value& a, const Value& b, const Value& addend, Transposes transposes = {});
/// x[..., in] times weight[out, in], transposed.
Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias = {});
/// Adds a vector along one axis.
Value bias_add(const Value& x, const Value& bias, std::int64_t axis = -1);
/// One product or one sum is that primitive. An equation of more steps is one composite.
Value einsum(std::string_view equation, const Values& operands);

}  // namespace halfulp
