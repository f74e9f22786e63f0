#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/sums/long_accumulator.hpp"
#include "kernels/sums/reduce/totals.hpp"
#include "kernels/sums/scratch.hpp"
#include "spec/order.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

/// The terms that are worth waking another thread for.
constexpr int64_t task_terms = 1 << 15;

/// Calls `visit(values, count)` for the chunks of a line, widened.
template <class Visit>
void read_in_chunks(const Matrix& matrix, int64_t line, const Visit& visit) {
  double values[LongAccumulator::most_terms];
  const int64_t offset = matrix.lines.at(line);
  for (int64_t begin = 0, depth = matrix.depth.count(); begin < depth; begin += LongAccumulator::most_terms) {
    const int64_t count = std::min(LongAccumulator::most_terms, depth - begin);
    matrix.read(offset, begin, count, values);
    visit(values, count);
  }
}

uint64_t sum_exactly(const Reducer& reducer, const Matrix& matrix, int64_t line) {
  LongAccumulator total;
  read_in_chunks(matrix, line, [&](const double* terms, int64_t count) {
    total.add(reducer.context.kernels, terms, count);
  });
  return total.rounded(reducer.dtype, reducer.divisor);
}

/// Vectors run along the depth of one line.
class AlongLines {
 public:
  static constexpr int64_t shortest_run = 48;

  AlongLines(const Reducer& reducer, const Matrix& matrix)
      : reducer_(reducer), matrix_(matrix), loops_(loops(reducer.context.kernels)) {}

  void reduce(std::byte* result) const {
    const int64_t depth = matrix_.depth.count();
    parallel_for(matrix_.lines.count(), ceil_div(task_terms, depth), [&](int64_t begin, int64_t end) {
      ResultQueue queue(reducer_, result,
                        [this](int64_t line) { return sum_exactly(reducer_, matrix_, line); });
      for (int64_t line = begin; line < end; ++line) {
        const int64_t offset = matrix_.lines.at(line);
        CompensatedSum total = depth < 2 * task_terms ? part(offset, 0, depth) : in_parallel(offset);
        if (!is_sum(reducer_.kind)) total.high *= sign_of(reducer_.kind);
        queue.push(total, line, line);
      }
      queue.flush();
    });
  }

 private:
  void merge(CompensatedSum& total, const CompensatedSum& more) const {
    if (is_sum(reducer_.kind)) {
      total.add(more);
    } else {
      total.high = spec::maximum(total.high, more.high);
    }
  }

  CompensatedSum of_run(const ElementLoops& loops, const std::byte* run, int64_t count) const {
    if (!is_sum(reducer_.kind)) return {loops.largest_in_run(run, count, sign_of(reducer_.kind))};
    return reducer_.context.fast ? CompensatedSum{loops.sum_run_fast(run, count)} : loops.sum_run(run, count);
  }

  CompensatedSum part(int64_t offset, int64_t begin, int64_t end) const {
    const int64_t run = matrix_.depth.run_length();
    CompensatedSum total;
    for (int64_t at = begin; at < end;) {
      int64_t count = std::min(ElementLoops::longest_run, end - at);
      CompensatedSum chunk;
      if (run >= std::min(shortest_run, end - begin)) {
        count = std::min(count, at == 0 ? run : run - at % run);
        chunk = of_run(loops_.of(matrix_.is_wide()), matrix_.element(offset + matrix_.depth.at(at)), count);
      } else {
        double values[ElementLoops::longest_run];
        matrix_.read(offset, at, count, values);
        chunk = of_run(loops_.doubles, reinterpret_cast<const std::byte*>(values), count);
      }
      if (at == begin) {
        total = chunk;
      } else {
        merge(total, chunk);
      }
      at += count;
    }
    return total;
  }

  CompensatedSum in_parallel(int64_t offset) const {
    const int64_t depth = matrix_.depth.count();
    const int64_t length = std::max(task_terms, ceil_div(depth, 1024));
    std::vector<CompensatedSum> parts(ceil_div(depth, length));
    parallel_for(std::ssize(parts), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        parts[i] = part(offset, i * length, std::min(depth, (i + 1) * length));
    });
    for (std::size_t i = 1; i < parts.size(); ++i) merge(parts[0], parts[i]);
    return parts[0];
  }

  const Reducer& reducer_;
  const Matrix& matrix_;
  const Loops& loops_;
};

