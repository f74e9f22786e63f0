#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"

namespace halfulp::rules {
namespace {

using idioms::joined;

Shape leading(const Shape& shape, std::size_t count) { return {shape.begin(), shape.begin() + count}; }
Shape after(const Shape& shape, std::size_t count) { return {shape.begin() + count, shape.end()}; }

void require_factors(std::string_view name, Operands operands) {
  require_count(name, operands, 2, 3);
  require_domain(name, operands[0], Domain::numbers);
  for (const Value& operand : operands) require_same_dtype(name, operands[0], operand);
}

TensorType with_addend(std::string_view name, Operands operands, Shape result) {
  if (operands.size() == 3 && operands[2].shape() != result) {
    refuse_shapes(name, operands, "the addend must have the result's shape, " + to_string(result));
  }
  return {operands[0].dtype(), std::move(result)};
}

/// The two sides that a convolution computes `side` from, in the order of its operands.
std::array<Conv::Side, 2> sides_given(Conv::Side side) {
  using enum Conv::Side;
  if (side == response) return {image, filter};
  return side == image ? std::array{response, filter} : std::array{image, response};
}

bool every_window_has_a_tap(const Window& window, std::size_t axis, std::int64_t extent) {
  const std::int64_t positions = window.positions(axis, extent);
  const std::int64_t dilation = window.dilation[axis];
  const auto has_tap = [&](std::int64_t position) {
    const std::int64_t start = position * window.stride[axis] - window.pad_before[axis];
    const std::int64_t tap = start >= 0 ? 0 : (dilation - 1 - start) / dilation;
    return tap < window.size[axis] && start + tap * dilation < extent;
  };
  if (!has_tap(0) || !has_tap(positions - 1)) return false;
  // Between the ends, a window can only miss an image that fits between two of its taps.
  for (std::int64_t position = 1; dilation > extent && position < positions; ++position) {
    if (!has_tap(position)) return false;
  }
  return true;
}

void require_unpadded(std::string_view name, const Window& window, Operands operands) {
  const auto is_padded = [](const Shape& pads) { return std::ranges::count(pads, 0) != std::ssize(pads); };
  if (is_padded(window.pad_before) || is_padded(window.pad_after)) {
    refuse_shapes(name, operands, "the primitive takes no padding");
  }
}

}  // namespace

void require_window(std::string_view operation, const Window& window, const Shape& extents) {
  constexpr std::int64_t most = std::int64_t{1} << 30;  // so that their products cannot overflow
  const auto require = [&](const Shape& list, std::int64_t least, const char* what) {
    const auto outside = [&](std::int64_t entry) { return entry < least || entry > most; };
    if (list.size() != extents.size() || std::ranges::any_of(list, outside)) {
      throw ShapeError(
          fmt::format("{}: the {} {} needs one entry from {} to 2^30 for each axis of the image {}",
                      operation, what, to_string(list), least, to_string(extents)));
    }
  };
  element_count(extents);
  require(window.size, 1, "window");
  require(window.stride, 1, "stride");
  require(window.dilation, 1, "dilation");
  require(window.pad_before, 0, "padding");
  require(window.pad_after, 0, "padding");
}

Shape window_positions(std::string_view operation, const Window& window, const Shape& extents) {
  require_window(operation, window, extents);
  Shape positions;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    positions.push_back(window.positions(axis, extents[axis]));
  if (std::ranges::count(positions, 0) > 0) {
    throw ShapeError(fmt::format("{}: the window {} with dilation {} is larger than the padded image {}",
                                 operation, to_string(window.size), to_string(window.dilation),
                                 to_string(extents)));
  }
  return positions;
}

TensorType shape(const MatMul& /*product*/, Operands operands) {
  require_factors("matmul", operands);
  const Shape& a = operands[0].shape();
  const Shape& b = operands[1].shape();
  if (a.size() < 2 || a.size() != b.size() || !std::equal(a.begin(), a.end() - 2, b.begin())) {
    refuse_shapes("matmul", operands, "the operands must be equally many matrices");
  }
  if (a.back() != b[b.size() - 2]) refuse_shapes("matmul", operands.first(2), "the inner extents differ");
  Shape result = a;
  result.back() = b.back();
  return with_addend("matmul", operands, std::move(result));
}

Value derivative(const MatMul& /*product*/, const Edge& edge) {
  if (edge.position == 0) return apply_primitive(MatMul{}, {edge.g, transpose(edge.operands[1])});
  if (edge.position == 1) return apply_primitive(MatMul{}, {transpose(edge.operands[0]), edge.g});
  return edge.g;
}

TensorType shape(const Conv& conv, Operands operands) {
  using enum Conv::Side;
  const std::string_view name = conv.side == image ? "conv_transpose" : "conv";
  require_factors(name, operands);
  const Shape positions = window_positions(name, conv.window, conv.image_extents);
  const Shape& first = operands[0].shape();
  const Shape& second = operands[1].shape();
  if (positions.empty() || first.size() != positions.size() + 2 || second.size() != first.size()) {
    refuse_shapes(name, operands, "each operand needs two leading axes and the same spatial ones");
  }
  std::int64_t channels = first[1];
  const std::int64_t outputs = conv.side == filter ? second[1] : second[0];
  if (conv.groups < 1 || (conv.side == image && __builtin_mul_overflow(second[1], conv.groups, &channels)) ||
      channels % conv.groups != 0 || outputs % conv.groups != 0) {
    refuse_shapes(name, operands, fmt::format("the channels do not divide into {} groups", conv.groups));
  }
  const auto shape_of = [&](Conv::Side side) {
    if (side == image) return joined({first[0], channels}, conv.image_extents);
    if (side == filter) return joined({outputs, channels / conv.groups}, conv.window.size);
    return joined({first[0], outputs}, positions);
  };
  const std::array given = sides_given(conv.side);
  if (first != shape_of(given[0]) || second != shape_of(given[1])) {
    refuse_shapes(name, operands.first(2),
                  fmt::format("the channels or extents differ; expected {} x {}",
                              to_string(shape_of(given[0])), to_string(shape_of(given[1]))));
  }
  return with_addend(name, operands, shape_of(conv.side));
}

// The form is linear in each side, so an operand's cotangent is that side computed from the other two.
Value derivative(const Conv& conv, const Edge& edge) {
  if (edge.position == 2) return edge.g;
  Conv transposed = conv;
  transposed.side = sides_given(conv.side).at(edge.position);
  Values operands;
  for (const Conv::Side side : sides_given(transposed.side)) {
    operands.push_back(side == conv.side ? edge.g : edge.operands[1 - edge.position]);
  }
  return apply_primitive(std::move(transposed), operands);
}

TensorType shape(const MaxPool& pool, Operands operands) {
  require_count("max_pool", operands, 1, 1);
  const Value& x = operands[0];
  require_domain("max_pool", x, Domain::numbers);
  if (x.rank() < 3)
    refuse_shapes("max_pool", operands, "it needs a batch axis, a channel axis and spatial axes");
  const Shape extents = after(x.shape(), 2);
  const Shape positions = window_positions("max_pool", pool.window, extents);
  Shape result = joined(leading(x.shape(), 2), positions);
  element_count(result);
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (!every_window_has_a_tap(pool.window, axis, extents[axis])) {
      refuse_shapes("max_pool", operands, "a window lies wholly in the padding; pad less");
    }
  }
  return {pool.indices ? i64 : x.dtype(), std::move(result)};
}

