#include <cmath>

#include <fmt/core.h>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/squares.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

/// Of a value that is not negative, to an exponent with the sign of p. It has no slope at 0.
Value power(const Value& x, const Operand& exponent, double p) {
  return where(equal(x, 0.0), p > 0 ? 0.0 : infinity, pow(where(equal(x, 0.0), 1.0, x), exponent));
}

/// The axes are kept.
Value p_norm(std::string_view name, const Value& x, const Axes& axes, double p) {
  if (std::isnan(p)) throw ValueError(fmt::format("{}: p is NaN", name));
  if (p == 1) return sum(abs(x), axes, true);
  if (p == 2) return norm(x, axes, true);
  if (p == 0) return sum(cast(not_equal(x, 0.0), f64), axes, true);
  const Value extreme = p > 0 ? max(abs(x), axes, true) : min(abs(x), axes, true);
  if (std::isinf(p)) return x.size() > 0 || p < 0 ? extreme : zeros_like(extreme);
  // Scaled by the term that counts most, so that no power overflows.
  const Value top = stop_gradient(extreme), scale = where(isfinite(top) & (top > 0.0), top, 1.0);
  const Value total = sum(p > 1 ? pow(abs(x) / scale, p) : power(abs(x) / scale, p, p), axes, true);
  return scale * power(total, recip(number(x, p)), p);
}

Value lp_norm_recipe(const Call& c) { return p_norm("lp_norm", c[0], c.integers("axes"), c.real("p")); }

Value lp_normalize_recipe(const Call& c) {
  const int64_t axis = c.integer("axis");
  const Value x = c[0] * shrinking(c.dtype(), max(abs(c[0]), axis, true));
  const Value length = p_norm("lp_normalize", x, {axis}, c.real("p"));
  const Value empty = equal(length, 0.0);
  return where(empty, 0.0, x / where(empty, 1.0, length));
}

Value lp_pool_recipe(const Call& c) {
  if (c[0].rank() < 3) refuse_shapes("lp_pool", {c[0]}, "expected [n, channels, ...] with spatial axes");
  const Value taps = unfold(c[0], window_in(c, c[0].rank() - 2));
  // The zeros of the padding would count under any other.
  if (c.real("p") <= 0) throw ValueError("lp_pool: p must be positive");
  const Axes axes = axis_range(c[0].rank(), taps.rank());
  return squeeze(p_norm("lp_pool", taps, axes, c.real("p")), axes);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::lp>() {
  using namespace parameters;
  const std::vector<Parameter> euclidean{{"p", 2.0}};
  const std::vector<Attributes> others{{{"p", 1.0}}, {{"p", 3.0}}};
  return {
      {{"lp_norm", lp_norm_recipe},
       "sum(abs(x)^p)^(1/p), or its limit; for p = 0, the count of what is not 0",
       Form::over_axes,
       {{"x"}},
       euclidean,
       others},
      {{"lp_normalize", lp_normalize_recipe},
       "x / lp_norm(x), or 0 where that is 0",
       Form::along_axis,
       {{"x"}},
       euclidean,
       others},
      layer({"lp_pool", lp_pool_recipe}, "the lp_norm of each window of x[n, channels, ...]", {{"x"}},
            {with_window({value("x")}, {real("p").or_else(2.0)}, true),
             [](const Arguments& a) {
               return record_builtin("lp_pool", {a[0]}, with_attributes_of(a.window(), {{"p", a.real("p")}}));
             }}),
  };
}

}  // namespace halfulp
