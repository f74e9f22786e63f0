#include <algorithm>
#include <cmath>

#include "onnx/import/operators.hpp"
#include "onnx/import/windows.hpp"
#include "tensor/shape.hpp"
#include "tensor/storage.hpp"

// Operators that read an image at computed coordinates, and the selection of boxes that goes with them.
namespace halfulp::onnx {
namespace {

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

Value grid_sample(const Site& n) {
  const Value &x = n.ranked(0, 3, any_rank), &grid = n.ranked(1, x.rank(), x.rank());
  n.require(grid.extent(0) == x.extent(0) && grid.extent(-1) == x.rank() - 2,
            "the grid does not fit the image");
  const bool corners = n.flag("align_corners");
  const std::string mode = n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  const Filter filter = mode == "nearest"         ? Filter::nearest
                        : mode.ends_with("cubic") ? Filter::cubic
                                                  : Filter::linear;
  const Outside outside = padding == "zeros"    ? Outside::zeros
                          : padding == "border" ? Outside::border
                          : corners             ? Outside::mirror_at_centres
                                                : Outside::mirror_at_edges;
  const Attributes attributes{{"filter", static_cast<int64_t>(filter)},
                              {"outside", static_cast<int64_t>(outside)},
                              {"align_corners", int64_t{corners}}};
  return composite("grid_sample", {x, grid}, attributes, [=](const Call& c) {
    const int64_t rank = c[0].rank();
    const Shape points = extents_of(c[1], 1, rank - 1);
    Values coordinates;
    for (int64_t axis = 2; axis < rank; ++axis) {
      // The grid gives the last axis first, from -1 to 1.
      const Value unit =
          reshape(slice(c[1], -1, rank - 1 - axis, rank - axis), {c[1].extent(0), element_count(points)});
      const auto extent = static_cast<double>(c[0].extent(axis));
      coordinates.push_back((unit * (corners ? extent - 1 : extent) + (extent - 1)) / 2.0);
    }
    return reshape(sample(c[0], coordinates, filter, outside), joined(extents_of(c[0], 0, 2), points));
  });
}

Value affine_grid(const Site& n) {
  const Value& theta = n.ranked(0, 3, 3);
  const int64_t rank = theta.extent(1);
  const Shape size = n.bounded("size", n.known_integers(1), rank + 2, 0), image(size.begin() + 2, size.end());
  const bool corners = n.flag("align_corners");
  return composite(
      "affine_grid", {theta}, {{"image", image}, {"align_corners", int64_t{corners}}}, [=](const Call& c) {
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
      });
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

Value deformable_convolution(const Site& n) {
  const Value &x = n.ranked(0, 3, any_rank), &filter = n.ranked(1, x.rank(), x.rank());
  const Window window = window_of(n, extents_of(x, 2, x.rank()), extents_of(filter, 2, x.rank()));
  const Shape groups = n.bounded("the groups", {n.integer("group", 1), n.integer("offset_group", 1)}, 2, 1);
  const Value bias = n.has(3) ? n[3] : n.constant(Tensor::filled({x.dtype(), {filter.extent(0)}}, 0));
  Values operands{x, filter, n.ranked(2, x.rank(), x.rank()), bias};
  if (n.has(4)) operands.push_back(n[4]);
  return composite("deform_conv", operands, {{"groups", groups}}, [=](const Call& c) {
    const int64_t batch = c[0].extent(0), out = c[1].extent(0);
    const Shape positions = extents_of(c[2], 2, c[2].rank());
    Value columns = deformed_columns(c[0], c[2], window, groups[1]);
    if (c.size() == 5) columns = columns * reshape(c[4], {columns.extent(0), 1, columns.extent(2)});
    const Value weights =
        reshape(c[1], {groups[0], out / groups[0], element_count(extents_of(c[1], 1, c[1].rank()))});
    columns = reshape(columns, {batch, groups[0], weights.extent(2), element_count(positions)});
    const Value sums = matmul_add(weights, columns, reshape(c[3], {groups[0], out / groups[0], 1}));
    return reshape(sums, joined({batch, out}, positions));
  });
}

struct Alignment {
  Shape bins;
  double scale;
  bool half_pixel;
};

/// The mean of `counts` samples in each bin of one box (x1, y1, x2, y2) of an image [1, c, h, w].
Value aligned_box(const Value& image, const Value& box, const Alignment& how, const Shape& counts) {
  const Shape points{how.bins[0] * counts[0], how.bins[1] * counts[1]};
  const auto flat = [&](const Value& v) { return reshape(broadcast(v, points), {1, element_count(points)}); };
  Values coordinates, near;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Value start = slice(box, 0, 1 - axis, 2 - axis) * how.scale;
    const Value span = slice(box, 0, 3 - axis, 4 - axis) * how.scale - start;
    // Divided last, so that a sample exactly on the image's edge stays there.
    const Value place = positions_along(box, points[axis], axis, 2, f64) + 0.5;
    const Value offset =
        (how.half_pixel ? span : maximum(span, 1.0)) * place / static_cast<double>(points[axis]);
    coordinates.push_back(flat((how.half_pixel ? start - 0.5 : start) + offset));
    const Value from_start = coordinates.back() >= -1.0;
    near.push_back(from_start & (coordinates.back() <= static_cast<double>(image.extent(2 + axis))));
  }
  const Value samples = sample(image, coordinates, Filter::linear, Outside::border);
  const Shape binned{image.extent(1), how.bins[0], counts[0], how.bins[1], counts[1]};
  return mean(reshape(where(near[0] & near[1], samples, 0.0), binned), {2, 4});
}

/// [boxes, (x, y)]: about one sample for each pixel. An empty box has none, and its bins are zeros.
Value samples_per_bin(const Value& boxes, const Alignment& how) {
  const Value corners = carried_to(boxes, f64), starts = slice(corners, 1, 0, 2);
  const Value spans = (slice(corners, 1, 2, 4) - starts) * how.scale;
  const Value bins = boxes.constant(Tensor::of_integers({2}, {how.bins[1], how.bins[0]}));
  const Value counts = cast(ceil(spans / cast(bins, f64)), i64);
  return maximum(counts, how.half_pixel ? 0.0 : 1.0);
}

Value roi_align(const Site& n) {
  n.choice("mode", {"avg"});
  const Value &x = n.ranked(0, 4, 4), &boxes = n.ranked(1, 2, 2);
  const int64_t count = boxes.extent(0), ratio = n.integer("sampling_ratio", 0);
  n.require(boxes.extent(1) == 4 && n[2].shape() == Shape{count}, "the boxes do not fit their indices");
  n.require_unrollable(count * 128);
  const bool half_pixel = n.opset() >= 16 && n.choice("coordinate_transformation_mode",
                                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Alignment how{
      n.bounded("the output", {n.integer("output_height", 1), n.integer("output_width", 1)}, 2, 1),
      n.real("spatial_scale", 1), half_pixel};
  if (count == 0) return n.constant(Tensor::filled({x.dtype(), joined({0, x.extent(1)}, how.bins)}, 0));
  const Shape samples = ratio > 0 ? Shape(2 * count, ratio) : n.known(samples_per_bin(boxes, how)).integers();
  Values results;
  for (int64_t i = 0; i < count; ++i) {
    const Shape counts{samples[2 * i + 1], samples[2 * i]};
    if (counts[0] == 0 || counts[1] == 0) {
      results.push_back(n.constant(Tensor::filled({x.dtype(), joined({x.extent(1)}, how.bins)}, 0)));
      continue;
    }
    const Values operands{gather(x, slice(n[2], 0, i, i + 1)), reshape(slice(boxes, 0, i, i + 1), {4})};
    results.push_back(composite("roi_align", operands,
                                {{"samples", n.bounded("sampling_ratio", counts, 2, 1)}},
                                [=](const Call& c) { return aligned_box(c[0], c[1], how, counts); }));
  }
  return stack(results);
}

/// The area of the intersection over that of the union, of boxes given by two corners or by centre and size.
double overlap(const double* a, const double* b, bool centred) {
  double common = 1, area_a = 1, area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto ends = [&](const double* box) -> std::pair<double, double> {
      if (centred) return {box[axis] - box[axis + 2] / 2, box[axis] + box[axis + 2] / 2};
      return std::minmax(box[axis], box[axis + 2]);
    };
    const auto [low_a, high_a] = ends(a);
    const auto [low_b, high_b] = ends(b);
    common *= std::max(0.0, std::min(high_a, high_b) - std::max(low_a, low_b));
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
  }
  return common > 0 ? common / (area_a + area_b - common) : 0;
}

Value non_max_suppression(const Site& n) {
  const int64_t classes = n.ranked(1, 3, 3).extent(1), count = n[1].extent(2);
  n.require(n[0].shape() == Shape{n[1].extent(0), count, 4}, "the boxes do not fit the scores");
  require_memory(32.0 * static_cast<double>(n[0].size() + n[1].size()));
  const std::vector<double> boxes = n.known(n[0]).values(), scores = n.known(n[1]).values();
  const int64_t most = n.has(2) ? n.known_integer(2) : 0;
  const double most_overlap = n.has(3) ? n.known_real(3) : 0,
               least_score = n.has(4) ? n.known_real(4) : -HUGE_VAL;
  const bool centred = n.flag("center_point_box");
  Shape selected;
  for (int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const double *score = &scores[row * count], *box = &boxes[row / classes * count * 4];
    Shape candidates = axis_range(0, count), kept;
    std::erase_if(candidates, [&](int64_t i) { return !(score[i] > least_score); });
    std::sort(candidates.begin(), candidates.end(),
              [&](int64_t i, int64_t j) { return std::pair(-score[i], i) < std::pair(-score[j], j); });
    for (const int64_t i : candidates) {
      const auto hides = [&](int64_t j) { return overlap(box + 4 * i, box + 4 * j, centred) > most_overlap; };
      if (std::ssize(kept) >= most || std::any_of(kept.begin(), kept.end(), hides)) continue;
      kept.push_back(i);
      selected.insert(selected.end(), {row / classes, row % classes, i});
    }
  }
  return n.constant(Tensor::of_integers({std::ssize(selected) / 3, 3}, selected));
}

constexpr Operator table[] = {
    {"AffineGrid", 2, "align_corners", affine_grid},
    {"DeformConv", 5, "dilations group kernel_shape offset_group pads strides", deformable_convolution},
    {"GridSample", 2, "align_corners mode padding_mode", grid_sample},
    {"NonMaxSuppression", 5, "center_point_box", non_max_suppression},
    {"RoiAlign", 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     roi_align},
};

}  // namespace

Operators sampling_operators() { return table; }

}  // namespace halfulp::onnx
