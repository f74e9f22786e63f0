#include <algorithm>
#include <cmath>
#include <limits>

#include "onnx/import/operators.hpp"
#include "tensor/shape.hpp"
#include "tensor/storage.hpp"

namespace halfulp::onnx {
namespace {

/// The row-major positions among x's leading axes that the last axis of `indices` names. The first `batch`
/// axes are shared by both.
Value flat_positions(const Site& n, const Value& x, const Value& indices, int64_t batch) {
  n.require(batch >= 0 && batch < indices.rank() && batch + indices.extent(-1) <= x.rank() &&
                extents_of(x, 0, batch) == extents_of(indices, 0, batch),
            "the indices do not fit the data");
  const Shape shape = extents_of(indices, 0, indices.rank() - 1);
  Shape outer = extents_of(x, 0, batch);
  const int64_t count = element_count(outer);
  outer.resize(shape.size(), 1);
  Value positions = broadcast(reshape(iota(x, count), outer), shape);
  for (int64_t k = 0; k < indices.extent(-1); ++k) {
    // Looking each index up refuses one that is out of range, and counts a negative one from the end.
    const int64_t extent = x.extent(batch + k);
    const Value index = gather(iota(x, extent), reshape(slice(indices, -1, k, k + 1), shape));
    positions = positions * static_cast<double>(extent) + index;
  }
  return positions;
}

Value gather_nd(const Site& n) {
  const Value& x = n[0];
  const int64_t batch = n.integer("batch_dims", 0);
  const Value positions = flat_positions(n, x, n[1], batch);
  const int64_t used = batch + n[1].extent(-1);
  return gather(reshape(x, joined({element_count(extents_of(x, 0, used))}, extents_of(x, used, x.rank()))),
                positions);
}

/// Rounded down. The quotients and the remainders are summed apart, so that neither sum overflows.
Value scattered_integer_mean(const Value& base, const Value& indices, const Value& updates, int64_t axis) {
  const DType wide = base.dtype() == u64 ? u64 : i64;
  const Value own = cast(base, wide), others = cast(updates, wide);
  const Value sizes = scatter_add(full_like(own, 1), indices, full_like(others, 1), axis);
  const Value shares = gather_elements(sizes, indices, axis);
  const auto summed = [&](primitive::Binary part) {
    const Value first = zip(part, own, sizes);
    return scatter_add(first, indices, zip(part, others, shares), axis);
  };
  const Value quotients = summed(primitive::Binary::div), rest = summed(primitive::Binary::fmod);
  return cast(quotients + (rest - mod(rest, sizes)) / sizes, base.dtype());
}

Value scattered(const Site& n, const Value& base, const Value& indices, const Value& updates, int64_t axis) {
  const std::string kind = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (kind == "none") return scatter(base, indices, updates, axis);
  if (kind == "mean" && !is_floating(base.dtype()))
    return scattered_integer_mean(base, indices, updates, axis);
  if (kind == "mean") return halfulp::apply("scatter_mean", {base, indices, updates}, {{"axis", axis}});
  const std::string reduction = kind == "add" ? "sum" : kind == "mul" ? "prod" : kind;
  return halfulp::apply("scatter_reduce", {base, indices, updates}, {{"kind", reduction}, {"axis", axis}});
}

Value scatter_elements(const Site& n) { return scattered(n, n[0], n[1], n[2], n.axis(n[0], 0)); }

Value scatter_nd(const Site& n) {
  const Value& x = n[0];
  const Value positions = flat_positions(n, x, n[1], 0);
  const int64_t used = n[1].extent(-1);
  const Shape row = extents_of(x, used, x.rank());
  n.require(n[2].shape() == joined(positions.shape(), row), "the updates do not fit the indices");
  const Shape rows{positions.size(), element_count(row)};
  const Value base = reshape(x, {element_count(extents_of(x, 0, used)), rows[1]});
  const Value indices = broadcast(reshape(positions, {rows[0], 1}), rows);
  return reshape(scattered(n, base, indices, reshape(n[2], rows), 0), x.shape());
}

Value tensor_scatter(const Site& n) {
  const Value &cache = n[0], &update = n.ranked(1, cache.rank(), cache.rank());
  const int64_t axis = n.axis(cache, -2);
  n.require(axis > 0, "the axis is the batch's");
  Value rows = positions_along(cache, update.extent(axis), axis, cache.rank());
  if (n.has(2)) rows = rows + unsqueeze(n.ranked(2, 1, 1), axis_range(1, cache.rank()));
  if (n.choice("mode", {"linear", "circular"}) == "circular") {
    rows = mod(rows, static_cast<double>(cache.extent(axis)));
  }
  return scatter(cache, broadcast(rows, update.shape()), update, axis);
}

Value one_hot(const Site& n) {
  const double depth = n.known_real(1);
  n.require(depth >= 1 && depth <= INT32_MAX && n[2].shape() == Shape{2},
            "the depth or the values are wrong");
  const auto count = static_cast<int64_t>(depth);
  const Value indices = unsqueeze(cast(n[0], i64), {n.integer("axis", -1)});
  const Value classes = positions_along(indices, count, n.axis(indices, -1), indices.rank());
  const Value hot = equal(classes, where(indices < 0.0, indices + static_cast<double>(count), indices));
  return where(hot, slice(n[2], 0, 1, 2), slice(n[2], 0, 0, 1));
}

Value triangle(const Site& n) {
  const int64_t diagonal = std::clamp<int64_t>(n.has(1) ? n.known_integer(1) : 0, INT32_MIN, INT32_MAX);
  return n.flag("upper", true) ? triu(n[0], diagonal) : tril(n[0], diagonal);
}

Items largest_k(const Site& n) {
  const TopK top =
      top_k(n[0], n.has(1) ? n.known_integer(1) : n.integer("k"), n.axis(n[0], -1), n.flag("largest", true));
  return {top.values, top.indices};
}

Value reverse_sequence(const Site& n) {
  const Value& x = n.ranked(0, 2, any_rank);
  const int64_t time = n.integer("time_axis", 0), batch = n.integer("batch_axis", 1);
  n.require((time == 0 && batch == 1) || (time == 1 && batch == 0), "the axes must be 0 and 1");
  Shape shape(x.rank(), 1);
  shape[batch] = x.extent(batch);
  const Value lengths = reshape(n[1], shape), steps = positions_along(x, x.extent(time), time, x.rank());
  return gather_elements(x, broadcast(where(steps < lengths, lengths - 1.0 - steps, steps), x.shape()), time);
}

/// The row-major positions where it is not zero.
Shape known_positions(const Site& n, const Value& x) {
  require_memory(8.0 * static_cast<double>(x.size() * (x.rank() + 1)));
  const Tensor values = n.known(cast(x, boolean));
  Shape positions;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.at(i) != 0) positions.push_back(i);
  }
  return positions;
}

