#include <algorithm>

#include <fmt/core.h>

#include <halfulp/limits.hpp>
#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/buffer.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace primitive;

Slice whole_of(const Value& x) { return {Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()}; }

Value sliced(const Value& x, Slice slice) {
  return slice == whole_of(x) ? x : apply_primitive(std::move(slice), {x});
}

void require_amounts(const Value& x, const Shape& before, const Shape& after) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    refuse_shapes("pad", {x}, "it needs one amount before and one after for each axis");
  }
  const std::int64_t most = limits().elements;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::min(before[axis], after[axis]) < -most || std::max(before[axis], after[axis]) > most ||
        x.shape()[axis] + before[axis] + after[axis] < 0) {
      refuse_shapes("pad", {x},
                    fmt::format("it cannot be padded by {} and {}", to_string(before), to_string(after)));
    }
  }
}

/// What the negative amounts leave of x.
Value cropped(const Value& x, const Shape& before, const Shape& after) {
  Slice kept = whole_of(x);
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t extent = x.shape()[axis];
    kept.start[axis] = std::clamp<std::int64_t>(-before[axis], 0, extent);
    kept.shape[axis] = std::clamp(extent + after[axis], kept.start[axis], extent) - kept.start[axis];
  }
  return sliced(x, std::move(kept));
}

std::int64_t border_source(std::int64_t position, std::int64_t extent, Border border) {
  if (border == Border::edge || extent == 1) return std::clamp<std::int64_t>(position, 0, extent - 1);
  const std::int64_t period = border == Border::wrap ? extent : 2 * extent - 2;
  const std::int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

}  // namespace

Value reshape(const Value& x, Shape shape) {
  return atomically(x, [&] {
    if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
      const std::string asked = to_string(shape);
      *open = 1;
      const bool negative = std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; });
      const std::int64_t known = negative ? 0 : element_count(shape);
      if (known == 0 || x.size() % known != 0)
        refuse_shapes("reshape", {x}, "no one extent completes " + asked);
      *open = x.size() / known;
    }
    return shape == x.shape() ? x : apply_primitive(Reshape{std::move(shape)}, {x});
  });
}

Value permute(const Value& x, Axes order) {
  return atomically(x, [&] {
    for (std::int64_t& axis : order) axis = normal_axis("permute", axis, x.shape());
    return order == axis_range(0, x.rank()) ? x : apply_primitive(Permute{std::move(order)}, {x});
  });
}

Value transpose(const Value& x, std::int64_t first, std::int64_t second) {
  return atomically(x, [&] {
    Axes order = axis_range(0, x.rank());
    std::swap(order[normal_axis("transpose", first, x.shape())],
              order[normal_axis("transpose", second, x.shape())]);
    return permute(x, std::move(order));
  });
}

Value squeeze(const Value& x, const std::optional<Axes>& axes) {
  return atomically(x, [&] {
    if (!axes) {
      Shape shape = x.shape();
      std::erase(shape, 1);
      return reshape(x, std::move(shape));
    }
    const Axes dropped = normal_axes("squeeze", *axes, x.shape());
    if (idioms::kept_shape(x.shape(), dropped) != x.shape()) {
      refuse_shapes("squeeze", {x}, fmt::format("not all of the axes {} have extent 1", to_string(*axes)));
    }
    return reshape(x, idioms::reduced_shape(x.shape(), dropped, false));
  });
}

Value unsqueeze(const Value& x, const Axes& axes) {
  return atomically(x, [&] {
    Shape padded = x.shape();
    padded.resize(padded.size() + axes.size(), 1);
    element_count(padded);
    Shape shape = x.shape();
    for (const std::int64_t axis : normal_axes("unsqueeze", axes, padded))
      shape.insert(shape.begin() + axis, 1);
    return reshape(x, std::move(shape));
  });
}

Value broadcast(const Value& x, const Shape& shape) {
  return shape == x.shape() ? x : apply_primitive(Broadcast{shape}, {x});
}

Value broadcast_like(const Value& x, const Value& reference) { return broadcast(x, reference.shape()); }

Value slice(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t stop, std::int64_t step) {
  return atomically(x, [&] {
    axis = normal_axis("slice", axis, x.shape());
    if (step == 0) refuse_shapes("slice", {x}, "the step cannot be 0");
    const std::int64_t extent = x.shape()[axis];
    step = std::clamp(step, -extent - 1, extent + 1);
    const std::int64_t lowest = step > 0 ? 0 : -1;
    const auto bound = [&](std::int64_t index) {
      return std::clamp(index < 0 ? index + extent : index, lowest, lowest + extent);
    };
    const std::int64_t span = (bound(stop) - bound(start)) * (step > 0 ? 1 : -1);
    Slice part = whole_of(x);
    part.shape[axis] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
    if (span > 0) part.start[axis] = bound(start);
    if (part.shape[axis] > 1) part.step[axis] = step;
    return sliced(x, std::move(part));
  });
}

