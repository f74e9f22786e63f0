#include <algorithm>
#include <cmath>

#include "onnx/import/operators.hpp"
#include "tensor/shape.hpp"
#include "tensor/views.hpp"

namespace halfulp::onnx {
namespace {

Value stored_constant(const Site& n) {
  const auto is_given = [&](const auto& named) {
    return named.first.starts_with("value") && n.has(named.first);
  };
  n.require(std::ranges::count_if(n.node().attributes, is_given) <= 1, "it has more than one value");
  if (n.has("value_int")) return n.constant(Tensor::of_integers({}, {n.integer("value_int")}));
  if (n.has("value_ints")) return n.constant(n.integers("value_ints"));
  if (n.has("value_float")) return n.constant(Tensor::scalar(n.real("value_float", 0)));
  if (!n.has("value_floats")) return n.constant(n.tensor("value"));
  const std::vector<double> values = n.reals("value_floats");
  return n.constant(Tensor::of({std::ssize(values)}, values));
}

Value constant_of_shape(const Site& n) {
  const Tensor value = n.has("value") ? n.tensor("value") : Tensor::scalar(0);
  n.require(value.size() == 1, "the value must have one element");
  return broadcast(n.constant(reshaped(value, {})), n.known_integers(0));
}

Value shape_of(const Site& n) {
  const int64_t rank = n[0].rank();
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(n.integer("start", 0));
  return n.constant(extents_of(n[0], start, std::max(start, bound(n.integer("end", rank)))));
}

Value range(const Site& n) {
  n.require(n.known_real(2) != 0, "the step is zero");
  double count = std::ceil((n.known_real(1) - n.known_real(0)) / n.known_real(2));
  if (!is_floating(n[0].dtype())) {
    // The ends may be too large for f64 to tell apart.
    const __int128 step = n.known_integer(2);
    const __int128 distance = __int128{n.known_integer(1)} - n.known_integer(0);
    const __int128 steps = (distance + step - (step > 0 ? 1 : -1)) / step;
    count = static_cast<double>(steps);
  }
  n.require(count < 0x1p62, "the range has no end");
  const auto size = static_cast<int64_t>(std::max(count, 0.0));
  const Value start = reshape(n[0], {}), step = reshape(n[2], {});
  if (!is_floating(start.dtype())) return start + iota(start, size, start.dtype()) * step;
  return halfulp::apply("arithmetic_sequence", {start, step}, {{"count", size}});
}

Value eye_like(const Site& n) {
  const Value& x = n.ranked(0, 2, 2);
  const Value diagonal = positions_along(x, x.extent(1), 1, 2) - positions_along(x, x.extent(0), 0, 2);
  return cast(equal(diagonal, n.constant(Shape{n.integer("k", 0)})),
              dtype_of_code(n.integer("dtype", code_of(x.dtype()))));
}

Value reshaping(const Site& n) {
  Shape shape = n.known_integers(1);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !n.flag("allowzero")) shape[axis] = n[0].extent(axis);
  }
  return reshape(n[0], shape);
}

Value flatten(const Site& n) {
  const Value& x = n[0];
  const int64_t axis = n.integer("axis", 1) == x.rank() ? x.rank() : n.axis(x, 1);
  return reshape(x, {element_count(extents_of(x, 0, axis)), element_count(extents_of(x, axis, x.rank()))});
}

Value squeezing(const Site& n) {
  const std::optional<Axes> axes = n.listed("axes", 1);
  return squeeze(n[0], axes && !axes->empty() ? axes : std::nullopt);
}

Value unsqueezing(const Site& n) {
  return unsqueeze(n[0], n.has(1) ? n.known_integers(1) : n.integers("axes"));
}

Value transposing(const Site& n) {
  const Axes ascending = axis_range(0, n[0].rank());
  return permute(n[0], n.integers("perm", Axes(ascending.rbegin(), ascending.rend())));
}

Items splitting(const Site& n) {
  const int64_t axis = n.axis(n[0], 0);
  const int64_t count = std::ssize(n.node().outputs), extent = n[0].extent(axis);
  n.require(count > 0 && n.integer("num_outputs", count) == count, "the number of outputs is wrong");
  Shape extents = n.listed("split", 1).value_or(Shape{});
  if (extents.empty()) {
    n.require(n.opset() >= 18 || extent % count == 0, "the parts cannot be equal");
    const int64_t part = (extent + count - 1) / count;
    for (int64_t i = 0; i < count; ++i) extents.push_back(std::clamp<int64_t>(extent - i * part, 0, part));
  }
  n.require(std::ssize(extents) == count, "the parts and the outputs differ in number");
  const Values parts = split(n[0], extents, axis);
  return {parts.begin(), parts.end()};
}

/// The given axes counted from zero, in their order; if there are none, the first `count`.
Axes chosen_axes(const Site& n, const std::optional<Axes>& given, int64_t count) {
  Axes axes = given.value_or(axis_range(0, count));
  normal_axes(n.op_type(), axes, n[0].shape());
  for (int64_t& axis : axes) axis = normal_axis(n.op_type(), axis, n[0].shape());
  return axes;
}

