#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/squares.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using primitive::Reduction;

Value reduce(Reduction kind, const Value& x, const Over& axes, bool keep) {
  return atomically(x, [&] {
    return apply_primitive(primitive::Reduce{kind, axes.resolve(name_of(kind), x.shape()), keep}, {x});
  });
}

Value reduce_by(std::string_view name, const Value& x, const Over& over, bool keep,
                Attributes attributes = {}) {
  return atomically(x, [&] {
    attributes.push_back({"axes", over.resolve(name, x.shape())});
    attributes.push_back({"keep", std::int64_t{keep}});
    return apply(name, {x}, attributes);
  });
}

Rescaled terms_of(const Call& call) {
  return Rescaled::plain(call[0], call.integers("axes"), call.dtype() == f64);
}

Rescaled deviations_of(const Call& call) {
  return Rescaled::centred(call[0], call.integers("axes"), call.dtype() == f64);
}

Value sum_of_squares(const Rescaled& terms, const Call& call) {
  return sum(terms.x() * terms.x(), call.integers("axes"), true);
}

/// g * x / sqrt(squares). At the origin PyTorch gives 0.
Value along_direction(const Value& g, const Value& x, const Value& squares) {
  if (x.conventions().kinks == Kinks::jax) return g * (x / sqrt(squares));
  const Value at_origin = equal(squares, 0.0);
  return where(at_origin, 0.0, g * (x / sqrt(where(at_origin, 1.0, squares))));
}

Value norm_recipe(const Call& call) {
  const Rescaled terms = terms_of(call);
  return terms.over_scale(sqrt(sum_of_squares(terms, call)));
}

Value norm_rule(const Call& call, const Value& g) {
  const Rescaled terms = terms_of(call);
  return along_direction(g, terms.x(), sum_of_squares(terms, call));
}

Value degrees_of_freedom(const Call& call) {
  const auto count = static_cast<double>(extent_over(call[0].shape(), call.integers("axes")));
  return maximum(number(call[0], count) - call.real("correction"), 0.0);
}

Value variance_recipe(const Call& call) {
  const Rescaled deviations = deviations_of(call);
  const Value scaled = sum_of_squares(deviations, call) / degrees_of_freedom(call);
  return deviations.over_scale(deviations.over_scale(scaled));
}

Value variance_rule(const Call& call, const Value& g) {
  const Rescaled deviations = deviations_of(call);
  return deviations.over_scale(g * (2.0 * deviations.x() / degrees_of_freedom(call)));
}

Value standard_deviation_recipe(const Call& call) {
  const Rescaled deviations = deviations_of(call);
  const Value variance = sum_of_squares(deviations, call) / degrees_of_freedom(call);
  // The branch gives the recipe a slope of 0 too, where it is differentiated without the rule.
  const Value flat = equal(variance, 0.0);
  return deviations.over_scale(where(flat, 0.0, sqrt(where(flat, 1.0, variance))));
}

Value standard_deviation_rule(const Call& call, const Value& g) {
  const Rescaled deviations = deviations_of(call);
  return along_direction(g, deviations.x(), sum_of_squares(deviations, call)) /
         sqrt(degrees_of_freedom(call));
}

Value logsumexp_recipe(const Call& call) {
  const Axes& axes = call.integers("axes");
  const Value x = merged_last(call[0], axes);
  const Value top = stop_gradient(max(x, -1, true));
  const Value shift = where(isinf(top), 0.0, top);
  return reshape(shift + log_of_sum(exp(x - shift), -1), kept_shape(call[0].shape(), axes));
}

Value logsumexp_rule(const Call& call, const Value& g) {
  const Axes& axes = call.integers("axes");
  const Value weights = unmerged(softmax(merged_last(call[0], axes)), call[0].shape(), axes);
  return g * computed_as(weights, exp(call[0] - logsumexp_recipe(call)));
}

Value log_sum_recipe(const Call& call) {
  const Axes& axes = call.integers("axes");
  const Value total = sum(call[0], axes, true);
  if (call.dtype() != f64) return log(total);
  // A sum of f64 values can overflow where its logarithm is about 710.
  const Value overflows = isinf(total);
  const Value logarithm = log(where(overflows, sum(call[0] * 0x1p-64, axes, true), total));
  return logarithm + log(where(overflows, 0x1p64, full_like(total, 1)));
}

}  // namespace

