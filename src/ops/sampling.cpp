// Operations that read an image at computed coordinates.
#include <algorithm>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/rules/rules.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

enum class Filter : int64_t { nearest, linear, cubic };
enum class Outside : int64_t { zeros, border, mirror_at_centres, mirror_at_edges };

/// The elements that a coordinate reads along one axis, and their weights. The first axis lists them.
struct Taps {
  Value index, weight;
};

Taps taps_at(const Value& coordinate, Filter filter) {
  if (filter == Filter::nearest) return {stack({round(coordinate)}), stack({full_like(coordinate, 1)})};
  const Value base = floor(coordinate), t = coordinate - base, u = 1.0 - t;
  if (filter == Filter::linear) return {stack({base, base + 1.0}), stack({u, t})};
  // Keys' cubic with a = -3/4.
  const auto inner = [](const Value& near, const Value& far) {
    return far * (1.0 + near - 1.25 * near * near);
  };
  return {stack({base - 1.0, base, base + 1.0, base + 2.0}),
          stack({-0.75 * t * u * u, inner(t, u), inner(u, t), -0.75 * u * t * t})};
}

Value brought_inside(const Value& index, double extent, Outside outside) {
  if (outside == Outside::zeros || outside == Outside::border || extent == 1)
    return clip(index, 0.0, extent - 1);
  const double mirror = outside == Outside::mirror_at_centres ? 2 * extent - 2 : 2 * extent - 1;
  const Value phase = mod(index, outside == Outside::mirror_at_centres ? mirror : mirror + 1);
  return minimum(phase, mirror - phase);
}

/// x[n, c, image...] at the points whose coordinates along each axis of the image are [n, points]. The
/// result is [n, c, points].
Value sample(const Value& x, const Values& coordinates, Filter filter, Outside outside) {
  const int64_t batch = x.extent(0), channels = x.extent(1), points = coordinates[0].extent(1);
  // The taps of all axes, combined: [taps, n, points].
  Value position = x.constant(Tensor::filled({i64, {1, batch, points}}, 0));
  Value weight = x.constant(Tensor::filled({f64, {1, batch, points}}, 1));
  Value inside = x.constant(Tensor::filled({boolean, {1, batch, points}}, 1));
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const auto extent = static_cast<double>(x.extent(2 + axis));
    // Past these bounds all taps are outside, so an infinite coordinate reads what a large one does.
    const bool mirrored = outside == Outside::mirror_at_centres || outside == Outside::mirror_at_edges;
    const Taps taps =
        taps_at(mirrored ? coordinates[axis] : clip(coordinates[axis], -4.0, extent + 3), filter);
    const Shape shape{position.extent(0) * taps.index.extent(0), batch, points};
    const Value index = brought_inside(taps.index, extent, outside);
    position = reshape(unsqueeze(position, {1}) * extent + cast(index, i64), shape);
    weight = reshape(unsqueeze(weight, {1}) * taps.weight, shape);
    inside = reshape(unsqueeze(inside, {1}) & equal(index, taps.index), shape);
  }
  const int64_t count = position.extent(0);
  const auto by_channel = [](const Value& taps) { return unsqueeze(transpose(taps, 0, 1), {1}); };
  const Value planes = reshape(x, {batch, channels, element_count(extents_of(x, 2, x.rank()))});
  const Value index =
      broadcast(reshape(by_channel(position), {batch, 1, count * points}), {batch, channels, count * points});
  Value values = reshape(gather_elements(planes, index, 2), {batch, channels, count, points});
  if (outside == Outside::zeros) values = where(by_channel(inside), values, 0.0);
  return sum(values * by_channel(weight), 2);
}

