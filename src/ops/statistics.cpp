// The statistics that norms report, and the less common norms.
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/squares.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

Value deviation(const Value& x, const Axes& axes) {
  return halfulp::apply("standard_deviation", {x}, {{"axes", axes}, {"keep", int64_t{1}}});
}

Value inverse_deviation_recipe(const Call& c) {
  const double eps = c.real("eps");
  if (c.dtype() != f64) return rsqrt(variance(c[0], c.integers("axes"), true) + eps);
  // The variance of f64 values can overflow where its root does not.
  const Value spread = deviation(c[0], c.integers("axes"));
  return recip(halfulp::apply("hypot", {spread, sqrt(number(spread, eps))}));
}

template <bool OfVariance>
Value running_recipe(const Call& c) {
  if (c[0].rank() < 2 || c[1].shape() != Shape{c[0].extent(1)}) {
    refuse_shapes(OfVariance ? "running_variance" : "running_mean", c.operands(),
                  "expected [n, channels, ...] x [channels]");
  }
  const bool per_instance = c.integer("per_instance") != 0;
  const Axes axes = joined(per_instance ? Axes() : Axes{0}, axis_range(2, c[0].rank()));
  const Value found = OfVariance ? variance(c[0], axes, false, c.real("correction")) : mean(c[0], axes);
  const Value momentum = number(found, c.real("momentum")), rest = 1.0 - momentum;
  const bool of_new = c.integer("of_new") != 0;
  return c[1] * (of_new ? rest : momentum) +
         (per_instance ? mean(found, 0) : found) * (of_new ? momentum : rest);
}

Value mean_variance_norm_recipe(const Call& c) {
  const Axes& axes = c.integers("axes");
  const Value scale = shrinking(c.dtype(), max(abs(c[0]), axes, true)), x = c[0] * scale;
  const Value centred = x - mean(x, axes, true), spread = deviation(x, axes);
  return centred / (spread + c.real("eps") * scale);
}

Value local_response_norm_recipe(const Call& c) {
  if (c[0].rank() < 2) refuse_shapes("local_response_norm", {c[0]}, "expected [n, channels, ...]");
  const int64_t size = require_bounded("local_response_norm", "size", c.integer("size"));
  const double beta = c.real("beta");
  const Value x = transpose(c[0], 1, -1), taps = unfold(x, {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}});
  const Value scale = shrinking(c.dtype(), max(abs(taps), -1)), scaled = taps * unsqueeze(scale, {-1});
  const Value energy = c.real("alpha") * sum(scaled * scaled, -1) / static_cast<double>(size);
  const Value divisor = pow(c.real("bias") * scale * scale + energy, beta);
  if (c.dtype() != f64) return transpose(x / divisor, 1, -1);
  const Value half = pow(scale, beta);
  return transpose(x * half / divisor * half, 1, -1);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::statistic>() {
  using namespace parameters;
  const Parameter momentum = real("momentum").or_else(0.9), of_new = flag("of_new"),
                  each = flag("per_instance");
  return {
      {{"inverse_deviation", inverse_deviation_recipe},
       "1 / sqrt(variance + eps)",
       Form::over_axes,
       {{"x"}},
       {{"eps", 1e-5}},
       {{{"eps", 0.125}}}},
      {{"running_mean", running_recipe<false>},
       "momentum * old + (1 - momentum) * the mean of each channel of x[n, channels, ...]; `of_new` "
       "exchanges the weights",
       Form::layer,
       {{"x"}, {"old"}},
       {momentum, of_new, each}},
      {{"running_variance", running_recipe<true>},
       "as running_mean, of the variance; per instance, the mean of each instance's own",
       Form::layer,
       {{"x"}, {"old"}},
       {momentum, of_new, each, {"correction", 0.0}}},
      {{"mean_variance_norm", mean_variance_norm_recipe},
       "(x - mean) / (standard_deviation + eps)",
       Form::layer,
       {{"x"}},
       {integers("axes"), {"eps", 1e-9}}},
      {{"local_response_norm", local_response_norm_recipe},
       "x / (bias + alpha * the mean square of `size` neighbouring channels)^beta",
       Form::layer,
       {{"x"}},
       {integer("size"), {"alpha", 1e-4}, {"beta", 0.75}, {"bias", 1.0}}},
  };
}

}  // namespace halfulp
