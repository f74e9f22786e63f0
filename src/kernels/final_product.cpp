#include "kernels/final_product.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/sums/long_accumulator.hpp"
#include "kernels/tiled_program.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/shape.hpp"
#include "tensor/step_through.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels {
namespace {

using primitive::MatMul;
using std::int64_t;

template <class Kind>
bool is(const Program::Step& step) {
  return std::get_if<Kind>(std::get_if<Primitive>(&step.source)) != nullptr;
}

/// Whether the doubles on its two sides round apart. Any other is rounded as all that round to it are.
bool is_at_a_tie(double x, DType dtype) {
  return x != 0 && std::isfinite(x) &&
         encode_float(std::nextafter(x, -HUGE_VAL), dtype) !=
             encode_float(std::nextafter(x, HUGE_VAL), dtype);
}

/// `product`, in which each element at a tie is replaced by a double that rounds as the real sum does.
Tensor with_ties_settled(const Tensor& product, std::span<const Tensor> operands, DType dtype,
                         Kernels kernels) {
  const Tensor sums = product.contiguous();
  const std::span values(elements_of<double>(sums), sums.size());
  if (std::ranges::none_of(values, [&](double x) { return is_at_a_tie(x, dtype); })) return product;

  Axes order = axis_range(0, sums.rank());
  std::swap(order[order.size() - 2], order.back());
  const Tensor rows = operands[0].contiguous(), columns = permuted(operands[1], order).contiguous();
  const int64_t m = sums.shape()[sums.rank() - 2], n = sums.shape().back(), k = rows.shape().back();
  const auto settled = [&](int64_t position) {
    const double* row = elements_of<double>(rows) + position / n * k;
    const double* column = elements_of<double>(columns) + (position / (m * n) * n + position % n) * k;
    sums::LongAccumulator sum;
    constexpr int64_t most = sums::LongAccumulator::most_terms;
    for (int64_t i = 0; i < k; i += most)
      sum.add_products(kernels, row + i, column + i, std::min(most, k - i), false);
    if (operands.size() > 2) sum.add(operands[2].at(position));
    return decode_float(sum.rounded(dtype), dtype);
  };
  TensorBuffer result(sums.type());
  parallel_for(sums.size(), 1 << 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      result.data<double>()[i] = is_at_a_tie(values[i], dtype) ? settled(i) : values[i];
  });
  return std::move(result).finish();
}

}  // namespace

bool ends_in_product(const Program& program) {
  const Program::Step* step = &program.steps.back();
  if (!is<primitive::Cast>(*step) || !is_floating(step->type.dtype) || step->type.dtype == f64) return false;
  do {
    step = &program.steps[step->operands[0]];
  } while (is<primitive::Reshape>(*step));
  return is<MatMul>(*step) && step->type.dtype == f64 &&
         std::ranges::count_if(program.steps, is<MatMul>) == 1;
}

Tensor evaluate_rounding_once(const Program& program, std::span<const Tensor> operands,
                              const Context& context) {
  const DType dtype = program.steps.back().type.dtype;
  // The accumulator has no twin in `spec`.
  const Kernels exact = context.kernels == Kernels::spec ? Kernels::scalar : context.kernels;
  const auto step = [&](const Primitive& primitive, std::span<const Tensor> inputs, const TensorType& type) {
    const Tensor value = evaluate(primitive, inputs, type, context);
    return std::holds_alternative<MatMul>(primitive) ? with_ties_settled(value, inputs, dtype, exact) : value;
  };
  const auto run = [&](const Program& steps, std::span<const Tensor> inputs) {
    return step_through(steps, inputs, step);
  };
  return needs_tiles(program) ? in_tiles(program, operands, context, run) : run(program, operands);
}

}  // namespace halfulp::kernels
