#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "graph/recorder.hpp"
#include "ops/exponentials.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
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

/// Applies a composite that reduces over the attribute "axes" and keeps them.
Value reduce_by(const Recipe& recipe, const Value& x, const Over& over, bool keep,
                Attributes attributes = {}) {
  return atomically(x, [&] {
    require_domain(recipe.name(), x, Domain::floats);
    const Axes axes = over.resolve(recipe.name(), x.shape());
    attributes.push_back({"axes", axes});
    return reshape(recipe({x}, attributes), reduced_shape(x.shape(), axes, keep));
  });
}

/// A power of two that keeps the squares of x from overflowing or vanishing. It is 1 for ordinary values.
Value scale_for_squares(const Value& x, const Axes& axes) {
  const Value top = max(abs(x), axes, true);
  return where(top > 0x1p400, 0x1p-600, where(top < 0x1p-400, 0x1p600, full_like(top, 1)));
}

Value norm_recipe(const Call& call) {
  const Axes& axes = call.integers("axes");
  const Value scale = scale_for_squares(call[0], axes);
  const Value x = call[0] * scale;
  return sqrt(sum(x * x, axes, true)) / scale;
}

Value norm_rule(const Call& call, const Value& g) {
  const Axes& axes = call.integers("axes");
  const Value x = call[0] * scale_for_squares(call[0], axes);
  const Value squares = sum(x * x, axes, true);
  if (x.conventions().kinks == Kinks::jax) return g * (x / sqrt(squares));
  const Value at_origin = equal(squares, 0.0);
  return where(at_origin, 0.0, g * (x / sqrt(where(at_origin, 1.0, squares))));
}

Value variance_recipe(const Call& call) {
  const Axes& axes = call.integers("axes");
  const Value centred = call[0] - mean(call[0], axes, true);
  const Value count = number(centred, static_cast<double>(extent_over(centred.shape(), axes)));
  const Value freedom = maximum(count - call.real("correction"), 0.0);
  const Value scale = scale_for_squares(centred, axes);
  const Value scaled = centred * scale;
  return sum(scaled * scaled, axes, true) / freedom / scale / scale;
}

Value logsumexp_recipe(const Call& call) {
  const Axes& axes = call.integers("axes");
  const Value x = merged_last(call[0], axes);
  const Value top = stop_gradient(max(x, -1, true));
  const Value shift = where(isinf(top), 0.0, top);
  return reshape(shift + log1p(sum_less_one(exp(x - shift), -1)), kept_shape(call[0].shape(), axes));
}

Value logsumexp_rule(const Call& call, const Value& g) {
  const Axes& axes = call.integers("axes");
  return g * unmerged(softmax(merged_last(call[0], axes)), call[0].shape(), axes);
}

}  // namespace

Value idioms::below_top(const Value& x, std::int64_t axis) {
  const Value bounded = minimum(x, largest);
  return bounded - stop_gradient(max(bounded, axis, true));
}

Value idioms::sum_less_one(const Value& terms, std::int64_t axis) {
  const Shape one_term = kept_shape(terms.shape(), {normal_axis("sum", axis, terms.shape())});
  return sum(concat({terms, terms.constant(Tensor::filled({f64, one_term}, -1))}, axis), axis, true);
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

Value norm(const Value& x, const Over& axes, bool keep) {
  static const Recipe recipe("norm", norm_recipe, {norm_rule});
  return reduce_by(recipe, x, axes, keep);
}

Value variance(const Value& x, const Over& axes, bool keep, double correction) {
  static const Recipe recipe("variance", variance_recipe);
  return reduce_by(recipe, x, axes, keep, {{"correction", correction}});
}

Value logsumexp(const Value& x, const Over& axes, bool keep) {
  static const Recipe recipe("logsumexp", logsumexp_recipe, {logsumexp_rule});
  return reduce_by(recipe, x, axes, keep);
}

}  // namespace halfulp
