#include <fmt/core.h>

#include <halfulp/nn.hpp>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/squares.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

Value p_norm(std::string_view name, const Value& x, const Axes& axes, bool keep, double p) {
  if (!(p >= 1 && p < infinity))
    throw ValueError(fmt::format("{}: p is {}, but must be finite and at least 1", name, p));
  if (p == 1) return sum(abs(x), axes, keep);
  if (p == 2) return norm(x, axes, keep);
  // Scaled by the largest, so that no power overflows. The norm of zeros has a zero gradient.
  const Value top = stop_gradient(max(abs(x), axes, true));
  const Value scale = where(isfinite(top) & (top > 0.0), top, 1.0);
  const Value total = sum(pow(abs(x) / scale, p), axes, true);
  const Value empty = equal(total, 0.0);
  const Value result = where(empty, 0.0, scale * pow(where(empty, 1.0, total), 1.0 / p));
  return keep ? result : squeeze(result, axes);
}

Value lp_norm_recipe(const Call& c) { return p_norm("lp_norm", c[0], c.integers("axes"), true, c.real("p")); }

Value lp_normalize_recipe(const Call& c) {
  const int64_t axis = c.integer("axis");
  const Value x = c[0] * shrinking(c.dtype(), max(abs(c[0]), axis, true));
  const Value length = p_norm("lp_normalize", x, {axis}, true, c.real("p"));
  const Value empty = equal(length, 0.0);
  return where(empty, 0.0, x / where(empty, 1.0, length));
}

Value lp_pool_recipe(const Call& c) {
  if (c[0].rank() < 3) refuse_shapes("lp_pool", {c[0]}, "expected [n, channels, ...] with spatial axes");
  const Value taps = unfold(c[0], window_in(c, c[0].rank() - 2));
  return p_norm("lp_pool", taps, axis_range(c[0].rank(), taps.rank()), false, c.real("p"));
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::lp>() {
  using namespace parameters;
  const std::vector<Parameter> euclidean{{"p", 2.0}};
  const std::vector<Attributes> others{{{"p", 1.0}}, {{"p", 3.0}}};
  return {
      {{"lp_norm", lp_norm_recipe}, "sum(abs(x)^p)^(1/p)", Form::over_axes, {{"x"}}, euclidean, others},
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
