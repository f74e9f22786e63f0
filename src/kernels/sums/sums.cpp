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
                               const TensorType& result, const Context& context,
                               std::optional<DType> narrowed_to) {
  using namespace primitive;
  using Result = std::optional<Tensor>;
  const KernelCall call{operands, result, context, narrowed_to};
  const auto has_no_terms = [&] {
    return std::any_of(operands.begin(), operands.end(), [](const Tensor& x) { return x.size() == 0; }) ||
           std::find(result.shape.begin(), result.shape.end(), 0) != result.shape.end();
  };
  const auto unless_empty = [&](const auto& kernel) { return has_no_terms() ? Result() : Result(kernel()); };
  const DType dtype = operands[0].dtype();
  return std::visit(
      Overloaded{
          [&](const AddAll&) { return unless_empty([&] { return add_all(call); }); },
          [&](const MatMul&) { return unless_empty([&] { return matmul(call); }); },
          [&](const Conv& of) { return unless_empty([&] { return convolve(of, call); }); },
          [&](const Reduce& of) {
            const bool has_kernel = of.kind == Reduction::sum || of.kind == Reduction::prod ||
                                    is_extreme(of.kind) || is_index(of.kind) ||
                                    (of.kind == Reduction::mean && is_floating(dtype));
            if (!has_kernel) return Result();
            return unless_empty([&] { return reduce(of, call); });
          },
          [&](const CumSum& of) { return unless_empty([&] { return cumulative_sum(of, call); }); },
          [&](const MaxPool& of) {
            if (dtype == i64 || dtype == u64) return Result();
            return unless_empty([&] { return max_pool(of, call); });
          },
          [&](const Scatter& of) { return unless_empty([&] { return scatter(of, call); }); },
          [&](const Fold& of) { return unless_empty([&] { return fold(of, call); }); },
          [&](const Gather& of) { return unless_empty([&] { return gather(of, call); }); },
          [&](const ArgSort& of) { return unless_empty([&] { return sorting_order(of, call); }); },
          [&](const Pad& of) { return Result(pad(of, call)); },
          [&](const Concat& of) { return Result(concatenate(of, call)); },
          [](const auto&) { return Result(); },
      },
      primitive);
}

}  // namespace halfulp::kernels::sums
