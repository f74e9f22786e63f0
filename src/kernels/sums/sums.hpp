#pragma once

#include <optional>
#include <span>

#include "kernels/kernels.hpp"

// The kernels that combine or move many elements: contractions, reductions and indexing.
//
// A sum goes through tiers. Each computes it with a bound on its error, and settles it if both ends of that
// interval round alike; else it is undecided, and goes on. The last tier is exact. A narrow dtype is f32 or
// less.
namespace halfulp::kernels::sums {

/// Empty for a primitive of another family, and for the few cases that are left to `spec`.
std::optional<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> operands,
                               const TensorType& result, const Context& context);

/// What each kernel is given. No operand and no result is empty, except in `Concat` and `Pad`.
struct KernelCall {
  std::span<const Tensor> operands;
  const TensorType& result;
  const Context& context;
};

Tensor matmul(const KernelCall& call);
Tensor convolve(const primitive::Conv& conv, const KernelCall& call);
Tensor reduce(const primitive::Reduce& reduce, const KernelCall& call);
Tensor add_all(const KernelCall& call);
Tensor cumulative_sum(const primitive::CumSum& sum, const KernelCall& call);
Tensor max_pool(const primitive::MaxPool& pool, const KernelCall& call);
Tensor scatter(const primitive::Scatter& scatter, const KernelCall& call);
Tensor fold(const primitive::Fold& fold, const KernelCall& call);
Tensor gather(const primitive::Gather& gather, const KernelCall& call);
Tensor pad(const primitive::Pad& pad, const KernelCall& call);
Tensor concatenate(const primitive::Concat& concat, const KernelCall& call);
Tensor sorting_order(const primitive::ArgSort& sort, const KernelCall& call);

/// The most roundings that a term of an f64 contraction passes through under `fast`, those of its product and
/// of the addend included.
std::int64_t plain_roundings(std::int64_t depth);

/// The dtype that a `Matrix` reads in place of `dtype`: f32, f64, or i64 for integers and bool.
constexpr DType working_dtype(DType dtype) { return dtype == f64 ? f64 : is_floating(dtype) ? f32 : i64; }
/// A cast that leaves broadcasts as views.
Tensor converted(const Tensor& x, DType dtype, const Context& context);
inline Tensor widened(const Tensor& x, const Context& context) {
  return converted(x, working_dtype(x.dtype()), context);
}
/// `x` with the positive quiet NaN in place of any other.
Tensor with_quiet_nans(const Tensor& x);
/// Throws `ValueError` for the first index that is out of range.
void require_in_range(std::string_view operation, const Tensor& index, std::int64_t axis,
                      std::int64_t extent);

}  // namespace halfulp::kernels::sums
