#include <algorithm>
#include <cstring>

#include "kernels/sums/long_accumulator.hpp"
#include "kernels/sums/reduce/totals.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

double value_at(const Tensor& x, int64_t position) {
  if (x.is_contiguous() && x.dtype() == f32) return elements_of<float>(x)[position];
  return decode_float(x.bits_at(position), x.dtype());
}

/// For graphs of scalars, where setting up the vector loops would cost more than the sum.
void add_few(const KernelCall& call, const TensorBuffer& result) {
  const DType dtype = call.result.dtype;
  for (int64_t position = 0; position < result.size(); ++position) {
    CompensatedSum total;
    for (const Tensor& operand : call.operands) total.add(value_at(operand, position));
    if (total.error == 0 && (total.low == 0 || dtype == f64)) {
      result.set(position, total.low == 0 ? total.high : total.high + total.low);
      count_tiers(call.context.tiers, 1, 0, 0);
      continue;
    }
    LongAccumulator exact;
    for (const Tensor& operand : call.operands) exact.add(value_at(operand, position));
    result.set_bits(position, exact.rounded(dtype));
    count_tiers(call.context.tiers, 0, 0, 1);
  }
}

void add_integers(std::span<const Tensor> operands, const TensorBuffer& result) {
  for (int64_t position = 0; position < result.size(); ++position) {
    std::uint64_t total = 0;
    for (const Tensor& operand : operands) total += operand.bits_at(position);
    result.set_bits(position, result.type().dtype == boolean ? std::uint64_t{total != 0} : total);
  }
}

/// A copy in blocks costs less than reading a transposed tensor in the order of the result.
Tensor untransposed(const Tensor& x) {
  return !x.is_contiguous() && std::abs(x.strides().back()) > 1 ? x.contiguous() : x;
}

Matrix as_lines(const Tensor& x) {
  Matrix matrix(x);
  for (std::size_t axis = 0; axis < x.shape().size(); ++axis) {
    matrix.lines.append(x.shape()[axis], x.strides()[axis]);
  }
  return matrix;
}

void add_many(const KernelCall& call, const TensorBuffer& result) {
  std::vector<Tensor> dense;
  std::vector<Matrix> strided;
  for (const Tensor& operand : call.operands) {
    Tensor wide = untransposed(widened(operand, call.context));
    if (wide.is_contiguous()) {
      dense.push_back(std::move(wide));
    } else {
      strided.push_back(as_lines(wide));
    }
  }
  const Reducer reducer{Reduction::sum, call.result.dtype, call.context};
  const std::size_t size = size_of(reducer.dtype);
  const std::size_t working_size = size_of(working_dtype(reducer.dtype));
  constexpr int64_t width = Totals::capacity;
  const int64_t grain = ceil_div(1 << 15, width * std::ssize(call.operands));
  parallel_for(ceil_div(result.size(), width), grain, [&](int64_t begin, int64_t end) {
    std::vector<const std::byte*> rows(dense.size());
    const OffsetList one_row(OffsetMap(), 0, 1);
    for (int64_t first = begin * width; first < end * width; first += width) {
      const int64_t count = std::min(width, result.size() - first);
      Columns columns(reducer, count);
      for (std::size_t k = 0; k < dense.size(); ++k) rows[k] = dense[k].data() + first * working_size;
      columns.add(rows);
      for (const Matrix& matrix : strided)
        columns.add(matrix, 0, OffsetList(matrix.lines, first, count), one_row);
      const auto last_tier = [&](int64_t j) {
        LongAccumulator total;
        for (const Tensor& operand : call.operands) total.add(value_at(operand, first + j));
        return total.rounded(reducer.dtype);
      };
      std::memcpy(result.data() + first * size, columns.finish(std::cref(last_tier)), count * size);
    }
  });
}

}  // namespace

Tensor add_all(const KernelCall& call) {
  if (call.operands.size() == 1) return with_quiet_nans(call.operands[0]);
  if (call.operands.size() == 2 && call.result.dtype != boolean) {
    const Tensor pair[] = {untransposed(call.operands[0]), untransposed(call.operands[1])};
    return kernels::evaluate(primitive::Zip{primitive::Binary::add}, pair, call.result, call.context);
  }
  TensorBuffer result(call.result);
  if (!is_floating(call.result.dtype)) {
    add_integers(call.operands, result);
  } else if (result.size() <= 8) {
    add_few(call, result);
  } else {
    add_many(call, result);
  }
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::sums
