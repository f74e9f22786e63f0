#include <halfulp/nn.hpp>

#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/xla_sum.hpp"

namespace halfulp {
namespace {

using namespace idioms;

Value softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value powers = exp(below_top(call[0], axis));
  return powers / sum(powers, axis, true);
}

/// g - sum(g * y), where y is the softmax of x. As written that cancels where y is nearly 1, and leaves noise
/// where g is uniform. The weights add up to 1, so g may first be shifted by its element at a large weight,
/// and then the terms that would cancel are exact zeros. Inexact scores could not tell which weight is the
/// largest.
Value centred(const Value& g, const Value& x, const Value& y, std::int64_t axis) {
  const Value near_top = where(below_top(x, axis) > -0.3, g, -largest);
  const Value shifted = g - stop_gradient(max(near_top, axis, true));
  return shifted - sum(shifted * y, axis, true);
}

/// The sum in a backend's backward, which in JAX is the gradient of a broadcast.
Value row_sum(const Call& call, const Value& terms) {
  const std::int64_t axis = call.integer("axis");
  return is_narrow_in_jax(terms.conventions(), call.dtype()) ? sum_as_xla(terms, {axis})
                                                             : sum(terms, axis, true);
}

Value softmax_rule(const Call& call, const Value& g) {
  const std::int64_t axis = call.integer("axis");
  const Value y = softmax(call[0], axis);
  return y * computed_as(centred(g, call[0], y, axis), g - row_sum(call, g * stored(y)));
}

/// Gives zeros for a row of -inf.
Value safely(Value (*weights)(const Value&, std::int64_t), const Value& x, std::int64_t axis) {
  const Value sees_nothing = equal(max(x, axis, true), -infinity);
  return where(sees_nothing, 0.0, weights(where(sees_nothing, 0.0, x), axis));
}

Value safe_softmax_recipe(const Call& call) { return safely(softmax, call[0], call.integer("axis")); }

Value flash_softmax(const Value& x, std::int64_t axis);

// The kernel keeps only each row's log-sum-exp, and forms the weights as exp(s - lse). The roundings of those
// two, which are near the row's top score, are then relative errors of even the largest weight.
Value flash_recipe(const Call& call) {
  const Value weights = softmax_recipe(call);
  // A row that is masked throughout has a huge top, which must not excuse everything.
  return off_by(weights, weights * minimum(abs(max(call[0], call.integer("axis"), true)), 4096.0));
}

// It takes sum(g * y) from the stored output, as dO . O. That errs by a rounding of its terms, however small
// the sum is. Their size is added, stored and taken off again, with no errors of its own.
Value flash_rule(const Call& call, const Value& g) {
  const std::int64_t axis = call.integer("axis");
  const Value y = flash_softmax(call[0], axis);
  const Value size = sqrt(mean(g * g, axis, true) * sum(y * y, axis, true));
  const Value terms = computed_as(size, full_like(size, 0));
  return y * computed_as(centred(g, call[0], y, axis), g - (stored(sum(g * y, axis, true) + terms) - terms));
}

Value flash_softmax(const Value& x, std::int64_t axis) {
  static const Recipe recipe("softmax_of_scores", flash_recipe, {flash_rule});
  return recipe({x}, {{"axis", axis}});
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
  const Value total = row_sum(call, g);
  const Value share = total / (1.0 + others);
  const Value dominant = powers > 0.5 + 0.5 * others;
  const Value rest = sum(where(dominant, 0.0, g), axis, true);
  const Value accurate =
      where(dominant, share * sum(where(dominant, 0.0, powers), axis, true) - rest, g - share * powers);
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

Value idioms::attention_weights(const Value& scores, bool hide) {
  const std::int64_t axis = scores.rank() - 1;
  return hide ? safely(flash_softmax, scores, axis) : flash_softmax(scores, axis);
}

Value softmax(const Value& x, std::int64_t axis) { return apply("softmax", {x}, {{"axis", axis}}); }
Value safe_softmax(const Value& x, std::int64_t axis) { return apply("safe_softmax", {x}, {{"axis", axis}}); }
Value log_softmax(const Value& x, std::int64_t axis) { return apply("log_softmax", {x}, {{"axis", axis}}); }

}  // namespace halfulp
