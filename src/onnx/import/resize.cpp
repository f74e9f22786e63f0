#include <algorithm>
#include <cmath>

#include "onnx/import/operators.hpp"
#include "ops/resize.hpp"
#include "tensor/shape.hpp"

namespace halfulp::onnx {
namespace {

Resampling method_of(const Site& n) {
  const std::string mode = n.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  if (n.opset() < 11) return {mode, "asymmetric", "legacy", 0, false, false};
  return {mode,
          n.choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                    "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          n.real("cubic_coeff_a", -0.75),
          n.flag("antialias"),
          n.flag("exclude_outside"),
          n.real("extrapolation_value", 0)};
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

std::vector<Stretch> stretches_of(const Site& n, const Resampling& method) {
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
  return stretches;
}

Value resize(const Site& n) {
  const Resampling method = method_of(n);
  const std::vector<Stretch> stretches = stretches_of(n, method);
  if (method.mode != "nearest" && !is_floating(n[0].dtype()))
    n.unsupported("interpolating integers", "cast them to float first");
  return resized(n[0], method, stretches);
}

Value upsample(const Site& n) {
  if (n.opset() >= 11) n.unsupported("this opset", "use Resize");
  return resize(n);
}

constexpr Operator resize_table[] = {
    {"Resize", 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     resize},
    {"Upsample", 2, "mode scales", upsample},
};

}  // namespace

Operators resize_operators() { return resize_table; }

}  // namespace halfulp::onnx
