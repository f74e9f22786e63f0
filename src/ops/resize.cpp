#include "ops/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "tensor/shape.hpp"
#include "tensor/storage.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

struct Ratio {
  double numerator, denominator;
  double value() const { return numerator / denominator; }
};

/// Where element `i` of the result lies in the input.
Ratio source_of(const Resampling& method, const Stretch& s, int64_t i) {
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

int64_t nearest_index(const Resampling& method, const Stretch& s, int64_t i) {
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
Value nearest(const Resampling& method, const Value& x, const std::vector<Stretch>& stretches,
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
double weight_at(const Resampling& method, const Ratio& distance) {
  const double d = std::abs(distance.numerator), one = distance.denominator, a = method.cubic_a;
  if (method.mode != "cubic") return std::max(0.0, one - d);
  if (d < one) return (d - one) * ((a + 2) * d * d - d * one - one * one);
  return d < 2 * one ? a * (d - one) * (d - 2 * one) * (d - 2 * one) : 0;
}

/// A backend rounds the positions at which it interpolates, so its weights err by u times the extent of the
/// image. Any neighbour may get that weight, so the error goes by the size of all the elements.
Value at_rounded_positions(const Value& x, double extent) {
  static const Recipe recipe(
      "at_rounded_positions",
      [](const Call& c) {
        const Value size = where(abs(c[0]) < 0x1p500, abs(c[0]), 0.0);
        return off_by(c[0], c.real("extent") * (sqrt(mean(size * size)) / 2.0 + max(size) / 8.0));
      },
      {[](const Call& c, const Value& g) { return at_rounded_positions(g, c.real("extent")); }});
  return recipe({x}, {{"extent", extent}});
}

/// Each element of the result is a weighted mean of a few neighbours along an axis.
struct Neighbours {
  std::int64_t axis;
  Tensor indices, weights;  ///< [positions, taps]
  bool has_short_positions;
};

Neighbours neighbours_in(const Resampling& method, const Stretch& s) {
  const bool widens = method.antialias && s.numerator < s.denominator;
  const Ratio width = widens ? Ratio{s.denominator, s.numerator} : Ratio{1, 1};
  const auto reach = static_cast<int64_t>(std::ceil((method.mode == "cubic" ? 2 : 1) * width.value()));
  const Shape shape{s.to, 2 * reach};
  require_memory(32.0 * static_cast<double>(element_count(shape)));
  Shape indices;
  std::vector<double> weights;
  bool has_short_positions = true;
  for (int64_t i = 0; i < s.to; ++i) {
    Ratio source = source_of(method, s, i);
    if (method.every_tap && reach == 1) source.numerator = std::max(source.numerator, 0.0);
    has_short_positions &= std::fmod(source.value(), 0x1p-10) == 0;
    const int64_t first = static_cast<int64_t>(std::floor(source.value())) - reach + 1;
    for (int64_t tap = first; tap < first + 2 * reach; ++tap) {
      indices.push_back(std::clamp<int64_t>(tap, 0, s.from - 1));
      const Ratio distance{
          (static_cast<double>(tap) * source.denominator - source.numerator) * width.denominator,
          source.denominator * width.numerator};
      weights.push_back(method.exclude_outside && indices.back() != tap ? 0 : weight_at(method, distance));
    }
  }
  return {s.axis, Tensor::of_integers(shape, indices), Tensor::of(shape, weights, f64), has_short_positions};
}

/// What the weights of every position add up to, if that is one number and some weight over it is inexact.
std::optional<double> awkward_total(const Tensor& weights) {
  const std::vector<double> all = weights.values();
  const int64_t taps = weights.shape()[1];
  const auto total_at = [&](int64_t first) { return std::accumulate(&all[first], &all[first] + taps, 0.0); };
  // Such weights add up exactly.
  const auto is_short = [](double weight) {
    return std::abs(weight) < 0x1p32 && std::fmod(weight, 0x1p-10) == 0;
  };
  if (all.empty() || taps > 1024 || !std::ranges::all_of(all, is_short)) return std::nullopt;
  const double total = total_at(0);
  for (int64_t first = taps; first < std::ssize(all); first += taps) {
    if (total_at(first) != total) return std::nullopt;
  }
  const auto divides = [&](double weight) { return std::fmod(weight * 0x1p53, total) == 0; };
  return total <= 0 || std::ranges::all_of(all, divides) ? std::nullopt : std::optional(total);
}

/// The weighted sums over `divisor`, or if there is none over the sums of the weights.
Value interpolated(const Resampling& method, const Value& x, const Neighbours& n,
                   std::optional<double> divisor) {
  const Value weight =
      reshape(x.constant(n.weights), joined(n.weights.shape(), Shape(x.rank() - 1 - n.axis, 1)));
  const Value image =
      n.has_short_positions ? x : at_rounded_positions(x, static_cast<double>(x.extent(n.axis)));
  const Value taps = gather(image, x.constant(n.indices), n.axis);
  const Value share = divisor ? weight / *divisor : weight / sum(weight, 1, true);
  return sum((method.every_tap ? taps : where(equal(weight, 0.0), -0.0, taps)) * share, n.axis + 1);
}

/// Replaces what a crop takes from outside the input.
Value extrapolated(const Resampling& method, const Value& y, const Stretch& s) {
  Shape inside(s.to), shape(y.rank(), 1);
  shape[s.axis] = s.to;
  for (int64_t i = 0; i < s.to; ++i) {
    const double source = source_of(method, s, i).value();
    inside[i] = source >= 0 && source <= static_cast<double>(s.from - 1);
  }
  return where(y.constant(Tensor::of_integers(shape, inside, boolean)), y, method.fill);
}

/// An attribute cannot be a list of reals, so each stretch has four of its own, named by its place.
Attributes resize_attributes(const Resampling& method, const std::vector<Stretch>& stretches) {
  Attributes all{{"coordinates", method.coordinates},
                 {"a", method.cubic_a},
                 {"antialias", int64_t{method.antialias}},
                 {"exclude_outside", int64_t{method.exclude_outside}},
                 {"every_tap", int64_t{method.every_tap}}};
  Shape axes, sizes;
  for (const Stretch& s : stretches) {
    const std::string place = std::to_string(axes.size());
    all.insert(all.end(), {{"numerator" + place, s.numerator},
                           {"denominator" + place, s.denominator},
                           {"start" + place, s.roi_start},
                           {"end" + place, s.roi_end}});
    axes.push_back(s.axis);
    sizes.push_back(s.to);
  }
  all.insert(all.end(), {{"order", axes}, {"size", sizes}});
  return all;
}

template <bool Cubic>
Value resize_recipe(const Call& c) {
  Resampling method{Cubic ? "cubic" : "linear", c.text("coordinates"), "", c.real("a")};
  method.antialias = c.integer("antialias") != 0;
  method.exclude_outside = c.integer("exclude_outside") != 0;
  method.every_tap = c.integer("every_tap") != 0;
  const Shape &axes = c.integers("order"), &sizes = c.integers("size");
  Shape shape = c[0].shape();
  // In a narrow dtype an awkward total is split into a power of two, and a rest that divides last.
  std::vector<std::pair<Neighbours, std::optional<double>>> passes;
  std::optional<Value> rest;
  for (std::size_t i = 0; i < std::min(axes.size(), sizes.size()); ++i) {
    const auto own = [&](const std::string& name) { return c.real(name + std::to_string(i)); };
    require_axis("resize", c[0], axes[i]);
    const int64_t from = std::exchange(shape[axes[i]], sizes[i]);
    auto& [neighbours, power] =
        passes.emplace_back(neighbours_in(method, {axes[i], from, sizes[i], own("numerator"),
                                                   own("denominator"), own("start"), own("end")}),
                            std::nullopt);
    if (const std::optional<double> total =
            c.dtype() != f64 ? awkward_total(neighbours.weights) : std::nullopt) {
      power = std::ldexp(2, std::ilogb(*total));
      rest = rest ? *rest * (*total / *power) : number(c[0], *total / *power);
    }
  }
  const auto sums = [&](Value y) {
    for (const auto& [neighbours, power] : passes) y = interpolated(method, y, neighbours, power);
    return y;
  };
  return rest ? divided_last(c[0], sums, *rest, *rest) : sums(c[0]);
}

template <bool Cubic>
Builtin resizing(const char* name, std::string_view summary) {
  using namespace parameters;
  const std::vector<std::string_view> kinds{"half_pixel", "pytorch_half_pixel", "align_corners",
                                            "asymmetric"};
  std::vector<Parameter> all{value("x"), integers("size"), choice("coordinates", kinds).or_else("half_pixel"),
                             flag("antialias"), flag("exclude_outside")};
  if (Cubic) all.push_back(real("a").or_else(-0.75));
  all.insert(all.end(), {flag("every_tap").by_keyword(), integers("ratios").or_absent().by_keyword()});
  const auto record = [name, kinds](const Arguments& a) {
    const Shape sizes = a.integers("size");
    require_domain(name, a[0], Domain::floats);
    if (std::ssize(sizes) > a[0].rank()) refuse_shapes(name, {a[0]}, "the size has more axes");
    const Shape ratios = a.has("ratios") ? a.integers("ratios") : Shape();
    if (a.has("ratios") && ratios.size() != 2 * sizes.size())
      refuse_shapes(name, {a[0]}, "each size needs two of the ratios");
    std::vector<Stretch> stretches;
    for (const int64_t to : sizes) {
      const int64_t axis = a[0].rank() - std::ssize(sizes) + std::ssize(stretches), from = a[0].extent(axis);
      if (from == 0 && to != 0) refuse_shapes(name, {a[0]}, "an empty axis cannot grow");
      const auto side = [&](std::size_t which, int64_t usual) {
        return static_cast<double>(ratios.empty() ? usual : ratios[2 * stretches.size() + which]);
      };
      if (to > 0 && !(side(0, to) > 0 && side(1, from) >= 0 && side(1, from) / side(0, to) < 0x1p31))
        throw ValueError(std::string(name) + ": a ratio must be above 2^-31");
      stretches.push_back({axis, from, require_bounded(name, "size", to, 0), side(0, to), side(1, from)});
    }
    Resampling method{Cubic ? "cubic" : "linear",
                      std::string(kinds[a.integer("coordinates")]),
                      "",
                      Cubic ? a.real("a") : 0,
                      a.flag("antialias"),
                      a.flag("exclude_outside")};
    method.every_tap = a.flag("every_tap");
    return atomically(a[0], [&] { return resized(a[0], method, stretches); });
  };
  return layer({name, resize_recipe<Cubic>}, summary, {{"x"}}, {all, record});
}

}  // namespace

Value resized(const Value& x, const Resampling& method, std::vector<Stretch> stretches) {
  const bool copies = !method.every_tap || method.mode != "cubic";
  std::erase_if(stretches, [&](const Stretch& s) {
    return copies && s.to == s.from && s.numerator == s.denominator && s.roi_start == 0 && s.roi_end == 1;
  });
  Shape shape = x.shape();
  for (const Stretch& stretch : stretches) shape[stretch.axis] = stretch.to;
  if (element_count(shape) == 0) return x.constant(Tensor::filled({x.dtype(), shape}, 0));
  if (stretches.empty()) return x;
  Value y = method.mode == "nearest"
                ? nearest(method, x, stretches, shape)
                : record_builtin(method.mode == "cubic" ? "resize_cubic" : "resize_linear", {x},
                                 resize_attributes(method, stretches));
  if (method.coordinates != "tf_crop_and_resize") return y;
  for (const Stretch& stretch : stretches) y = extrapolated(method, y, stretch);
  return y;
}

template <>
std::vector<Builtin> builtins_of<Family::resize>() {
  return {resizing<false>(
              "resize_linear",
              "interpolates the last axes to `size`; the options are those of ONNX's Resize, with a scale as "
              "a numerator and a denominator in `ratios`; `every_tap` counts a neighbour of no weight"),
          resizing<true>("resize_cubic", "the same with Keys' cubic")};
}

}  // namespace halfulp