template <bool InElements>
Value grid_sample_recipe(const Call& c) {
  if (c[0].rank() < 3 || c[1].rank() != c[0].rank() || c[1].extent(0) != c[0].extent(0) ||
      c[1].extent(-1) != c[0].rank() - 2) {
    refuse_shapes(InElements ? "sample_at" : "grid_sample", c.operands(),
                  "the grid does not fit the image; expected [n, channels, image...] x [n, points..., axes]");
  }
  const bool corners = c.integer("align_corners") != 0;
  const auto filter = static_cast<Filter>(c.integer("mode"));
  auto outside = static_cast<Outside>(c.integer("padding"));
  if (outside == Outside::mirror_at_centres && !corners) outside = Outside::mirror_at_edges;
  const int64_t rank = c[0].rank();
  const Shape points = extents_of(c[1], 1, rank - 1);
  Values coordinates;
  for (int64_t axis = 2; axis < rank; ++axis) {
    // The grid gives the last axis first.
    const Value unit =
        reshape(slice(c[1], -1, rank - 1 - axis, rank - axis), {c[1].extent(0), element_count(points)});
    const auto extent = static_cast<double>(c[0].extent(axis));
    coordinates.push_back(InElements ? unit : (unit * (corners ? extent - 1 : extent) + (extent - 1)) / 2.0);
  }
  return reshape(sample(c[0], coordinates, filter, outside), joined(extents_of(c[0], 0, 2), points));
}

Value affine_grid_recipe(const Call& c) {
  const Shape& image = c.integers("size");
  const int64_t rank = std::ssize(image);
  if (c[0].rank() != 3 || extents_of(c[0], 1, 3) != Shape{rank, rank + 1}) {
    refuse_shapes("affine_grid", {c[0]}, "expected [n, axes, axes + 1], and a size for each axis");
  }
  for (const int64_t extent : image) require_bounded("affine_grid", "size", extent, 0);
  const bool corners = c.integer("align_corners") != 0;
  Values columns;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const auto extent = static_cast<double>(image[axis]);
    const Value twice = 2.0 * positions_along(c[0], image[axis], axis, rank, f64);
    const Value unit =
        corners && extent == 1 ? twice - 1.0 : (twice - (extent - 1)) / (corners ? extent - 1 : extent);
    columns.push_back(broadcast(unit, image));
  }
  columns.push_back(c[0].constant(Tensor::filled({f64, image}, 1)));
  const Value points = reshape(stack(columns, -1), {element_count(image), rank + 1});
  return reshape(matmul(points, c[0], {.b = true}), joined(joined({c[0].extent(0)}, image), {rank}));
}

/// [n, channels, taps * positions]: what each tap of each window reads, when moved by its offset.
Value deformed_columns(const Value& x, const Value& offsets, const Window& window, int64_t groups) {
  const int64_t rank = x.rank() - 2, rows = x.extent(0) * groups;
  const Shape positions = extents_of(offsets, 2, offsets.rank());
  const Value by_axis = reshape(offsets, {rows, element_count(window.size), rank, element_count(positions)});
  Values coordinates;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value tap =
        positions_along(x, window.size[axis], axis, 2 * rank) * static_cast<double>(window.dilation[axis]);
    const Value start =
        positions_along(x, positions[axis], rank + axis, 2 * rank) * static_cast<double>(window.stride[axis]);
    const Value regular =
        broadcast(tap + start - static_cast<double>(window.pad_before[axis]), joined(window.size, positions));
    const Value offset = reshape(slice(by_axis, 2, axis, axis + 1), {rows, regular.size()});
    coordinates.push_back(offset + cast(reshape(regular, {regular.size()}), f64));
  }
  const Value grouped = reshape(x, joined({rows, x.extent(1) / groups}, extents_of(x, 2, x.rank())));
  return sample(grouped, coordinates, Filter::linear, Outside::zeros);
}