Value idioms::below_top(const Value& x, std::int64_t axis) {
  const Value bounded = computed_as(minimum(x, largest), x);
  return bounded - stop_gradient(max(bounded, axis, true));
}

Value idioms::sum_less_one(const Value& terms, std::int64_t axis) {
  const Shape one_term = kept_shape(terms.shape(), {normal_axis("sum", axis, terms.shape())});
  return sum(concat({terms, terms.constant(Tensor::filled({f64, one_term}, -1))}, axis), axis, true);
}

Value idioms::log_of_sum(const Value& terms, std::int64_t axis) {
  const Value accurate = log1p(sum_less_one(terms, axis));
  return computed_as(accurate, log(sum(terms, axis, true)));
}

Axes Over::resolve(std::string_view operation, const Shape& shape) const {
  return axes_ ? normal_axes(operation, *axes_, shape) : axis_range(0, std::ssize(shape));
}

Value sum(const Value& x, const Over& axes, bool keep) { return reduce(Reduction::sum, x, axes, keep); }
Value mean(const Value& x, const Over& axes, bool keep) { return reduce(Reduction::mean, x, axes, keep); }
Value prod(const Value& x, const Over& axes, bool keep) { return reduce(Reduction::prod, x, axes, keep); }
Value max(const Value& x, const Over& axes, bool keep) { return reduce(Reduction::max, x, axes, keep); }
Value min(const Value& x, const Over& axes, bool keep) { return reduce(Reduction::min, x, axes, keep); }
Value argmax(const Value& x, std::int64_t axis, bool keep) {
  return reduce(Reduction::argmax, x, axis, keep);
}
Value argmin(const Value& x, std::int64_t axis, bool keep) {
  return reduce(Reduction::argmin, x, axis, keep);
}

Value cumsum(const Value& x, std::int64_t axis, bool reverse, bool exclusive) {
  return atomically(x, [&] {
    return apply_primitive(primitive::CumSum{normal_axis("cumsum", axis, x.shape()), reverse, exclusive},
                           {x});
  });
}

Value dot(const Value& a, const Value& b, const Over& axes, bool keep) {
  return atomically(a, b, [&] {
    require_same_dtype("dot", a, b);
    const Shape shape = broadcast_shapes("dot", a.shape(), b.shape());
    const Axes summed = axes.resolve("dot", shape);
    const Value rows = unsqueeze(merged_last(broadcast(a, shape), summed), {-2});
    const Value columns = unsqueeze(merged_last(broadcast(b, shape), summed), {-1});
    return reshape(matmul(rows, columns), reduced_shape(shape, summed, keep));
  });
}

template <>
std::vector<Builtin> builtins_of<Family::reduction>() {
  constexpr auto form = Form::over_axes;
  const std::vector<Parameter> population{{"correction", 0.0}};
  const Attributes sample{{"correction", 1.0}};
  return {
      {{"norm", norm_recipe, {norm_rule}}, "the Euclidean norm", form, {{"x"}}},
      {{"variance", variance_recipe, {variance_rule}},
       "the squared deviations from the mean, over the count less the correction",
       form,
       {{"x"}},
       population,
       {sample}},
      {{"standard_deviation", standard_deviation_recipe, {standard_deviation_rule}},
       "the root of the variance",
       form,
       {{"x"}},
       population,
       {sample}},
      {{"logsumexp", logsumexp_recipe, {logsumexp_rule}}, "log(sum(exp(x)))", form, {{"x"}}},
      {{"log_sum", log_sum_recipe}, "log(sum(x))", form, {{.name = "x", .low = 0x1p-200}}},
  };
}

Value norm(const Value& x, const Over& axes, bool keep) { return reduce_by("norm", x, axes, keep); }

Value variance(const Value& x, const Over& axes, bool keep, double correction) {
  return reduce_by("variance", x, axes, keep, {{"correction", correction}});
}

Value logsumexp(const Value& x, const Over& axes, bool keep) { return reduce_by("logsumexp", x, axes, keep); }

}  // namespace halfulp
