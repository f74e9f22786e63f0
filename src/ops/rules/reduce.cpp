#include <algorithm>
#include <functional>

#include <halfulp/recipe.hpp>

#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"

namespace halfulp::rules {
namespace {

using namespace idioms;

Value mean_rule(const Call& call) { return call[0] / call.real("count"); }

Value prod_rule(const Call& call) {
  const Value& x = call[1];
  const Axes& axes = call.integers("axes");
  return call[0] * unmerged(apply_primitive(ProdOfOthers{}, {merged_last(x, axes)}), x.shape(), axes);
}

/// The elements that attain the extreme share it equally; NaNs do, if there are any.
Value extreme_rule(const Call& call) {
  const Axes& axes = call.integers("axes");
  const Value x = merged_last(call[1], axes);
  if (x.size() == 0) return zeros_like(call[1]);
  // The first is found by position, since under `ideal` an inexact value is never known to equal itself.
  const Value first = call.integer("largest") != 0 ? argmax(x, -1, true) : argmin(x, -1, true);
  const Value attains =
      equal(iota(x, x.extent(-1)), first) | equal(x, gather_elements(x, first, -1)) | isnan(x);
  const Value share = reshape(call[0], first.shape()) / sum(cast(attains, f64), -1, true);
  return unmerged(where(attains, share, 0.0), call[1].shape(), axes);
}

/// Row i has g[i] in the place of x[i], so that its element j is g[i] times all but x[i] and x[j].
Value prod_of_others_rule(const Call& call) {
  const Value place = iota(call[1], call[1].extent(-1));
  const Value diagonal = equal(unsqueeze(place, {1}), place);
  const Value rows = where(diagonal, unsqueeze(call[0], {-1}), unsqueeze(call[1], {-2}));
  return sum(where(diagonal, 0.0, apply_primitive(ProdOfOthers{}, {rows})), -2);
}

}  // namespace

TensorType shape(const Reduce& reduce, Operands operands) {
  const std::string_view name = name_of(reduce.kind);
  require_count(name, operands, 1, 1);
  const Value& x = operands[0];
  for (const std::int64_t axis : reduce.axes) require_axis(name, x, axis);
  if (std::adjacent_find(reduce.axes.begin(), reduce.axes.end(), std::greater_equal()) != reduce.axes.end()) {
    refuse_shapes(name, operands, "the axes must ascend");
  }
  Shape result = reduced_shape(x.shape(), reduce.axes, reduce.keep);
  switch (reduce.kind) {
    case Reduction::sum:
    case Reduction::prod: require_domain(name, x, Domain::numbers); break;
    case Reduction::mean: require_domain(name, x, Domain::floats); break;
    case Reduction::max:
    case Reduction::min: break;
    case Reduction::argmax:
    case Reduction::argmin:
      if (reduce.axes.size() != 1 || x.shape()[reduce.axes[0]] == 0) {
        refuse_shapes(name, operands, "it needs one axis, which is not empty");
      }
      return {i64, std::move(result)};
  }
  return {x.dtype(), std::move(result)};
}

Value derivative(const Reduce& reduce, const Edge& edge) {
  static const Recipe mean_grad("mean_grad", mean_rule);
  static const Recipe prod_grad("prod_grad", prod_rule);
  static const Recipe extreme_grad("extreme_grad", extreme_rule);
  const Value& x = edge.operand();
  const Value g = reshape(edge.g, kept_shape(x.shape(), reduce.axes));
  switch (reduce.kind) {
    case Reduction::sum: return broadcast_like(g, x);
    case Reduction::mean:
      if (x.size() == 0) return broadcast_like(g, x);
      return broadcast_like(mean_grad({g}, {{"count", extent_over(x.shape(), reduce.axes)}}), x);
    case Reduction::prod: return prod_grad({g, x}, {{"axes", reduce.axes}});
    case Reduction::max:
    case Reduction::min:
      return extreme_grad({g, x},
                          {{"axes", reduce.axes}, {"largest", std::int64_t{reduce.kind == Reduction::max}}});
    case Reduction::argmax:
    case Reduction::argmin: break;
  }
  throw UsageError("an index has no derivative");
}

TensorType shape(const CumSum& scan, Operands operands) {
  require_count("cumsum", operands, 1, 1);
  require_domain("cumsum", operands[0], Domain::numbers);
  require_axis("cumsum", operands[0], scan.axis);
  return operands[0].type();
}

Value derivative(const CumSum& scan, const Edge& edge) {
  return cumsum(edge.g, scan.axis, !scan.reverse, scan.exclusive);
}

TensorType shape(const ProdOfOthers& /*others*/, Operands operands) {
  require_count("prod_of_others", operands, 1, 1);
  require_domain("prod_of_others", operands[0], Domain::floats);
  require_axis("prod_of_others", operands[0], 0);
  return operands[0].type();
}

Value derivative(const ProdOfOthers& /*others*/, const Edge& edge) {
  static const Recipe recipe("prod_of_others_grad", prod_of_others_rule);
  return recipe({edge.g, edge.operand()});
}

TensorType shape(const ArgSort& sort, Operands operands) {
  require_count("argsort", operands, 1, 1);
  require_axis("argsort", operands[0], sort.axis);
  return {i64, operands[0].shape()};
}

}  // namespace halfulp::rules
