#include <algorithm>
#include <bit>

#include "kernels/sums/along_axis.hpp"
#include "kernels/sums/long_accumulator.hpp"
#include "kernels/sums/reduce/totals.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "tensor/strided.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// The exact sum of the first terms of a line. Requests come in order, so each term is added once at most.
class ExactPrefix {
 public:
  ExactPrefix(const Matrix& matrix, Kernels kernels) : matrix_(matrix), kernels_(kernels) {}

  const LongAccumulator& of(int64_t line, int64_t terms) {
    if (line != line_) {
      total_ = {};
      line_ = line;
      added_ = 0;
    }
    while (added_ < terms) {
      double values[LongAccumulator::most_terms];
      const int64_t count = std::min(LongAccumulator::most_terms, terms - added_);
      matrix_.read(matrix_.lines.at(line), added_, count, values);
      total_.add(kernels_, values, count);
      added_ += count;
    }
    return total_;
  }

 private:
  const Matrix& matrix_;
  Kernels kernels_;
  LongAccumulator total_;
  int64_t line_ = -1, added_ = 0;
};

}  // namespace

Tensor cumulative_sum(const primitive::CumSum& sum, const KernelCall& call) {
  const DType dtype = call.result.dtype;
  const Shape& shape = call.result.shape;
  const Matrix matrix = along_axis(sum.axis, widened(call.operands[0], call.context), sum.reverse);
  const Layout layout = along_axis(sum.axis, shape, row_major_strides(shape), sum.reverse);
  const int64_t depth = shape[sum.axis];
  const int64_t step = layout.depth.step();
  const int64_t own_term = sum.exclusive ? 0 : 1;
  const Reducer reducer{Reduction::sum, dtype, call.context};
  TensorBuffer result(call.result);
  parallel_for(matrix.lines.count(), ceil_div(1 << 12, depth), [&](int64_t begin, int64_t end) {
    ExactPrefix exact(matrix, call.context.kernels);
    ResultQueue queue(reducer, result.data(),
                      [&](int64_t id) { return exact.of(id / depth, id % depth + own_term).rounded(dtype); });
    for (int64_t line = begin; line < end; ++line) {
      int64_t offset = layout.lines.at(line) + layout.depth.at(0);
      CompensatedSum total;
      std::uint64_t integer = 0;
      for (int64_t first = 0; first < depth; first += LongAccumulator::most_terms) {
        double terms[LongAccumulator::most_terms];
        const int64_t count = std::min(LongAccumulator::most_terms, depth - first);
        matrix.read(matrix.lines.at(line), first, count, terms);
        for (int64_t i = 0; i < count; ++i, offset += step) {
          if (!is_floating(dtype)) {
            const auto term = std::bit_cast<std::uint64_t>(terms[i]);
            const std::uint64_t prefix = integer + term * own_term;
            result.set_bits(offset, dtype == boolean ? std::uint64_t{prefix != 0} : prefix);
            integer += term;
            continue;
          }
          if (!sum.exclusive) total.add(terms[i]);
          queue.push(first + i + own_term == 0 ? CompensatedSum{0} : total, offset, line * depth + first + i);
          if (sum.exclusive) total.add(terms[i]);
        }
      }
    }
    queue.flush();
  });
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::sums