/// Vectors run across the lines.
void across_lines(const Reducer& reducer, const Matrix& matrix, std::byte* result) {
  const int64_t lines = matrix.lines.count();
  const int64_t depth = matrix.depth.count();
  // Lines that need transposing come a few at a time, so that each is read in long chunks.
  const bool transposes = matrix.lines.run_length() < 8 && matrix.depth.run_length() >= 8;
  int64_t width = transposes ? 64 : Totals::capacity;
  if (lines * depth >= 2 * task_terms) {
    const int64_t blocks = round_up(ceil_div(lines, width), thread_count());
    width = round_up(ceil_div(lines, blocks), 16);
  }
  const int64_t step = transposes || lines <= 64 ? 64 : 16;
  const std::size_t size = is_index(reducer.kind) ? 8 : size_of(reducer.dtype);
  const int64_t grain = ceil_div(task_terms, width * (depth + 4));
  parallel_for(ceil_div(lines, width), grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * width; first < std::min(lines, end * width); first += width) {
      const OffsetList places(matrix.lines, first, std::min(width, lines - first));
      Columns columns(reducer, places.count);
      for (int64_t k = 0; k < depth; k += step) {
        columns.add(matrix, 0, places, OffsetList(matrix.depth, k, std::min(step, depth - k)));
      }
      const auto last_tier = [&](int64_t j) { return sum_exactly(reducer, matrix, first + j); };
      std::memcpy(result + first * size, columns.finish(std::cref(last_tier)), places.count * size);
    }
  });
}

void multiply_lines(const Matrix& matrix, const TensorBuffer& result, Kernels kernels) {
  const int64_t depth = matrix.depth.count();
  parallel_for(result.size(), ceil_div(task_terms / 8, depth), [&](int64_t begin, int64_t end) {
    const Scratch<double> factors(depth);
    for (int64_t line = begin; line < end; ++line) {
      matrix.read(matrix.lines.at(line), 0, depth, factors.data());
      result.set_bits(line, combine(Reduction::prod, {factors.data(), static_cast<std::size_t>(depth)},
                                    result.type().dtype, kernels));
    }
  });
}

void reduce_integers(Reduction kind, DType dtype, const Matrix& matrix, const TensorBuffer& result) {
  parallel_for(result.size(), ceil_div(task_terms, matrix.depth.count()), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      int64_t total = 0;
      int64_t place = 0;
      int64_t seen = 0;
      read_in_chunks(matrix, line, [&](const double* terms, int64_t count) {
        for (int64_t i = 0; i < count; ++i, ++seen) {
          const auto term = std::bit_cast<int64_t>(terms[i]);
          const int64_t next = seen == 0 ? term : combine(kind, total, term, dtype);
          if (next != total) place = seen;
          total = next;
        }
      });
      if (dtype == boolean) total = total != 0 ? 1 : 0;
      result.set_bits(line, is_index(kind) ? place : total);
    }
  });
}

}  // namespace

void reduce_lines(const Reducer& reducer, const Matrix& matrix, std::byte* result) {
  const bool has_long_runs = matrix.depth.run_length() >= AlongLines::shortest_run;
  if (!is_index(reducer.kind) && (has_long_runs || matrix.lines.count() < 4)) {
    AlongLines(reducer, matrix).reduce(result);
  } else {
    across_lines(reducer, matrix, result);
  }
}

Tensor reduce(const primitive::Reduce& reduce, const KernelCall& call) {
  const DType dtype = call.operands[0].dtype();
  Matrix matrix(widened(call.operands[0], call.context));
  const Shape& shape = matrix.tensor.shape();
  const Strides& strides = matrix.tensor.strides();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!std::binary_search(reduce.axes.begin(), reduce.axes.end(), axis)) {
      matrix.lines.append(shape[axis], strides[axis]);
    }
  }
  // The order of the terms is free, so they are read in the order of memory, and repeats come outermost.
  Axes axes = reduce.axes;
  std::sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) {
    return static_cast<uint64_t>(std::abs(strides[a]) - 1) > static_cast<uint64_t>(std::abs(strides[b]) - 1);
  });
  for (const int64_t axis : axes) matrix.depth.append(shape[axis], strides[axis]);

  TensorBuffer result(call.result);
  if (!is_floating(dtype)) {
    reduce_integers(reduce.kind, dtype, matrix, result);
  } else if (reduce.kind == Reduction::prod) {
    multiply_lines(matrix, result, call.context.kernels);
  } else {
    const int64_t divisor = reduce.kind == Reduction::mean ? matrix.depth.count() : 1;
    reduce_lines({reduce.kind, dtype, call.context, divisor}, matrix, result.data());
  }
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::sums
