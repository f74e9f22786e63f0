#include <algorithm>
#include <cmath>

#include "onnx/import/operators.hpp"
#include "tensor/shape.hpp"
#include "tensor/storage.hpp"

namespace halfulp::onnx {
namespace {

/// How one axis is resized. The scale is a ratio, so that a source halfway between two elements is exact.
struct Stretch {
  int64_t axis, from, to;
  double numerator, denominator;
  double roi_start = 0, roi_end = 1;

  /// `to`, before it was made whole.
  double ideal_extent() const { return static_cast<double>(from) * numerator / denominator; }
};

struct Method {
  std::string mode, coordinates, rounding;
  double cubic_a;
  bool antialias, exclude_outside;
};

Method method_of(const Site& n) {
  const std::string mode = n.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  if (n.opset() < 11) return {mode, "asymmetric", "legacy", 0, false, false};
  return {mode,
          n.choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                    "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          n.real("cubic_coeff_a", -0.75),
          n.flag("antialias"),
          n.flag("exclude_outside")};
}

void keep_aspect_ratio(const Site& n, std::vector<Stretch>& stretches) {
  const std::string policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return;
  const auto [least, most] = std::minmax_element(
      stretches.begin(), stretches.end(),
      [](const auto& a, const auto& b) { return a.numerator * b.denominator < b.numerator * a.denominator; });
  const Stretch common = policy == "not_larger" ? *least : *most;
  for (Stretch& stretch : stretches) {
    stretch.numerator = common.numerator;
    stretch.denominator = common.denominator;
    n.require(stretch.ideal_extent() <= INT32_MAX, "a size is out of range");
    stretch.to = std::llround(stretch.ideal_extent());
  }
}

std::vector<Stretch> stretches_of(const Site& n, const Method& method) {
  const Value& x = n[0];
  const Axes axes = n.integers("axes", axis_range(0, x.rank()));
  normal_axes(n.op_type(), axes, x.shape());
  const bool sized = n.has(3) && n[3].size() > 0;
  const std::vector<double> given = n.has("scales") ? n.reals("scales")
                                                    : n.known_reals(sized            ? 3
                                                                    : n.opset() < 11 ? 1
                                                                                     : 2);
  n.require(given.size() == axes.size(), "it needs a scale or a size for each axis");
  const std::vector<double> roi =
      method.coordinates == "tf_crop_and_resize" ? n.known_reals(1) : std::vector<double>{};
  n.require(roi.empty() || roi.size() == 2 * axes.size(), "roi needs a start and an end for each axis");

  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normal_axis(n.op_type(), axes[i], x.shape()), from = x.extent(axis);
    // Shape inference and runtimes round this product to f32: 10 times 0.7f is 7.
    const double to = sized ? given[i] : static_cast<float>(given[i] * static_cast<double>(from));
    n.require(given[i] >= 0 && to <= INT32_MAX && (from > 0 || to == 0), "a scale or a size is out of range");
    Stretch stretch{axis, from, static_cast<int64_t>(to), given[i], sized ? static_cast<double>(from) : 1};
    if (!roi.empty()) {
      stretch.roi_start = roi[i];
      stretch.roi_end = roi[axes.size() + i];
      n.require(std::abs(stretch.roi_start) + std::abs(stretch.roi_end) < 1e6, "roi is out of range");
    }
    stretches.push_back(stretch);
  }
  if (sized) keep_aspect_ratio(n, stretches);
  std::erase_if(stretches, [](const Stretch& s) {
    return s.to == s.from && s.numerator == s.denominator && s.roi_start == 0 && s.roi_end == 1;
  });
  return stretches;
}

struct Ratio {
  double numerator, denominator;
  double value() const { return numerator / denominator; }
};

/// Where element `i` of the result lies in the input.
Ratio source_of(const Method& method, const Stretch& s, int64_t i) {
  const auto position = static_cast<double>(i), from = static_cast<double>(s.from),
             to = static_cast<double>(s.to);
  const std::string& kind = method.coordinates;
  if (kind == "asymmetric") return {position * s.denominator, s.numerator};
  if (kind == "tf_half_pixel_for_nn") return {(position + 0.5) * s.denominator, s.numerator};
  if (kind == "tf_crop_and_resize" && s.to == 1) return {(s.roi_start + s.roi_end) * (from - 1), 2};
  if ((kind == "align_corners" || kind == "pytorch_half_pixel") && s.to == 1) return {0, 1};
  if (kind == "align_corners" || kind == "tf_crop_and_resize") {
    return {(s.roi_start * (to - 1 - position) + s.roi_end * position) * (from - 1), to - 1};
  }
  const double margin = kind == "half_pixel_symmetric" ? from * s.numerator - to * s.denominator : 0;
  return {(position + 0.5) * s.denominator + (margin - s.numerator) / 2, s.numerator};
}

int64_t nearest_index(const Method& method, const Stretch& s, int64_t i) {
  // Before opset 11, runtimes round down when they enlarge and up when they shrink.
  const bool up = method.rounding == "ceil" || (method.rounding == "legacy" && s.numerator < s.denominator);
  const double source = source_of(method, s, i).value();
  const double index = method.rounding == "round_prefer_floor"  ? std::ceil(source - 0.5)
                       : method.rounding == "round_prefer_ceil" ? std::floor(source + 0.5)
                       : up                                     ? std::ceil(source)
                                                                : std::floor(source);
  return static_cast<int64_t>(std::clamp(index, 0.0, static_cast<double>(s.from - 1)));
}

/// One gather from the resized axes and those after them, flattened, so that each gradient is one sum.
Value nearest(const Method& method, const Value& x, const std::vector<Stretch>& stretches,
              const Shape& shape) {
  int64_t first = x.rank();
  for (const Stretch& stretch : stretches) first = std::min(first, stretch.axis);
  Value positions = x.constant(Tensor::scalar(0, i64));
  for (int64_t axis = first; axis < x.rank(); ++axis) {
    require_memory(24.0 * static_cast<double>(shape[axis]));
    Shape indices = axis_range(0, shape[axis]);
    for (const Stretch& stretch : stretches) {
      if (stretch.axis != axis) continue;
      for (int64_t& index : indices) index = nearest_index(method, stretch, index);
    }
    positions = unsqueeze(positions * static_cast<double>(x.extent(axis)), {-1}) +
                x.constant(Tensor::of_integers({shape[axis]}, indices));
  }
  const Shape flat = joined(extents_of(x, 0, first), {element_count(extents_of(x, first, x.rank()))});
  return gather(reshape(x, flat), positions, first);
}

/// The filter at a distance, times a power of its denominator. At ordinary sizes this is exact.
double weight_at(const Method& method, const Ratio& distance) {
  const double d = std::abs(distance.numerator), one = distance.denominator, a = method.cubic_a;
  if (method.mode != "cubic") return std::max(0.0, one - d);
  if (d < one) return (d - one) * ((a + 2) * d * d - d * one - one * one);
  return d < 2 * one ? a * (d - one) * (d - 2 * one) * (d - 2 * one) : 0;
}

/// Each element of the result is a weighted mean of a few neighbours along the axis.
Value interpolated(const Method& method, const Value& x, const Stretch& s) {
  const bool widens = method.antialias && s.numerator < s.denominator;
  const Ratio width = widens ? Ratio{s.denominator, s.numerator} : Ratio{1, 1};
  const auto reach = static_cast<int64_t>(std::ceil((method.mode == "cubic" ? 2 : 1) * width.value()));
  const Shape shape{s.to, 2 * reach};
  require_memory(32.0 * static_cast<double>(element_count(shape)));
  Shape indices;
  std::vector<double> weights;
  for (int64_t i = 0; i < s.to; ++i) {
    const Ratio source = source_of(method, s, i);
    const int64_t first = static_cast<int64_t>(std::floor(source.value())) - reach + 1;
    for (int64_t tap = first; tap < first + 2 * reach; ++tap) {
      indices.push_back(std::clamp<int64_t>(tap, 0, s.from - 1));
      const Ratio distance{
          (static_cast<double>(tap) * source.denominator - source.numerator) * width.denominator,
          source.denominator * width.numerator};
      weights.push_back(method.exclude_outside && indices.back() != tap ? 0 : weight_at(method, distance));
    }
  }
  const Value weight = x.constant(Tensor::of(joined(shape, Shape(x.rank() - 1 - s.axis, 1)), weights, f64));
  const Value taps = gather(x, x.constant(Tensor::of_integers(shape, indices)), s.axis);
  // A neighbour of no weight is no term, even if it is infinite.
  return sum(where(equal(weight, 0.0), -0.0, taps) * (weight / sum(weight, 1, true)), s.axis + 1);
}

/// Replaces what a crop takes from outside the input.
Value extrapolated(const Site& n, const Method& method, const Value& y, const Stretch& s) {
  Shape inside(s.to), shape(y.rank(), 1);
  shape[s.axis] = s.to;
  for (int64_t i = 0; i < s.to; ++i) {
    const double source = source_of(method, s, i).value();
    inside[i] = source >= 0 && source <= static_cast<double>(s.from - 1);
  }
  return where(n.constant(Tensor::of_integers(shape, inside, boolean)), y, n.real("extrapolation_value", 0));
}

Value resize(const Site& n) {
  const Method method = method_of(n);
  const std::vector<Stretch> stretches = stretches_of(n, method);
  Value y = n[0];
  Shape shape = y.shape();
  for (const Stretch& stretch : stretches) shape[stretch.axis] = stretch.to;
  if (element_count(shape) == 0) return n.constant(Tensor::filled({y.dtype(), shape}, 0));
  if (stretches.empty()) return y;
  if (method.mode == "nearest") {
    y = nearest(method, y, stretches, shape);
  } else {
    if (!is_floating(y.dtype())) n.unsupported("interpolating integers", "cast them to float first");
    const char* name = method.mode == "cubic" ? "resize_cubic" : "resize_linear";
    y = composite(name, {y}, {{"shape", shape}}, [=](const Call& c) {
      Value result = c[0];
      for (const Stretch& stretch : stretches) result = interpolated(method, result, stretch);
      return result;
    });
  }
  if (method.coordinates != "tf_crop_and_resize") return y;
  for (const Stretch& stretch : stretches) y = extrapolated(n, method, y, stretch);
  return y;
}

Value upsample(const Site& n) {
  if (n.opset() >= 11) n.unsupported("this opset", "use Resize");
  return resize(n);
}

constexpr Operator table[] = {
    {"Resize", 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     resize},
    {"Upsample", 2, "mode scales", upsample},
};

}  // namespace

Operators resize_operators() { return table; }

}  // namespace halfulp::onnx
