#include <halfulp/nn.hpp>

#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/exponentials.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;

Value softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value powers = exp(below_top(call[0], axis));
  return powers / sum(powers, axis, true);
}

// y * (g - sum(g * y)) cancels where y is nearly 1. The weights add up to 1, so centring g a second time
// changes nothing in real arithmetic, and recovers what the first rounding lost.
Value softmax_rule(const Call& call, const Value& g) {
  const std::int64_t axis = call.integer("axis");
  const Value y = softmax(call[0], axis);
  const Value centred = g - sum(g * y, axis, true);
  const Value twice_centred = centred - sum(centred * y, axis, true);
  return y * computed_as(twice_centred, g - sum(g * stored(y), axis, true));
}

Value safe_softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value sees_nothing = equal(max(call[0], axis, true), -infinity);
  return where(sees_nothing, 0.0, softmax(where(sees_nothing, 0.0, call[0]), axis));
}

Value log_softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value shifted = below_top(call[0], axis);
  return shifted - log_of_sum(exp(shifted), axis);
}

// g - y * sum(g). Where y is nearly 1 that cancels, and 1 - y is formed from the other terms instead.
Value log_softmax_rule(const Call& call, const Value& g) {
  const std::int64_t axis = call.integer("axis");
  const Value powers = exp(below_top(call[0], axis));
  const Value others = sum_less_one(powers, axis);
  const Value total = sum(g, axis, true);
  const Value share = total / (1.0 + others);
  const Value dominant = powers > 0.5 + 0.5 * others;
  const Value rest = sum(where(dominant, 0.0, g), axis, true);
  const Value accurate = where(dominant, share * sum(where(dominant, 0.0, powers), axis, true) - rest, g - share * powers);
  return computed_as(accurate, g - exp(log_softmax_recipe(call)) * total);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::softmax>() {
  constexpr auto form = Form::along_axis;
  return {{{"softmax", softmax_recipe, {softmax_rule}}, "exp(x) over its sum along the axis", form, {{"x"}}},
          {{"safe_softmax", safe_softmax_recipe}, "the same, but zeros for a row of -inf", form, {{"x"}}},
          {{"log_softmax", log_softmax_recipe, {log_softmax_rule}}, "log(softmax(x))", form, {{"x"}}}};
}

Value softmax(const Value& x, std::int64_t axis) { return apply("softmax", {x}, {{"axis", axis}}); }
Value safe_softmax(const Value& x, std::int64_t axis) { return apply("safe_softmax", {x}, {{"axis", axis}}); }
Value log_softmax(const Value& x, std::int64_t axis) { return apply("log_softmax", {x}, {{"axis", axis}}); }

}  // namespace halfulp