Value non_zero(const Site& n) {
  const Value& x = n[0];
  const Shape positions = known_positions(n, x);
  const int64_t count = std::ssize(positions);
  Shape indices(x.rank() * count);
  for (int64_t i = 0; i < count; ++i) {
    const Shape index = index_of(positions[i], x.shape());
    for (int64_t axis = 0; axis < x.rank(); ++axis) indices[axis * count + i] = index[axis];
  }
  return n.constant(Tensor::of_integers({x.rank(), count}, indices));
}

/// The input, flattened unless an axis is given, and that axis.
std::pair<Value, int64_t> along_or_flat(const Site& n) {
  if (n.has("axis")) return {n[0], n.axis(n[0])};
  return {reshape(n[0], {n[0].size()}), 0};
}

Value compress(const Site& n) {
  const auto [x, axis] = along_or_flat(n);
  return gather(x, n.constant(known_positions(n, n.ranked(1, 1, 1))), axis);
}

Items unique(const Site& n) {
  const auto [x, axis] = along_or_flat(n);
  const int64_t count = x.extent(axis);
  require_memory(100.0 * static_cast<double>(std::max(x.size(), count)));
  Axes order = axis_range(0, x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Tensor slices = n.known(permute(x, order));

  // Keys that order as the elements do, with NaN last.
  const auto key_at = [&](int64_t i) -> std::pair<double, int64_t> {
    const double value = slices.at(i);
    if (std::isnan(value)) return {std::numeric_limits<double>::infinity(), 1};
    return {value, is_floating(x.dtype()) ? 0 : slices.integer_at(i)};
  };
  std::map<std::vector<std::pair<double, int64_t>>, Shape> occurrences;
  const int64_t width = count == 0 ? 0 : x.size() / count;
  for (int64_t i = 0; i < count; ++i) {
    std::vector<std::pair<double, int64_t>> key(width);
    for (int64_t k = 0; k < width; ++k) key[k] = key_at(i * width + k);
    occurrences[key].push_back(i);
  }
  std::vector<Shape> groups;
  groups.reserve(occurrences.size());
  for (const auto& [key, group] : occurrences) groups.push_back(group);
  if (!n.flag("sorted", true)) std::sort(groups.begin(), groups.end());

  Shape firsts, inverse(count), sizes;
  for (const Shape& group : groups) {
    for (const int64_t i : group) inverse[i] = std::ssize(firsts);
    firsts.push_back(group[0]);
    sizes.push_back(std::ssize(group));
  }
  const Value indices = n.constant(firsts);
  return {gather(x, indices, axis), indices, n.constant(inverse), n.constant(sizes)};
}

constexpr Operator indexing_table[] = {
    {"Compress", 2, "axis", compress},
    {"Gather", 2, "axis", +[](const Site& n) { return gather(n[0], n[1], n.axis(n[0], 0)); }},
    {"GatherElements", 2, "axis",
     +[](const Site& n) { return gather_elements(n[0], n[1], n.axis(n[0], 0)); }},
    {"GatherND", 2, "batch_dims", gather_nd},
    {"NonZero", 1, "", non_zero},
    {"OneHot", 3, "axis", one_hot},
    {"ReverseSequence", 2, "batch_axis time_axis", reverse_sequence},
    {"Scatter", 3, "axis", scatter_elements},
    {"ScatterElements", 3, "axis reduction", scatter_elements},
    {"ScatterND", 3, "reduction", scatter_nd},
    {"TensorScatter", 3, "axis mode", tensor_scatter},
    {"TopK", 2, "axis k largest sorted", largest_k},
    {"Trilu", 2, "upper", triangle},
    {"Unique", 1, "axis sorted", unique},
};

}  // namespace

Operators indexing_operators() { return indexing_table; }

}  // namespace halfulp::onnx