Value deform_conv_recipe(const Call& c) {
  constexpr std::string_view name = "deform_conv";
  const Shape groups{require_bounded(name, "groups", c.integer("groups")),
                     require_bounded(name, "offset_groups", c.integer("offset_groups"))};
  if (c[0].rank() < 3 || c[1].rank() != c[0].rank() || c[1].extent(1) * groups[0] != c[0].extent(1) ||
      c[1].extent(0) % groups[0] != 0 || c[0].extent(1) % groups[1] != 0) {
    refuse_shapes(name, {c[0], c[1]}, "the filter or the groups do not fit the image");
  }
  const int64_t rank = c[0].rank() - 2;
  Window window = window_in(c, rank);
  window.size = extents_of(c[1], 2, rank + 2);
  const Shape places = rules::window_positions(name, window, extents_of(c[0], 2, rank + 2));
  const auto require_shape = [&](const Value& operand, const Shape& shape) {
    if (operand.shape() != shape) refuse_shapes(name, {operand}, "expected " + to_string(shape));
  };
  const int64_t taps = groups[1] * element_count(window.size);
  require_shape(c[2], joined({c[0].extent(0), taps * rank}, places));
  require_shape(c[3], {c[1].extent(0)});
  if (c.size() == 5) require_shape(c[4], joined({c[0].extent(0), taps}, places));

  const int64_t batch = c[0].extent(0), out = c[1].extent(0);
  const Shape positions = extents_of(c[2], 2, c[2].rank());
  Value columns = deformed_columns(c[0], c[2], window, groups[1]);
  if (c.size() == 5) columns = columns * reshape(c[4], {columns.extent(0), 1, columns.extent(2)});
  const Value weights =
      reshape(c[1], {groups[0], out / groups[0], element_count(extents_of(c[1], 1, c[1].rank()))});
  columns = reshape(columns, {batch, groups[0], weights.extent(2), element_count(positions)});
  const Value sums = matmul_add(weights, columns, reshape(c[3], {groups[0], out / groups[0], 1}));
  return reshape(sums, joined({batch, out}, positions));
}

Value deform_conv(const Arguments& a) {
  const Shape channels = extents_of(a[1], 0, std::min<int64_t>(a[1].rank(), 1));
  Values operands{a[0], a[1], a[2],
                  a.optional(3) ? a[3] : a[0].constant(Tensor::filled({a[0].dtype(), channels}, 0))};
  if (a.optional(4)) operands.push_back(a[4]);
  return record_builtin("deform_conv", operands,
                        with_attributes_of(a.window(), {{"groups", a.integer("groups")},
                                                        {"offset_groups", a.integer("offset_groups")}}));
}

/// The mean of the samples in each bin of one box (x1, y1, x2, y2) of an image [1, c, h, w].
Value roi_align_recipe(const Call& c) {
  const Value &image = c[0], &box = c[1];
  const Shape &bins = c.integers("size"), &counts = c.integers("samples");
  if (image.rank() != 4 || bins.size() != 2 || counts.size() != 2)
    refuse_shapes("roi_align", {image}, "expected two spatial axes");
  const bool half_pixel = c.integer("half_pixel") != 0;
  const Shape points{bins[0] * counts[0], bins[1] * counts[1]};
  const auto flat = [&](const Value& v) { return reshape(broadcast(v, points), {1, element_count(points)}); };
  Values coordinates, near;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Value start = slice(box, 0, 1 - axis, 2 - axis) * c.real("scale");
    const Value span = slice(box, 0, 3 - axis, 4 - axis) * c.real("scale") - start;
    // Divided last, so that a sample exactly on the image's edge stays there.
    const Value place = positions_along(box, points[axis], axis, 2, f64) + 0.5;
    const Value offset = (half_pixel ? span : maximum(span, 1.0)) * place / static_cast<double>(points[axis]);
    coordinates.push_back(flat((half_pixel ? start - 0.5 : start) + offset));
    const Value from_start = coordinates.back() >= -1.0;
    near.push_back(from_start & (coordinates.back() <= static_cast<double>(image.extent(2 + axis))));
  }
  const Value samples = sample(image, coordinates, Filter::linear, Outside::border);
  const Shape binned{image.extent(1), bins[0], counts[0], bins[1], counts[1]};
  return mean(reshape(where(near[0] & near[1], samples, 0.0), binned), {2, 4});
}

