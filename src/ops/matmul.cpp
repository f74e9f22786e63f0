#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/scaled_matmul.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using idioms::batch_of;
using idioms::joined;

Value product(const Value& left, const Value& right, const std::optional<Value>& addend,
              Transposes transposes) {
  require_same_dtype("matmul", left, right);
  if (left.rank() == 0 || right.rank() == 0) refuse_shapes("matmul", {left, right}, "a scalar is no matrix");
  Value a = left.rank() == 1 ? unsqueeze(left, {0}) : (transposes.a ? transpose(left) : left);
  Value b = right.rank() == 1 ? unsqueeze(right, {1}) : (transposes.b ? transpose(right) : right);
  const std::int64_t rows = a.extent(-2), inner = a.extent(-1), columns = b.extent(-1);
  if (inner != b.extent(-2)) refuse_shapes("matmul", {left, right}, "the inner extents differ");

  const Shape batch = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  Shape result = batch;
  if (left.rank() > 1) result.push_back(rows);
  if (right.rank() > 1) result.push_back(columns);

  Shape computed = joined(batch, {rows, columns});
  if (element_count(batch_of(b)) == 1) {
    // One tall product, so that the gradient of the shared matrix is one sum, rounded once.
    computed = {element_count(joined(batch, {rows, 1})), columns};
    a = reshape(a, {computed[0], inner});
    b = reshape(b, {inner, columns});
  } else {
    a = broadcast(a, joined(batch, {rows, inner}));
    b = broadcast(b, joined(batch, {inner, columns}));
  }
  Values operands{a, b};
  if (addend) {
    Recorder::require_same(a, *addend);
    require_broadcasts("matmul", *addend, result);
    operands.push_back(reshape(broadcast(*addend, result), computed));
  }
  return reshape(apply_primitive(primitive::MatMul{}, operands), std::move(result));
}

Value scaled_product_recipe(const Call& call) {
  const double alpha = call.real("alpha"), beta = call.real("beta");
  Value scaled = alpha * matmul(call[0], call[1]);
  if (call.size() < 3) return scaled;
  require_broadcasts("scaled_matmul_add", call[2], scaled.shape());
  return beta == 0 ? scaled : scaled + beta * call[2];
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::product>() {
  return {{{"scaled_matmul_add", scaled_product_recipe},
           "alpha * matmul(a, b) + beta * addend; with beta = 0, as in BLAS, the addend is not read",
           Form::product,
           {{"a"}, {"b"}, {"addend", true}},
           {{"alpha", 1.0}, {"beta", 1.0}},
           {{{"alpha", 0.125}, {"beta", 0.0}}, {{"alpha", -1.5}, {"beta", 0.75}}}},
          scaled_matmul_record()};
}

Value matmul(const Value& a, const Value& b, Transposes transposes) {
  return atomically(a, b, [&] { return product(a, b, std::nullopt, transposes); });
}

Value matmul_add(const Value& a, const Value& b, const Value& addend, Transposes transposes) {
  return atomically(a, b, [&] { return product(a, b, addend, transposes); });
}

Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias) {
  return atomically(x, weight, [&] { return product(x, weight, bias, {.b = true}); });
}

Value bias_add(const Value& x, const Value& bias, std::int64_t axis) {
  return atomically(x, bias, [&] {
    axis = normal_axis("bias_add", axis, x.shape());
    if (bias.shape() != Shape{x.shape()[axis]}) {
      refuse_shapes("bias_add", {x, bias}, "the bias must be a vector as long as the axis");
    }
    return x + idioms::along(bias, axis, x.rank());
  });
}

}  // namespace halfulp