Value flip(const Value& x, const Over& axes) {
  return atomically(x, [&] {
    Slice reversed = whole_of(x);
    for (const std::int64_t axis : axes.resolve("flip", x.shape())) {
      if (x.shape()[axis] < 2) continue;
      reversed.start[axis] = x.shape()[axis] - 1;
      reversed.step[axis] = -1;
    }
    return sliced(x, std::move(reversed));
  });
}

Value pad(const Value& x, const Shape& before, const Shape& after, const Operand& fill) {
  return atomically(x, fill.value().value_or(x), [&] {
    require_amounts(x, before, after);
    Value kept = cropped(x, before, after);
    Pad padding{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      padding.shape[axis] += before[axis] + after[axis];
      padding.start[axis] = std::clamp<std::int64_t>(before[axis], 0, padding.shape[axis]);
    }
    if (padding.shape == kept.shape() && !fill.value()) return kept;
    return apply_primitive(std::move(padding),
                           {kept, fill.value() ? *fill.value() : idioms::number(x, fill.number())});
  });
}

Value pad(const Value& x, const Shape& before, const Shape& after, Border border) {
  return atomically(x, [&] {
    require_amounts(x, before, after);
    Value result = x;
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      if (before[axis] == 0 && after[axis] == 0) continue;
      const std::int64_t extent = x.shape()[axis];
      if (extent == 0) refuse_shapes("pad", {x}, "an empty axis has no border to repeat");
      TensorBuffer sources({i64, {extent + before[axis] + after[axis]}});
      for (std::int64_t i = 0; i < sources.size(); ++i) {
        sources.set_bits(i, border_source(i - before[axis], extent, border));
      }
      result = gather(result, x.constant(std::move(sources).finish()), axis);
    }
    return result;
  });
}

Value concat(const Values& parts, std::int64_t axis) {
  if (parts.empty()) throw ShapeError("concat: there are no parts");
  return atomically(parts[0], [&] {
    // A part's rule adds up the extents before it, so very many parts are joined in a tree.
    constexpr std::ptrdiff_t widest = 256;
    if (std::ssize(parts) <= widest)
      return apply_primitive(Concat{normal_axis("concat", axis, parts[0].shape())}, parts);
    Values groups;
    for (std::ptrdiff_t first = 0; first < std::ssize(parts); first += widest) {
      groups.push_back(
          concat({parts.begin() + first, parts.begin() + std::min(first + widest, std::ssize(parts))}, axis));
    }
    return concat(groups, axis);
  });
}

Values split(const Value& x, const Shape& extents, std::int64_t axis) {
  return atomically(x, [&] {
    const std::int64_t whole = x.shape()[normal_axis("split", axis, x.shape())];
    Values parts;
    std::int64_t start = 0;
    for (const std::int64_t extent : extents) {
      if (extent < 0 || extent > whole - start) break;
      parts.push_back(slice(x, axis, start, start + extent));
      start += extent;
    }
    if (parts.size() != extents.size() || start != whole) {
      refuse_shapes("split", {x},
                    fmt::format("the extents {} do not add up to {}", to_string(extents), whole));
    }
    return parts;
  });
}

Value stack(const Values& parts, std::int64_t axis) {
  if (parts.empty()) throw ShapeError("stack: there are no parts");
  return atomically(parts[0], [&] {
    Values raised;
    for (const Value& part : parts) {
      Recorder::require_same(parts[0], part);
      require_same_type("stack", parts[0], part);
      raised.push_back(unsqueeze(part, {axis}));
    }
    return concat(raised, axis);
  });
}

Value tile(const Value& x, const Shape& repeats) {
  return atomically(x, [&] {
    if (std::ssize(repeats) != x.rank()) refuse_shapes("tile", {x}, "it needs one count for each axis");
    Shape spaced, repeated;
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      if (repeats[axis] != 1) {
        spaced.push_back(1);
        repeated.push_back(repeats[axis]);
      }
      spaced.push_back(x.shape()[axis]);
      repeated.push_back(x.shape()[axis]);
    }
    const Value copies = broadcast(reshape(x, std::move(spaced)), repeated);
    Shape tiled = x.shape();
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) tiled[axis] *= repeats[axis];
    return reshape(copies, std::move(tiled));
  });
}

Value update_slice(const Value& base, const Value& update, const Shape& start, Shape step) {
  return atomically(base, update, [&] {
    require_same_dtype("update_slice", base, update);
    if (step.empty()) step.assign(base.rank(), 1);
    const Pad place{start, std::move(step), base.shape()};
    const Value placed = apply_primitive(place, {update, idioms::number(update, 0)});
    // The rule keeps the mask, so a loop of updates is spared the axes that each of them fills.
    Pad cover = place;
    Shape part = update.shape();
    for (std::int64_t axis = 0; axis < base.rank(); ++axis) {
      if (part[axis] == 0 || part[axis] != cover.shape[axis]) continue;
      part[axis] = cover.shape[axis] = cover.step[axis] = 1;
      cover.start[axis] = 0;
    }
    const Value covered = apply_primitive(cover, {base.constant(Tensor::filled({boolean, part}, 1)),
                                                  base.constant(Tensor::scalar(0, boolean))});
    return where(covered, placed, base);
  });
}

}  // namespace halfulp
