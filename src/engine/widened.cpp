#include "engine/widened.hpp"

#include <algorithm>

#include "kernels/tiled_program.hpp"
#include "ops/composite.hpp"
#include "spec/structure.hpp"
#include "tensor/step_through.hpp"
#include "tensor/views.hpp"

namespace halfulp {
namespace {

using namespace primitive;

using spec::is_any_of;

Tensor in_f64(const Tensor& x, const kernels::Context& context) {
  if (x.dtype() == f64 || !is_floating(x.dtype())) return x;
  const Tensor distinct = unrepeated(x);
  return broadcasted(kernels::evaluate(Cast{f64}, {&distinct, 1}, {f64, distinct.shape()}, context),
                     x.shape());
}

}  // namespace

bool only_moves(const Primitive& primitive) {
  return is_any_of<Select, StopGradient, Unfold, Reshape, Permute, Broadcast, Slice, Pad, Concat, Gather>(
      primitive);
}

Tensor evaluate_widened(const Primitive& primitive, std::span<const Tensor> operands,
                        const TensorType& result, const kernels::Context& context) {
  // An embedding table is not widened for the sake of a few rows.
  const auto is_unwidened = [&](const Tensor& x) {
    return !is_floating(x.dtype()) || x.dtype() == result.dtype;
  };
  if (only_moves(primitive) && std::ranges::all_of(operands, is_unwidened))
    return kernels::evaluate(primitive, operands, result, context);
  std::vector<Tensor> wide;
  for (const Tensor& operand : operands) {
    // The quick kernel widens a weight as it packs it, which spares a copy.
    const bool is_packed = wide.size() == 1 && std::holds_alternative<MatMul>(primitive) && context.fast &&
                           context.kernels != Kernels::spec && element_count(result.shape) > 0 &&
                           operand.size() > 0;
    wide.push_back(is_packed ? operand : in_f64(operand, context));
  }
  const auto* cast = std::get_if<Cast>(&primitive);
  if (cast == nullptr) return kernels::evaluate(primitive, wide, widened(result), context);
  if (cast->mode != Cast::Mode::carrying || !is_floating(cast->dtype))
    return kernels::evaluate(primitive, wide, result, context);
  return wide[0].dtype() == f64 ? wide[0] : kernels::evaluate(Cast{f64}, wide, widened(result), context);
}

Tensor evaluate_widened(const Node& node, std::span<const Tensor> operands, const kernels::Context& context) {
  const auto step = [&](const Primitive& primitive, std::span<const Tensor> inputs, const TensorType& type) {
    return evaluate_widened(primitive, inputs, type, context);
  };
  if (const Primitive* primitive = node.operation->primitive()) return step(*primitive, operands, node.type);
  const auto run = [&](const Program& program, std::span<const Tensor> inputs) {
    return step_through(program, inputs, step);
  };
  const Program& program = node.operation->composite()->program();
  return kernels::needs_tiles(program) ? kernels::in_tiles(program, operands, context, run)
                                       : run(program, operands);
}

}  // namespace halfulp
