#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp {

/// The closed set of operations that every numerics gives a meaning to, as plain data. Under `exact` each
/// returns the real-number result of its operands, rounded once. Nothing broadcasts or converts by itself,
/// and axes count from zero. Integers wrap. A computed NaN is the positive quiet one; primitives that only
/// move elements keep their bits.
namespace primitive {

// docs/operations.md says what each function is.
enum class Unary : std::uint8_t {
  neg,
  abs,
  recip,
  sqrt,
  rsqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  sigmoid,
  erf,
  erfc,
  cbrt,
  sign,
  floor,
  ceil,
  trunc,
  round,
  isnan,
  isinf,
  invert,
};

enum class Binary : std::uint8_t {
  add,
  sub,
  mul,
  div,
  pow,
  maximum,
  minimum,
  mod,   ///< has the sign of the divisor, as in Python
  fmod,  ///< has the sign of the dividend, as in C
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
};

enum class Reduction : std::uint8_t {
  sum,
  mean,
  prod,
  max,
  min,  ///< as `maximum` and `minimum`; of nothing, the lowest or highest value of the dtype
  argmax,
  argmin,  ///< one axis; i64; the first NaN, else the first of the numerically equal
};

/// (x)
struct Map {
  Unary function;
  bool operator==(const Map&) const = default;
};
/// (a, b) of one type
struct Zip {
  Binary function;
  bool operator==(const Zip&) const = default;
};
/// (condition, a, b) of one shape
struct Select {
  bool operator==(const Select&) const = default;
};
/// (x). Float to integer truncates and saturates, NaN giving 0; integers wrap; to bool is x != 0.
struct Cast {
  enum class Mode : std::uint8_t {
    rounding,    ///< overflow gives an infinity, or NaN in a format without one
    saturating,  ///< overflow and infinities give the largest finite value
    carrying,    ///< as `rounding`, but made by a recipe or a rule: the identity in real arithmetic
  };
  DType dtype;
  Mode mode = Mode::rounding;
  bool operator==(const Cast&) const = default;
};
/// (x), unchanged, with no cotangent.
struct StopGradient {
  bool operator==(const StopGradient&) const = default;
};

/// (x1, ..., xn) of one type: their sum.
struct AddAll {
  bool operator==(const AddAll&) const = default;
};
/// (x). `axes` ascend; they stay with extent 1 if `keep`.
struct Reduce {
  Reduction kind;
  Axes axes;
  bool keep = false;
  bool operator==(const Reduce&) const = default;
};
/// (x): prefix sums.
struct CumSum {
  std::int64_t axis;
  bool reverse = false;
  bool exclusive = false;
  bool operator==(const CumSum&) const = default;
};
/// (x): for each element, the product of the others along the last axis. The derivative of `prod`.
struct ProdOfOthers {
  bool operator==(const ProdOfOthers&) const = default;
};
/// (x): the i64 indices that sort it stably. NaN is the largest value, and the zeros are equal.
struct ArgSort {
  std::int64_t axis;
  bool descending = false;
  bool operator==(const ArgSort&) const = default;
};

/// (a[..., m, k], b[..., k, n]) or (a, b, addend[..., m, n]), with equal leading extents.
struct MatMul {
  bool operator==(const MatMul&) const = default;
};

/// A sliding window, one entry per spatial axis. Tap t of position p is element p*stride + t*dilation -
/// pad_before. A tap in the padding is no term at all: it is not a zero.
struct Window {
  Shape size, stride, dilation, pad_before, pad_after;
  /// The number of positions along spatial axis `axis` of an image that has `extent` there.
  std::int64_t positions(std::size_t axis, std::int64_t extent) const;
  bool operator==(const Window&) const = default;
};

/// One side of the form sum(image[n, c, tap(p, t)] * filter[o, c within its group, t] * response[n, o, p]),
/// computed from the other two, plus an optional last operand of the result's shape.
struct Conv {
  enum class Side : std::uint8_t {
    response,  ///< (image, filter): convolution
    image,     ///< (response, filter): transposed convolution
    filter,    ///< (image, response)
  };
  Side side;
  Window window;
  std::int64_t groups;
  Shape image_extents;  ///< the spatial ones
  bool operator==(const Conv&) const = default;
};

/// (x[n, c, ...]): the `maximum` of each window, or with `indices` the row-major i64 position in its [n, c]
/// plane of the first NaN, else of the first numerically largest tap. Every window has a tap.
struct MaxPool {
  Window window;
  bool indices = false;
  bool operator==(const MaxPool&) const = default;
};
/// (x[..., image]) to [..., positions, taps], over the last axes. No padding.
struct Unfold {
  Window window;
  bool operator==(const Unfold&) const = default;
};
/// (x[..., positions, taps]) to [..., image]: the sum of the taps on each element. No padding.
struct Fold {
  Window window;
  Shape image_extents;
  bool operator==(const Fold&) const = default;
};

/// (x)
struct Reshape {
  Shape shape;
  bool operator==(const Reshape&) const = default;
};
/// (x): result axis i is axis `order[i]` of x.
struct Permute {
  Axes order;
  bool operator==(const Permute&) const = default;
};
/// (x), as NumPy's broadcast_to.
struct Broadcast {
  Shape shape;
  bool operator==(const Broadcast&) const = default;
};
/// (x): result[i] = x[start + i*step], per axis. A step may be negative.
struct Slice {
  Shape start, step, shape;
  bool operator==(const Slice&) const = default;
};
/// (x, fill of rank 0): result[start + i*step] = x[i], and `fill` elsewhere.
struct Pad {
  Shape start, step, shape;
  bool operator==(const Pad&) const = default;
};
/// (x1, ..., xn)
struct Concat {
  std::int64_t axis;
  bool operator==(const Concat&) const = default;
};

/// (x, index): x with `index` in place of each position along `axis`. The result has the shape of `index`,
/// which is i64 and has x's extents on the other axes. A negative index counts from the end.
struct Gather {
  std::int64_t axis;
  bool operator==(const Gather&) const = default;
};
/// (base, index, updates): each element of `base` combined with all the updates that `Gather` would read from
/// it. `kind` is sum, prod, max or min.
struct Scatter {
  std::int64_t axis;
  Reduction kind = Reduction::sum;
  bool operator==(const Scatter&) const = default;
};

std::string_view name_of(Unary function);
std::string_view name_of(Binary function);
std::string_view name_of(Reduction kind);

inline constexpr int unary_count = static_cast<int>(Unary::invert) + 1;
inline constexpr int binary_count = static_cast<int>(Binary::shift_right) + 1;
inline constexpr int reduction_count = static_cast<int>(Reduction::argmin) + 1;

bool is_comparison(Binary function);
constexpr bool is_sum(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }
constexpr bool is_extreme(Reduction kind) { return kind == Reduction::max || kind == Reduction::min; }
constexpr bool is_index(Reduction kind) { return kind == Reduction::argmax || kind == Reduction::argmin; }

}  // namespace primitive

using Primitive =
    std::variant<primitive::Map, primitive::Zip, primitive::Select, primitive::Cast, primitive::StopGradient,
                 primitive::AddAll, primitive::Reduce, primitive::CumSum, primitive::ProdOfOthers,
                 primitive::ArgSort, primitive::MatMul, primitive::Conv, primitive::MaxPool,
                 primitive::Unfold, primitive::Fold, primitive::Reshape, primitive::Permute,
                 primitive::Broadcast, primitive::Slice, primitive::Pad, primitive::Concat, primitive::Gather,
                 primitive::Scatter>;

/// "exp", "sum", "matmul", ...
std::string_view name_of(const Primitive& primitive);

}  // namespace halfulp
