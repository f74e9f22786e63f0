#include "kernels/kernels.hpp"

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/fused/floats.hpp"
#include "kernels/sums/sums.hpp"
#include "spec/spec.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels {

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                const Context& context) {
  if (context.kernels == Kernels::spec) return spec::evaluate(primitive, operands, result);
  if (context.fast) {
    if (auto value = fused::evaluate_in_floats(primitive, operands, result, context))
      return std::move(*value);
  }
  if (auto value = elementwise::evaluate(primitive, operands, result, context)) return std::move(*value);
  if (std::optional<Tensor> view = view_of(primitive, operands[0])) return std::move(*view);
  if (auto value = sums::evaluate(primitive, operands, result, context)) return std::move(*value);

  return spec::evaluate(primitive, operands, result);
}

}  // namespace halfulp::kernels
