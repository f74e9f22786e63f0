#include <algorithm>
#include <cmath>

#include "onnx/import/operators.hpp"
#include "ops/signature.hpp"
#include "tensor/shape.hpp"
#include "tensor/storage.hpp"

// Operators that read an image at computed coordinates, and the selection of boxes that goes with them.
namespace halfulp::onnx {
namespace {

Value grid_sample(const Site& n) {
  const std::string mode = n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  return halfulp::apply("grid_sample", {n[0], n[1]},
                        {{"mode", mode.starts_with("bi") ? mode.substr(2) : mode},
                         {"padding", padding},
                         {"align_corners", int64_t{n.flag("align_corners")}}});
}

Value affine_grid(const Site& n) {
  const Value& theta = n.ranked(0, 3, 3);
  const int64_t rank = theta.extent(1);
  const Shape size = n.bounded("size", n.known_integers(1), rank + 2, 0), image(size.begin() + 2, size.end());
  return halfulp::apply("affine_grid", {theta},
                        {{"size", image}, {"align_corners", int64_t{n.flag("align_corners")}}});
}

Value deformable_convolution(const Site& n) {
  const Value &x = n.ranked(0, 3, any_rank), &filter = n.ranked(1, x.rank(), x.rank());
  const Window window = window_of(n, extents_of(x, 2, x.rank()), extents_of(filter, 2, x.rank()));
  const Shape groups = n.bounded("the groups", {n.integer("group", 1), n.integer("offset_group", 1)}, 2, 1);
  std::vector<GivenOperand> operands{x, filter, n[2]};
  for (const std::size_t i : {3, 4}) operands.push_back(n.has(i) ? GivenOperand(n[i]) : std::nullopt);
  return apply_given("deform_conv", operands,
                     {{"stride", window.stride},
                      {"dilation", window.dilation},
                      {"padding", window.pad_before},
                      {"pad_after", window.pad_after},
                      {"groups", groups[0]},
                      {"offset_groups", groups[1]}})[0];
}

/// [boxes, (x, y)]: about one sample for each pixel. An empty box has none, and its bins are zeros.
Value samples_per_bin(const Value& boxes, const Shape& size, double scale, bool half_pixel) {
  const Value corners = carried_to(boxes, f64), starts = slice(corners, 1, 0, 2);
  const Value spans = (slice(corners, 1, 2, 4) - starts) * scale;
  const Value bins = boxes.constant(Tensor::of_integers({2}, {size[1], size[0]}));
  const Value counts = cast(ceil(spans / cast(bins, f64)), i64);
  return maximum(counts, half_pixel ? 0.0 : 1.0);
}

Value roi_align(const Site& n) {
  n.choice("mode", {"avg"});
  const Value &x = n.ranked(0, 4, 4), &boxes = n.ranked(1, 2, 2);
  const int64_t count = boxes.extent(0), ratio = n.integer("sampling_ratio", 0);
  n.require(boxes.extent(1) == 4 && n[2].shape() == Shape{count}, "the boxes do not fit their indices");
  n.require_unrollable(count * 128);
  const bool half_pixel = n.opset() >= 16 && n.choice("coordinate_transformation_mode",
                                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Shape size =
      n.bounded("the output", {n.integer("output_height", 1), n.integer("output_width", 1)}, 2, 1);
  const double scale = n.real("spatial_scale", 1);
  Shape samples{ratio};
  if (ratio <= 0) samples = n.known(flip(samples_per_bin(boxes, size, scale, half_pixel), 1)).integers();
  return halfulp::apply(
      "roi_align", {x, boxes, n[2]},
      {{"size", size}, {"samples", samples}, {"scale", scale}, {"half_pixel", int64_t{half_pixel}}});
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

constexpr Operator sampling_table[] = {
    {"AffineGrid", 2, "align_corners", affine_grid},
    {"DeformConv", 5, "dilations group kernel_shape offset_group pads strides", deformable_convolution},
    {"GridSample", 2, "align_corners mode padding_mode", grid_sample},
    {"NonMaxSuppression", 5, "center_point_box", non_max_suppression},
    {"RoiAlign", 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     roi_align},
};

}  // namespace

Operators sampling_operators() { return sampling_table; }

}  // namespace halfulp::onnx