Value derivative(const MaxPool& pool, const Edge& edge) {
  const Value& x = edge.operand();
  const auto planes = [](const Value& of) {
    return reshape(of, joined(leading(of.shape(), 2), {element_count(after(of.shape(), 2))}));
  };
  const Value winners = planes(apply_primitive(MaxPool{pool.window, true}, {x}));
  const Value zeros = planes(zeros_like(x));
  return reshape(scatter_add(zeros, winners, planes(edge.g), 2), x.shape());
}

TensorType shape(const Unfold& unfold, Operands operands) {
  require_count("unfold", operands, 1, 1);
  require_unpadded("unfold", unfold.window, operands);
  const Shape& x = operands[0].shape();
  if (unfold.window.size.size() > x.size()) refuse_shapes("unfold", operands, "the window has more axes");
  const std::size_t batch = x.size() - unfold.window.size.size();
  const Shape positions = window_positions("unfold", unfold.window, after(x, batch));
  return {operands[0].dtype(), joined(joined(leading(x, batch), positions), unfold.window.size)};
}

Value derivative(const Unfold& unfold, const Edge& edge) {
  const Shape& x = edge.operand().shape();
  return apply_primitive(Fold{unfold.window, after(x, x.size() - unfold.window.size.size())}, {edge.g});
}

TensorType shape(const Fold& fold, Operands operands) {
  require_count("fold", operands, 1, 1);
  require_domain("fold", operands[0], Domain::numbers);
  require_unpadded("fold", fold.window, operands);
  const Shape& x = operands[0].shape();
  const Shape tail = joined(window_positions("fold", fold.window, fold.image_extents), fold.window.size);
  if (tail.size() > x.size() || after(x, x.size() - tail.size()) != tail) {
    refuse_shapes("fold", operands, "the last axes must be the positions and the taps, " + to_string(tail));
  }
  return {operands[0].dtype(), joined(leading(x, x.size() - tail.size()), fold.image_extents)};
}

Value derivative(const Fold& fold, const Edge& edge) {
  return apply_primitive(Unfold{fold.window}, {edge.g});
}

}  // namespace halfulp::rules