Value slicing(const Site& n) {
  const Value& x = n[0];
  const Shape starts = n.has(1) ? n.known_integers(1) : n.integers("starts");
  const Shape ends = n.has(2) ? n.known_integers(2) : n.integers("ends");
  const Axes axes = chosen_axes(n, n.listed("axes", 3), std::ssize(starts));
  const Shape steps = n.has(4) ? n.known_integers(4) : Shape(starts.size(), 1);
  n.require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
            "the starts, ends, axes and steps differ in number");
  primitive::Slice window{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    n.require(steps[i] != 0, "a step is zero");
    const int64_t extent = x.extent(axes[i]);
    if (extent == 0) continue;
    const int64_t step = std::clamp(steps[i], -extent, extent);
    const auto bound = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + extent : index, least, step > 0 ? extent : extent - 1);
    };
    const int64_t start = bound(starts[i], 0), end = bound(ends[i], step > 0 ? 0 : -1);
    const int64_t count = std::max<int64_t>(0, (end - start + step - (step > 0 ? 1 : -1)) / step);
    window.start[axes[i]] = count > 0 ? start : 0;
    window.step[axes[i]] = step;
    window.shape[axes[i]] = count;
  }
  return apply_primitive(window, {x});
}

Value padding(const Site& n) {
  const Value& x = n[0];
  const Axes axes = chosen_axes(n, n.listed("axes", 3), x.rank());
  const Shape pads =
      n.bounded("pads", n.has(1) ? n.known_integers(1) : n.integers("pads"), 2 * axes.size(), INT32_MIN);
  Shape before(x.rank()), after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const std::string mode = n.choice("mode", {"constant", "edge", "reflect", "wrap"});
  if (mode == "constant") {
    return pad(x, before, after,
               n.has(2) && n[2].size() > 0 ? Operand(reshape(n[2], {})) : n.real("value", 0));
  }
  // The border that is repeated is that of what the negative pads leave.
  Shape crop_before = before, crop_after = after;
  for (Shape* crop : {&crop_before, &crop_after}) {
    for (int64_t& amount : *crop) amount = std::min<int64_t>(amount, 0);
  }
  for (Shape* growth : {&before, &after}) {
    for (int64_t& amount : *growth) amount = std::max<int64_t>(amount, 0);
  }
  return pad(pad(x, crop_before, crop_after), before, after,
             mode == "edge"   ? Border::edge
             : mode == "wrap" ? Border::wrap
                              : Border::reflect);
}

Value center_crop_pad(const Site& n) {
  const Value& x = n[0];
  const Axes axes = chosen_axes(n, n.listed("axes", 2), x.rank());
  const Shape extents = n.bounded("the shape", n.known_integers(1), axes.size(), 0);
  Shape before(x.rank()), after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = extents[i] - x.extent(axes[i]);
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  return pad(x, before, after);
}

Value depth_to_space(const Site& n) {
  const Value& x = n.ranked(0, 4, 4);
  const int64_t block = n.bounded("blocksize", {n.integer("blocksize")}, 1, 1)[0];
  const int64_t batch = x.extent(0), depth = x.extent(1) / block / block, h = x.extent(2), w = x.extent(3);
  const Value blocks = n.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? permute(reshape(x, {batch, block, block, depth, h, w}), {0, 3, 4, 1, 5, 2})
                           : permute(reshape(x, {batch, depth, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {batch, depth, h * block, w * block});
}

Value space_to_depth(const Site& n) {
  const Value& x = n.ranked(0, 4, 4);
  const int64_t block = n.bounded("blocksize", {n.integer("blocksize")}, 1, 1)[0];
  const int64_t batch = x.extent(0), depth = x.extent(1), h = x.extent(2) / block, w = x.extent(3) / block;
  const Axes order =
      n.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  const Value blocks = permute(reshape(x, {batch, depth, h, block, w, block}), order);
  return reshape(blocks, {batch, depth * block * block, h, w});
}

constexpr Operator layout_table[] = {
    {"CenterCropPad", 2, "axes", center_crop_pad},
    {"Concat", any_number, "axis", +[](const Site& n) { return concat(n.tensors(), n.integer("axis")); }},
    {"Constant", 0, "value value_float value_floats value_int value_ints", stored_constant},
    {"ConstantOfShape", 1, "value", constant_of_shape},
    {"DepthToSpace", 1, "blocksize mode", depth_to_space},
    {"Expand", 2, "",
     +[](const Site& n) {
       return broadcast(n[0], broadcast_shapes("Expand", n[0].shape(), n.known_integers(1)));
     }},
    {"EyeLike", 1, "dtype k", eye_like},
    {"Flatten", 1, "axis", flatten},
    {"Pad", 4, "mode pads value", padding},
    {"Range", 3, "stash_type", range},
    {"Reshape", 2, "allowzero", reshaping},
    {"Shape", 1, "start end", shape_of},
    {"Size", 1, "", +[](const Site& n) { return n.constant(Tensor::of_integers({}, {n[0].size()})); }},
    {"Slice", 5, "axes ends starts", slicing},
    {"SpaceToDepth", 1, "blocksize mode", space_to_depth},
    {"Split", 2, "axis num_outputs split", splitting},
    {"Squeeze", 2, "axes", squeezing},
    {"Tile", 2, "",
     +[](const Site& n) { return tile(n[0], n.bounded("repeats", n.known_integers(1), n[0].rank(), 0)); }},
    {"Transpose", 1, "perm", transposing},
    {"Unsqueeze", 2, "axes", unsqueezing},
};

}  // namespace

Operators layout_operators() { return layout_table; }

}  // namespace halfulp::onnx
