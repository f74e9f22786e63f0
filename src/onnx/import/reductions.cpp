#include <halfulp/apply.hpp>

#include "onnx/import/operators.hpp"
#include "tensor/shape.hpp"

namespace halfulp::onnx {
namespace {

using Reduction = Value (*)(const Value& x, const Over& axes, bool keep);

template <Reduction function>
Value reduce(const Site& n) {
  Axes axes = n.listed("axes", 1).value_or(Axes{});
  if (axes.empty() && !n.flag("noop_with_empty_axes")) axes = axis_range(0, n[0].rank());
  return function(n[0], normal_axes(n.op_type(), axes, n[0].shape()), n.flag("keepdims", true));
}

/// For a reduction that only floats have. Integers are truncated.
template <Reduction function>
Value in_reals(const Value& x, const Over& axes, bool keep) {
  return is_floating(x.dtype()) ? function(x, axes, keep)
                                : cast(function(cast(x, f64), axes, keep), x.dtype());
}

Value absolute_sum(const Value& x, const Over& axes, bool keep) { return sum(abs(x), axes, keep); }

Value sum_of_squares(const Value& x, const Over& axes, bool keep) {
  return is_floating(x.dtype()) ? dot(x, x, axes, keep) : sum(x * x, axes, keep);
}

Value log_sum(const Value& x, const Over& over, bool keep) {
  return halfulp::apply("log_sum", {x},
                        {{"axes", over.resolve("log_sum", x.shape())}, {"keep", int64_t{keep}}});
}

template <Value (*function)(const Value&, int64_t, bool)>
Value position_of(const Site& n) {
  const Value& x = n[0];
  const int64_t axis = n.axis(x, 0);
  const bool keep = n.flag("keepdims", true);
  if (!n.flag("select_last_index")) return function(x, axis, keep);
  return static_cast<double>(x.extent(axis) - 1) - function(flip(x, axis), axis, keep);
}

Value cumulative_product(const Site& n) {
  return halfulp::apply("cumprod", {n[0]},
                        {{"axis", n.known_integer(1)},
                         {"reverse", int64_t{n.flag("reverse")}},
                         {"exclusive", int64_t{n.flag("exclusive")}}});
}

constexpr std::string_view reducing = "axes keepdims noop_with_empty_axes";

constexpr Operator reduction_table[] = {
    {"Det", 1, "", +[](const Site& n) { return halfulp::apply("det", {n[0]}); }},
    {"ArgMax", 1, "axis keepdims select_last_index", position_of<argmax>},
    {"ArgMin", 1, "axis keepdims select_last_index", position_of<argmin>},
    {"CumProd", 2, "exclusive reverse", cumulative_product},
    {"CumSum", 2, "exclusive reverse",
     +[](const Site& n) { return cumsum(n[0], n.known_integer(1), n.flag("reverse"), n.flag("exclusive")); }},
    {"LogCumSumExp", 1, "axis",
     +[](const Site& n) { return halfulp::apply("logcumsumexp", {n[0]}, {{"axis", n.axis(n[0], 0)}}); }},
    {"ReduceL1", 2, reducing, reduce<absolute_sum>},
    {"ReduceL2", 2, reducing, reduce<in_reals<norm>>},
    {"ReduceLogSum", 2, reducing, reduce<in_reals<log_sum>>},
    {"ReduceLogSumExp", 2, reducing, reduce<in_reals<logsumexp>>},
    {"ReduceMax", 2, reducing, reduce<max>},
    {"ReduceMean", 2, reducing, reduce<in_reals<mean>>},
    {"ReduceMin", 2, reducing, reduce<min>},
    {"ReduceProd", 2, reducing, reduce<prod>},
    {"ReduceSum", 2, reducing, reduce<sum>},
    {"ReduceSumSquare", 2, reducing, reduce<sum_of_squares>},
};

}  // namespace

Operators reduction_operators() { return reduction_table; }

}  // namespace halfulp::onnx
