// Elementary functions that take a few steps.
#include <halfulp/ops.hpp>

#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/squares.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// -1 or 1, also for the zeros.
Value unit_like(const Value& x) { return where((x < 0.0) | (recip(x) < 0.0), -1.0, full_like(x, 1)); }

/// A point of the plane, scaled so that its squared distance from the origin is in range.
struct Point {
  explicit Point(const Call& call) : first(call[0]), second(call[1]) {
    if (call.dtype() != f64) return;
    scale = scale_for_squares(maximum(abs(first), abs(second)));
    first = first * *scale;
    second = second * *scale;
  }
  Value squared_distance() const { return first * first + second * second; }

  Value first, second;
  std::optional<Value> scale;
};

Value hypot_recipe(const Call& call) {
  const Point point(call);
  const Value distance = sqrt(point.squared_distance());
  return where(isinf(call[0]) | isinf(call[1]), infinity, point.scale ? distance / *point.scale : distance);
}

template <Value Point::* Coordinate>
Value hypot_rule(const Call& call, const Value& g) {
  const Point point(call);
  return g * (point.*Coordinate / sqrt(point.squared_distance()));
}

/// The arctangent of whichever ratio is at most 1, moved to its octant.
Value atan2_recipe(const Call& call) {
  const Value &y = call[0], &x = call[1];
  const Value steep = abs(y) > abs(x);
  const Value smaller = where(steep, x, y), larger = where(steep, y, x);
  const Value diagonal = isinf(x) & isinf(y);
  const Value divisor = where(diagonal | equal(larger, 0.0), unit_like(larger), larger);
  const Value angle = atan(where(diagonal, sign(smaller), smaller) / divisor);
  const Value half_turn = unit_like(y) * pi(y);
  return where(steep, 0.5 * half_turn - angle, where(unit_like(x) < 0.0, half_turn + angle, angle));
}

/// g times the other coordinate over the squared distance. It tends to 0 far away, and PyTorch gives 0 at the
/// origin too.
template <Value Point::* Other>
Value atan2_slope(const Call& call, const Value& g) {
  const Point point(call);
  const Value squares = point.squared_distance();
  const Value flat =
      g.conventions().kinks == Kinks::jax ? isinf(squares) : isinf(squares) | equal(squares, 0.0);
  const Value slope = point.*Other / where(flat, 1.0, squares);
  return where(flat, 0.0, g * (point.scale ? slope * *point.scale : slope));
}

Value atan2_by_x(const Call& call, const Value& g) { return atan2_slope<&Point::first>(call, -g); }

Value logaddexp_recipe(const Call& call) {
  const Value &a = call[0], &b = call[1];
  const Value lead = where(isinf(a) & equal(a, b), 0.0, a - b);
  return where(lead < 0.0, b, a) + log1p(exp(-unsigned_part(lead)));
}

/// JAX takes the rounded result from the operand.
Value logaddexp_share(const Call& call, const Value& own, const Value& other) {
  const Value lead = own - other;
  Value share = sigmoid(lead);
  if (own.conventions().kinks != Kinks::jax) return share;
  return where(isfinite(lead), computed_as(share, exp(own - stored(logaddexp_recipe(call)))), share);
}

/// Around 1/2 the logarithm of the odds would cancel, and 2p - 1 is exact.
Value logit_recipe(const Call& call) {
  const Value &p = call[0], is_middle = abs(p - 0.5) < 0.25;
  return where(is_middle, 2.0 * atanh(where(is_middle, 2.0 * p - 1.0, 0.0)), log(p / (1.0 - p)));
}

Value sequence_recipe(const Call& call) {
  if (call[0].rank() > 0 || call[1].rank() > 0)
    refuse_shapes("arithmetic_sequence", call.operands(), "expected two numbers");
  return call[0] + iota(call[0], call.integer("count"), f64) * call[1];
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::function>() {
  using C = const Call&;
  using V = const Value&;
  constexpr auto form = Form::elementwise;
  return {
      of_one({"log2", [](C c) { return log(c[0]) / log(number(c[0], 2)); }}, "log(x) / log(2)"),
      of_one({"log10", [](C c) { return log(c[0]) / log(number(c[0], 10)); }}, "log(x) / log(10)"),
      {{"logit", logit_recipe, {[](C c, V g) { return g / (c[0] * (1.0 - c[0])); }}},
       "the inverse of sigmoid",
       form,
       {{.name = "p", .low = 0, .high = 1}}},
      {{"atan2", atan2_recipe, {atan2_slope<&Point::second>, atan2_by_x}},
       "the angle of the point (x, y), with IEEE 754's values at zeros and infinities",
       form,
       {{"y"}, {"x"}}},
      {{"hypot", hypot_recipe, {hypot_rule<&Point::first>, hypot_rule<&Point::second>}},
       "sqrt(a^2 + b^2)",
       form,
       {{"a"}, {"b"}}},
      {{"logaddexp",
        logaddexp_recipe,
        {[](C c, V g) { return g * logaddexp_share(c, c[0], c[1]); },
         [](C c, V g) { return g * logaddexp_share(c, c[1], c[0]); }}},
       "log(exp(a) + exp(b))",
       form,
       {{"a"}, {"b"}}},
      {{"pow_integer", [](C c) { return pow(c[0], cast(c[1], f64)); }},
       "a float to the power of an integer",
       Form::layer,
       {{"base"}, {"exponent", false, Domain::integers}}},
      {{"arithmetic_sequence", sequence_recipe},
       "start + i * step, for each i below the count",
       Form::layer,
       {{"start"}, {"step"}},
       {parameters::integer("count")}},
  };
}

}  // namespace halfulp
