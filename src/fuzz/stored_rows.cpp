// The formats that are only stored. Their values arise from casts inside a row, and no other row sees them.
#include <algorithm>

#include "fuzz/catalogue.hpp"
#include "ops/scaled_matmul.hpp"

namespace halfulp::fuzzing {
namespace {

using std::int64_t;

/// A quantiser passes no gradient.
Value quantised(const Value& x, DType dtype) {
  return cast(format_of(dtype).is_positive ? abs(stop_gradient(x)) : stop_gradient(x), dtype);
}

Value through(Draw& d, DType dtype) {
  const Value x = any_numbers(d);
  Value levels = cast(is_floating(x.dtype()) ? stop_gradient(x) : x, dtype);
  if (levels.rank() > 0 && d.flag()) levels = concat({flip(levels, -1), levels}, -1);
  return cast(levels, d.one_of({f64, f32, f32, f16, bf16, i8, i32}));
}

/// Of the dtype of `like`, or else quantised to one of `narrow`.
Value operand(Draw& d, const Value& like, const Shape& shape, std::initializer_list<DType> narrow) {
  const Value x = beside(d, like, shape);
  return d.between(0, 2) == 0 ? x : quantised(x, d.one_of(narrow));
}

/// `side` is 0 for the left factor and 1 for the right.
ScaledMatrix any_factor(Draw& d, const Value& like, const Shape& shape, int side) {
  ScaledMatrix factor{operand(d, like, shape, {f8e4m3fn, f8e5m2, f4e2m1, f4e2m1, i4, u4, i8})};
  Shape scales = shape;
  const int64_t blocked_axes = d.between(0, 2);
  for (int axis = 0; axis < 2; ++axis) {
    if (blocked_axes == 2 || (blocked_axes == 1 && axis != side)) {
      factor.block.push_back(d.between(1, 3));
      scales[axis] = (shape[axis] - 1) / factor.block.back() + 1;
    } else if (d.flag()) {
      scales[axis] = 1;
    }
  }
  if (d.between(0, 3) > 0) factor.scale = operand(d, like, scales, {e8m0, e8m0, f8e4m3fn, f32});
  if (d.between(0, 2) == 0) factor.zero_point = operand(d, like, scales, {i4, u4});
  if (d.between(0, 3) == 0) factor.tensor_scale = beside(d, like, {});
  return factor;
}

Value scaled_product(Draw& d) {
  const Value like = floats_shaped(d, {});
  const int64_t rows = d.between(1, 3), inner = d.between(1, 5), columns = d.between(1, 3);
  const ScaledMatrix a = any_factor(d, like, {rows, inner}, 0);
  const ScaledMatrix b = any_factor(d, like, {inner, columns}, 1);
  const auto addend = d.flag() ? std::optional(beside(d, like, narrower(d, {rows, columns}))) : std::nullopt;
  return scaled_matmul(a, b, d.one_of({like.dtype(), like.dtype(), f32, bf16}), addend);
}

}  // namespace

std::vector<FuzzOperation> stored_rows() {
  std::vector<FuzzOperation> rows{{"scaled_matmul", scaled_product}};
  for (const DType dtype : all_dtypes) {
    if (is_storage_only(dtype))
      rows.push_back({"cast_" + std::string(name_of(dtype)), [dtype](Draw& d) { return through(d, dtype); }});
  }
  return rows;
}

}  // namespace halfulp::fuzzing
