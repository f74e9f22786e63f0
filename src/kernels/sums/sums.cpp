#include "kernels/sums/sums.hpp"

#include <algorithm>

#include "tensor/buffer.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/views.hpp"
#include "tensor/widths.hpp"

namespace halfulp::kernels::sums {

Tensor with_quiet_nans(const Tensor& x) {
  if (!is_floating(x.dtype())) return x;
  return with_width(size_of(x.dtype()), [&]<class Bits>(Bits) {
    const NumberFormat& format = format_of(x.dtype());
    const auto nan = static_cast<Bits>(format.nan_bits);
    const auto last = static_cast<Bits>(format.overflow_bits - (format.has_infinity ? 0 : 1));
    const auto is_nan = [&](Bits bits) { return (bits & (static_cast<Bits>(-1) >> 1)) > last; };
    const Tensor distinct = unrepeated(x).contiguous();
    const Bits* begin = elements_of<Bits>(distinct);
    if (std::none_of(begin, begin + distinct.size(), is_nan)) return x;
    TensorBuffer quiet(distinct.type());
    std::replace_copy_if(begin, begin + distinct.size(), quiet.data<Bits>(), is_nan, nan);
    return broadcasted(std::move(quiet).finish(), x.shape());
  });
}

Tensor converted(const Tensor& x, DType dtype, const Context& context) {
  if (x.dtype() == dtype) return x;
  const Tensor distinct = unrepeated(x);
  const Context uncounted{context.kernels, context.fast};
  return broadcasted(
      kernels::evaluate(primitive::Cast{dtype}, {&distinct, 1}, {dtype, distinct.shape()}, uncounted),
      x.shape());
}

std::optional<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> operands,
                               const TensorType& result, const Context& context) {
  using namespace primitive;
  using Result = std::optional<Tensor>;
  const KernelCall call{operands, result, context};
  if (const auto* of = std::get_if<Pad>(&primitive)) return pad(*of, call);
  if (const auto* of = std::get_if<Concat>(&primitive)) return concatenate(*of, call);
  const auto is_empty = [](const Tensor& x) { return x.size() == 0; };
  if (std::ranges::any_of(operands, is_empty) || std::ranges::count(result.shape, 0) > 0) return std::nullopt;
  const DType dtype = operands[0].dtype();
  return std::visit<Result>(
      Overloaded{
          [&](const AddAll&) { return add_all(call); },
          [&](const MatMul&) { return matmul(call); },
          [&](const Conv& of) { return convolve(of, call); },
          [&](const Reduce& of) {
            return of.kind == Reduction::mean && !is_floating(dtype) ? Result() : reduce(of, call);
          },
          [&](const CumSum& of) { return cumulative_sum(of, call); },
          [&](const MaxPool& of) { return dtype == i64 || dtype == u64 ? Result() : max_pool(of, call); },
          [&](const Scatter& of) { return scatter(of, call); },
          [&](const Fold& of) { return fold(of, call); },
          [&](const Gather& of) { return gather(of, call); },
          [&](const ArgSort& of) { return sorting_order(of, call); },
          [](const auto&) { return Result(); },
      },
      primitive);
}

}  // namespace halfulp::kernels::sums
