#include <algorithm>

#include <fmt/core.h>

#include <halfulp/recipe.hpp>

#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"
#include "tensor/shape.hpp"

namespace halfulp::rules {
namespace {

/// That start + i*step lies in `whole` for each index i of `part`.
void require_inside(std::string_view name, const Shape& start, const Shape& step, const Shape& part,
                    const Shape& whole) {
  element_count(part);
  element_count(whole);
  bool inside = start.size() == whole.size() && step.size() == whole.size() && part.size() == whole.size();
  for (std::size_t axis = 0; inside && axis < whole.size(); ++axis) {
    std::int64_t last = 0;
    const bool overflows = __builtin_mul_overflow(part[axis] - 1, step[axis], &last) ||
                           __builtin_add_overflow(last, start[axis], &last);
    // A step or an empty part's start is bounded too, since kernels multiply it by a stride.
    inside = !overflows && step[axis] != 0 && step[axis] >= -whole[axis] - 1 &&
             step[axis] <= whole[axis] + 1 && start[axis] >= 0 && start[axis] <= whole[axis] &&
             (part[axis] == 0 || (last >= 0 && std::max(start[axis], last) < whole[axis]));
  }
  if (!inside) {
    throw ShapeError(fmt::format("{}: {} elements from {} in steps of {} do not lie within {}", name,
                                 to_string(part), to_string(start), to_string(step), to_string(whole)));
  }
}

bool agree_but_along(const Shape& a, const Shape& b, std::int64_t axis) {
  return a.size() == b.size() && idioms::kept_shape(a, {axis}) == idioms::kept_shape(b, {axis});
}

void require_index(std::string_view name, const Value& x, const Value& index, std::int64_t axis) {
  require_axis(name, x, axis);
  if (index.dtype() != i64) throw DTypeError(fmt::format("{}: the primitive takes i64 indices", name));
  if (!agree_but_along(x.shape(), index.shape(), axis)) {
    refuse_shapes(name, {x, index}, fmt::format("the extents differ on an axis other than {}", axis));
  }
}

/// The base and the updates that attain an extreme share it equally.
Value scattered_extreme_rule(const Call& call) {
  const Value &g = call[0], &base = call[1], &index = call[2], &updates = call[3];
  const std::int64_t axis = call.integer("axis");
  const Reduction kind = call.integer("largest") != 0 ? Reduction::max : Reduction::min;
  const Value extreme = scatter_reduce(kind, base, index, updates, axis);
  const Value base_attains = equal(base, extreme) | isnan(base);
  const Value update_attains = equal(updates, gather_elements(extreme, index, axis)) | isnan(updates);
  const Value share = g / scatter_add(cast(base_attains, f64), index, cast(update_attains, f64), axis);
  if (call.integer("operand") == 0) return where(base_attains, share, 0.0);
  return where(update_attains, gather_elements(share, index, axis), 0.0);
}

/// Row i holds the factors of the element that update i goes to: the updates that share it, and ones.
Value scattered_product_rule(const Call& call) {
  const Value &g = call[0], &base = call[1], &index = call[2], &updates = call[3];
  const std::int64_t axis = call.integer("axis");
  if (call.integer("operand") == 0) return scatter_reduce(Reduction::prod, g, index, updates, axis);
  if (updates.size() == 0) return zeros_like(updates);
  const auto last = [&](const Value& x) { return idioms::merged_last(x, {axis}); };
  const Value place = last(mod(index, static_cast<double>(base.extent(axis))));
  const Value position = iota(g, updates.extent(axis));
  const Value is_other = not_equal(unsqueeze(position, {1}), position);
  const Value shares = equal(unsqueeze(place, {-1}), unsqueeze(place, {-2})) & is_other;
  const Value others = prod(where(shares, unsqueeze(last(updates), {-2}), 1.0), -1);
  return gather_elements(g * base, index, axis) * idioms::unmerged(others, updates.shape(), {axis});
}

}  // namespace

TensorType shape(const Reshape& reshape, Operands operands) {
  require_count("reshape", operands, 1, 1);
  if (element_count(reshape.shape) != operands[0].size()) {
    refuse_shapes("reshape", operands, to_string(reshape.shape) + " has another number of elements");
  }
  return {operands[0].dtype(), reshape.shape};
}

Value derivative(const Reshape& /*reshape*/, const Edge& edge) {
  return reshape(edge.g, edge.operand().shape());
}

TensorType shape(const Permute& permute, Operands operands) {
  require_count("permute", operands, 1, 1);
  Axes sorted = permute.order;
  std::sort(sorted.begin(), sorted.end());
  if (sorted != axis_range(0, operands[0].rank())) {
    refuse_shapes("permute", operands, to_string(permute.order) + " does not name each axis once");
  }
  Shape result;
  for (const std::int64_t axis : permute.order) result.push_back(operands[0].shape()[axis]);
  return {operands[0].dtype(), std::move(result)};
}

Value derivative(const Permute& forward, const Edge& edge) {
  Axes back(forward.order.size());
  for (std::int64_t axis = 0; axis < std::ssize(back); ++axis) back[forward.order[axis]] = axis;
  return permute(edge.g, std::move(back));
}

TensorType shape(const Broadcast& broadcast, Operands operands) {
  require_count("broadcast", operands, 1, 1);
  require_broadcasts("broadcast", operands[0], broadcast.shape);
  return {operands[0].dtype(), broadcast.shape};
}

Value derivative(const Broadcast& broadcast, const Edge& edge) {
  const Shape& x = edge.operand().shape();
  const std::int64_t added = std::ssize(broadcast.shape) - std::ssize(x);
  Axes repeated;
  for (std::int64_t axis = 0; axis < std::ssize(broadcast.shape); ++axis) {
    if (broadcast.shape[axis] != (axis < added ? 1 : x[axis - added])) repeated.push_back(axis);
  }
  return reshape(repeated.empty() ? edge.g : sum(edge.g, repeated), x);
}

TensorType shape(const Slice& slice, Operands operands) {
  require_count("slice", operands, 1, 1);
  require_inside("slice", slice.start, slice.step, slice.shape, operands[0].shape());
  return {operands[0].dtype(), slice.shape};
}

Value derivative(const Slice& slice, const Edge& edge) {
  return apply_primitive(Pad{slice.start, slice.step, edge.operand().shape()},
                         {edge.g, idioms::number(edge.g, 0)});
}

TensorType shape(const Pad& pad, Operands operands) {
  require_count("pad", operands, 2, 2);
  require_same_dtype("pad", operands[0], operands[1]);
  if (operands[1].rank() != 0) refuse_shapes("pad", operands, "the fill must have rank 0");
  require_inside("pad", pad.start, pad.step, operands[0].shape(), pad.shape);
  return {operands[0].dtype(), pad.shape};
}

Value derivative(const Pad& pad, const Edge& edge) {
  const Shape& x = edge.operands[0].shape();
  if (edge.position == 0) return apply_primitive(Slice{pad.start, pad.step, x}, {edge.g});
  return sum(update_slice(edge.g, zeros_like(edge.operands[0]), pad.start, pad.step));
}

TensorType shape(const Concat& concat, Operands operands) {
  require_axis("concat", operands[0], concat.axis);
  Shape result = operands[0].shape();
  for (const Value& part : operands.subspan(1)) {
    require_same_dtype("concat", operands[0], part);
    if (!agree_but_along(result, part.shape(), concat.axis)) {
      refuse_shapes("concat", {operands[0], part},
                    fmt::format("the extents differ on an axis other than {}", concat.axis));
    }
    result[concat.axis] += part.shape()[concat.axis];
    element_count(result);
  }
  return {operands[0].dtype(), std::move(result)};
}

Value derivative(const Concat& concat, const Edge& edge) {
  Shape start(edge.g.rank(), 0);
  for (const Value& earlier : edge.operands.first(edge.position))
    start[concat.axis] += earlier.shape()[concat.axis];
  return apply_primitive(Slice{std::move(start), Shape(edge.g.rank(), 1), edge.operand().shape()}, {edge.g});
}

TensorType shape(const Gather& gather, Operands operands) {
  require_count("gather", operands, 2, 2);
  require_index("gather", operands[0], operands[1], gather.axis);
  return {operands[0].dtype(), operands[1].shape()};
}

Value derivative(const Gather& gather, const Edge& edge) {
  return apply_primitive(Scatter{gather.axis}, {zeros_like(edge.operands[0]), edge.operands[1], edge.g});
}

TensorType shape(const Scatter& scatter, Operands operands) {
  require_count("scatter", operands, 3, 3);
  const bool selects = is_extreme(scatter.kind);
  if (!selects && scatter.kind != Reduction::sum && scatter.kind != Reduction::prod) {
    throw ValueError(
        fmt::format("scatter: cannot combine by {}; use sum, prod, max or min", name_of(scatter.kind)));
  }
  require_domain("scatter", operands[0], selects ? Domain::any : Domain::numbers);
  require_index("scatter", operands[0], operands[1], scatter.axis);
  require_same_dtype("scatter", operands[0], operands[2]);
  if (operands[1].shape() != operands[2].shape()) {
    refuse_shapes("scatter", operands, "the indices and the updates differ in shape");
  }
  return operands[0].type();
}

Value derivative(const Scatter& scatter, const Edge& edge) {
  static const Recipe extreme_grad("scatter_extreme_grad", scattered_extreme_rule);
  static const Recipe product_grad("scatter_prod_grad", scattered_product_rule);
  if (scatter.kind == Reduction::sum) {
    return edge.position == 0 ? edge.g : apply_primitive(Gather{scatter.axis}, {edge.g, edge.operands[1]});
  }
  const Values operands{edge.g, edge.operands[0], edge.operands[1], edge.operands[2]};
  Attributes attributes{{"axis", scatter.axis}, {"operand", static_cast<std::int64_t>(edge.position)}};
  if (scatter.kind == Reduction::prod) return product_grad(operands, attributes);
  attributes.push_back({"largest", std::int64_t{scatter.kind == Reduction::max}});
  return extreme_grad(operands, attributes);
}

}  // namespace halfulp::rules