/// A composite for each box, since each has its own number of samples.
Value roi_align(const Arguments& a) {
  constexpr std::string_view name = "roi_align";
  const Value &x = a[0], &boxes = a[1];
  if (x.rank() != 4 || a[2].rank() != 1 || boxes.shape() != Shape{a[2].size(), 4}) {
    refuse_shapes(name, {x, boxes, a[2]}, "expected [n, channels, h, w] x [boxes, 4] x [boxes]");
  }
  const Shape bins = a.integers("size", 2), samples = a.integers("samples");
  const int64_t count = boxes.extent(0), given = std::ssize(samples);
  if (bins.size() != 2 || (given != 1 && given != 2 && given != 2 * count)) {
    refuse_shapes(name, {x, boxes},
                  "the size is for two axes, and the samples for those, or for those of each box");
  }
  for (const int64_t extent : bins) require_bounded(name, "size", extent);
  for (const int64_t extent : samples) require_bounded(name, "samples", extent, 0);
  const auto zeros = [&](const Shape& outer) {
    return x.constant(Tensor::filled({x.dtype(), joined(outer, bins)}, 0));
  };
  if (count == 0) return zeros({0, x.extent(1)});
  Values results;
  for (int64_t i = 0; i < count; ++i) {
    const Shape counts{samples[2 * i % given], samples[(2 * i + 1) % given]};
    if (counts[0] == 0 || counts[1] == 0) {
      results.push_back(zeros({x.extent(1)}));
      continue;
    }
    const Values operands{gather(x, slice(a[2], 0, i, i + 1)), reshape(slice(boxes, 0, i, i + 1), {4})};
    results.push_back(record_builtin(name, operands,
                                     {{"size", bins},
                                      {"samples", counts},
                                      {"scale", a.real("scale")},
                                      {"half_pixel", a.integer("half_pixel")}}));
  }
  return stack(results);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::sampling>() {
  using namespace parameters;
  using A = const Arguments&;
  const auto sampling = [](Recipe recipe, std::string_view summary) -> Builtin {
    return {std::move(recipe),
            summary,
            Form::layer,
            {{"x"}, {.name = "grid", .low = -2, .high = 4}},
            {choice("mode", {"nearest", "linear", "cubic"}).or_else("linear"),
             choice("padding", {"zeros", "border", "reflection"}).or_else("zeros"), flag("align_corners")},
            {{{"mode", "cubic"}, {"padding", "reflection"}}},
            {{{1, 2, 2, 3}, {1, 1, 2, 2}}}};
  };
  return {
      sampling(
          {"grid_sample", grid_sample_recipe<false>},
          "x[n, channels, image...] at grid[n, points..., axes], which runs from -1 to 1, last axis first"),
      sampling({"sample_at", grid_sample_recipe<true>}, "the same, with a grid that counts elements from 0"),
      {{"affine_grid", affine_grid_recipe},
       "the grid of an image of `size`, mapped by theta[n, axes, axes + 1]",
       Form::layer,
       {{"theta"}},
       {integers("size"), flag("align_corners")}},
      layer({"deform_conv", deform_conv_recipe},
            "conv, with each tap moved by its offsets and multiplied by its mask",
            {{"x"}, {"filter"}, {"offsets"}, {"bias"}, {"mask", true}},
            {with_window({value("x"), value("filter"), value("offsets"), value("bias").or_absent(),
                          value("mask").or_absent()},
                         {integer("groups", 1), integer("offset_groups", 1)}, false),
             [](A a) { return atomically(a[0], [&] { return deform_conv(a); }); }}),
      layer({"roi_align", roi_align_recipe},
            "for each box (x1, y1, x2, y2) of x[index], the mean of `samples` points along each axis of each "
            "of `size` bins",
            {{"image"}, {"box"}},
            {{value("x"), value("boxes"), indices("indices"), integers("size"),
              integers("samples").or_else(int64_t{2}), real("scale").or_else(1.0), flag("half_pixel", true)},
             [](A a) { return atomically(a[0], [&] { return roi_align(a); }); }}),
  };
}

}  // namespace halfulp
