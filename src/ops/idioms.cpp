#include "ops/idioms.hpp"

#include <algorithm>

#include <halfulp/recipe.hpp>

#include "ops/declarations.hpp"
#include "ops/require.hpp"
#include "tensor/shape.hpp"

namespace halfulp::idioms {
namespace {

bool contains(const Axes& axes, std::int64_t axis) { return std::ranges::find(axes, axis) != axes.end(); }

Axes others_then(const Axes& axes, std::int64_t rank) {
  Axes order = axis_range(0, rank);
  std::ranges::stable_partition(order, [&](std::int64_t axis) { return !contains(axes, axis); });
  return order;
}

/// e / (1 + e)^2
Value logistic_density(const Value& e) {
  const Value sum = 1.0 + e;
  return e / (sum * sum);
}

}  // namespace

Value number(const Value& like, double value) {
  return like.constant(Tensor::scalar(required_number(like.dtype(), value), like.dtype()));
}

Value pi(const Value& like) { return acos(number(like, -1)); }

Value finite(const Value& x) { return computed_as(minimum(maximum(x, -largest), largest), x); }

Value unsigned_part(const Value& x) { return where(x < 0.0, -x, x); }

// Neither rule is its own recipe's derivative, but `common` cancels between them.
Value divided_last(const Value& x, const std::function<Value(const Value&)>& sums, const Value& divisors,
                   const Value& common) {
  static const Recipe before("before_division", [](const Call& c) { return c[0]; },
                             {[](const Call& c, const Value& g) { return g / c[1]; }, Rule::no_cotangent()});
  static const Recipe after("last_division", [](const Call& c) { return c[0] / c[1]; },
                            {[](const Call& c, const Value& g) { return g * (c[2] / c[1]); },
                             Rule::no_cotangent(), Rule::no_cotangent()});
  return after({sums(before({x, common})), divisors, common});
}

Value sech_squared(const Value& x) {
  static const Recipe recipe(
      "sech_squared",
      [](const Call& call) {
        const Value y = stored(tanh(call[0]));
        return computed_as(4.0 * logistic_density(exp(-2.0 * unsigned_part(call[0]))), 1.0 - y * y);
      },
      {[](const Call& call, const Value& g) { return g * (-2.0 * tanh(call[0]) * sech_squared(call[0])); }});
  return recipe({x});
}

Value sigmoid_slope(const Value& x) {
  static const Recipe recipe(
      "sigmoid_slope",
      [](const Call& call) {
        const Value y = stored(sigmoid(call[0]));
        return computed_as(logistic_density(exp(-unsigned_part(call[0]))), y * (1.0 - y));
      },
      {[](const Call& call, const Value& g) { return g * (tanh(-0.5 * call[0]) * sigmoid_slope(call[0])); }});
  return recipe({x});
}

Value gaussian(const Value& x, double rate) {
  static const Recipe recipe("gaussian",
                             [](const Call& call) { return exp(-call.real("rate") * call[0] * call[0]); },
                             {[](const Call& call, const Value& g) {
                               const double rate = call.real("rate");
                               return g * (-2 * rate * (finite(call[0]) * gaussian(call[0], rate)));
                             }});
  return recipe({x}, {{"rate", rate}});
}

Value one_minus_square(const Value& x) {
  static const Recipe recipe("one_minus_square",
                             [](const Call& call) { return (1.0 - call[0]) * (1.0 + call[0]); },
                             {[](const Call& call, const Value& g) { return g * (-2.0 * call[0]); }});
  return recipe({x});
}

Shape kept_shape(Shape shape, const Axes& axes) {
  for (const std::int64_t axis : axes) shape[axis] = 1;
  return shape;
}

Shape reduced_shape(const Shape& shape, const Axes& axes, bool keep) {
  if (keep) return kept_shape(shape, axes);
  Shape reduced;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!contains(axes, axis)) reduced.push_back(shape[axis]);
  }
  return reduced;
}

std::int64_t extent_over(const Shape& shape, const Axes& axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : axes) count *= shape[axis];
  return count;
}

Value along(const Value& vector, std::int64_t axis, std::int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = vector.size();
  return reshape(vector, std::move(shape));
}

Value merged_last(const Value& x, const Axes& axes) {
  Shape shape = reduced_shape(x.shape(), axes, false);
  shape.push_back(extent_over(x.shape(), axes));
  return reshape(permute(x, others_then(axes, x.rank())), std::move(shape));
}

Value unmerged(const Value& merged, const Shape& shape, const Axes& axes) {
  const Axes order = others_then(axes, std::ssize(shape));
  Shape moved;
  Axes back(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    moved.push_back(shape[order[i]]);
    back[order[i]] = static_cast<std::int64_t>(i);
  }
  return permute(reshape(merged, std::move(moved)), std::move(back));
}

Value non_negative_index(const Value& indices, std::int64_t extent) {
  const Value wide = cast(indices, i64);
  const auto bound = static_cast<double>(extent);
  return where((wide < 0.0) & (wide >= -bound), wide - bound, wide);
}

Value whole_number(std::string_view operation, const Value& like, const Operand& number) {
  if (!number.value()) return like.constant(Tensor::scalar(number.number(), i64));
  const Value& value = *number.value();
  require_domain(operation, value, Domain::integers);
  if (value.size() != 1) refuse_shapes(operation, {value}, "a position is one number");
  return reshape(cast(value, i64), {});
}

Window completed(Window window, std::size_t rank) {
  for (Shape* ones : {&window.size, &window.stride, &window.dilation}) {
    if (ones->empty()) ones->assign(rank, 1);
  }
  for (Shape* zeros : {&window.pad_before, &window.pad_after}) {
    if (zeros->empty()) zeros->assign(rank, 0);
  }
  return window;
}

Value positions_along(const Value& like, std::int64_t count, std::int64_t axis, std::int64_t rank,
                      DType dtype) {
  return along(iota(like, count, dtype), axis, rank);
}

Shape extents_of(const Value& x, std::int64_t first, std::int64_t last) {
  return {x.shape().begin() + first, x.shape().begin() + last};
}

Shape batch_of(const Value& matrices) { return extents_of(matrices, 0, matrices.rank() - 2); }

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values broadcast_together(std::string_view operation, Values operands) {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(operation, shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return operands;
}

std::int64_t span_of(const Window& window, std::size_t axis) {
  return (window.size[axis] - 1) * window.dilation[axis] + 1;
}

}  // namespace halfulp::idioms
