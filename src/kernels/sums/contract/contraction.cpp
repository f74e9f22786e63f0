#include "kernels/sums/contract/contraction.hpp"

#include <algorithm>

#include "kernels/sums/contract/block.hpp"
#include "kernels/sums/contract/thin.hpp"
#include "tensor/parallel.hpp"
#include "tensor/strided.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// The products that are worth waking another thread for.
constexpr int64_t task_products = 1 << 17;

/// `count` lines in `parts` nearly equal parts that start on multiples of `unit`.
struct Partition {
  Partition(int64_t lines, int64_t unit_lines, int64_t most)
      : count(lines), unit(unit_lines), units(ceil_div(count, unit)), parts(ceil_div(units, most / unit)) {}
  int64_t begin(int64_t part) const {
    return std::min(count, (units / parts * part + std::min(part, units % parts)) * unit);
  }
  int64_t size() const { return ceil_div(count, parts); }

  int64_t count, unit, units, parts;
};

DType buffer_dtype(const KernelCall& call) {
  const DType dtype = call.result.dtype;
  return is_floating(dtype) && !call.context.fast ? dtype : working_dtype(dtype);
}

Tensor readable(const Tensor& x, const Context& context) {
  return x.dtype() == bf16 || x.dtype() == f16 ? x : widened(x, context);
}

}  // namespace

void Contraction::append_batch(int64_t extent, int64_t result_stride, int64_t addend_stride) {
  result.batch.append(extent, result_stride);
  if (addend) addend->batch.append(extent, addend_stride);
}

void Contraction::append_rows(int64_t extent, int64_t result_stride, int64_t addend_stride) {
  result.depth.append(extent, result_stride);
  if (addend) addend->depth.append(extent, addend_stride);
}

void Contraction::append_columns(int64_t extent, int64_t result_stride, int64_t addend_stride) {
  result.lines.append(extent, result_stride);
  if (addend) addend->lines.append(extent, addend_stride);
}

ContractionOperands::ContractionOperands(const KernelCall& call)
    : first(readable(call.operands[0], call.context)),
      second(readable(call.operands[1], call.context)),
      addend(call.operands.size() > 2 ? std::optional(readable(call.operands[2], call.context))
                                      : std::nullopt),
      result_strides(row_major_strides(call.result.shape)),
      addend_strides(addend ? addend->strides() : result_strides),
      call_(call),
      result_({buffer_dtype(call), call.result.shape}) {}

void ContractionOperands::run(Contraction contraction, int64_t result_offset) const {
  const DType dtype = result_.type().dtype;
  const bool narrow = is_floating(dtype) && dtype != f64;
  // Vectors run along the columns, or along their depth.
  const int64_t few = contraction.right.lines.count();
  if (few < contraction.left.lines.count() && !contraction.presence &&
      (few <= ThinLoops::most_rows ||
       (narrow && !call_.context.fast && ThinLoops::goes_along(few, contraction.left)))) {
    std::swap(contraction.left, contraction.right);
    std::swap(contraction.result.lines, contraction.result.depth);
    if (contraction.addend) std::swap(contraction.addend->lines, contraction.addend->depth);
  }
  // With so few rows the time goes into reading the columns, which the exact loops do only once.
  const bool thin = contraction.left.lines.count() <= ThinLoops::most_rows && narrow;
  const bool plain = !is_floating(dtype) || (call_.context.fast && !thin);
  const bool wide = thin || (plain && dtype == f32);
  Partition rows(contraction.left.lines.count(), 8, 256);
  // Few rows leave room for the sums of more columns, and the rows are then packed less often.
  const bool has_room = wide || (rows.size() <= 128 && (plain || narrow));
  Partition columns(contraction.right.lines.count(), wide ? 16 : 8, has_room ? 528 : 264);
  const int64_t batches = contraction.result.batch.count();
  const auto blocks = [&] { return batches * rows.parts * columns.parts; };
  // Packing and rounding cost about as much as 16 more rows and 16 more terms.
  const auto products = [&] {
    return (rows.size() + 16) * columns.size() * std::min(contraction.left.depth.count() + 16, task_products);
  };
  // Smaller blocks, until the last round of them keeps nearly all threads busy.
  const int64_t threads = products() >= 2 * task_products ? thread_count() : 1;
  while (round_up(blocks(), threads) * 15 > blocks() * 16 && products() >= 2 * task_products) {
    Partition& longer = rows.size() > columns.size() ? rows : columns;
    if (longer.parts == longer.units) break;
    ++longer.parts;
  }

  std::byte* result = result_.data() + result_offset * static_cast<int64_t>(size_of(dtype));
  const auto job_of = [&](int64_t block) {
    const int64_t row = block % rows.parts;
    const int64_t column = block / rows.parts % columns.parts;
    const int64_t first_row = rows.begin(row);
    const int64_t first_column = columns.begin(column);
    return BlockJob{contraction,
                    call_.context,
                    dtype,
                    result,
                    block / rows.parts / columns.parts,
                    first_row,
                    rows.begin(row + 1) - first_row,
                    first_column,
                    columns.begin(column + 1) - first_column};
  };
  parallel_for(blocks(), ceil_div(task_products, products()), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      BlockJob job = job_of(block);
      const std::optional<BlockJob> next =
          block + 1 < blocks() ? std::optional(job_of(block + 1)) : std::nullopt;
      if (next) job.next = &*next;
      if (!plain || !compute_plainly(job)) compute_exactly(job);
    }
  });
}

Tensor ContractionOperands::finish() && {
  return converted(std::move(result_).finish(), call_.result.dtype, call_.context);
}

Tensor matmul(const KernelCall& call) {
  ContractionOperands operands(call);
  Contraction product{Matrix(operands.first), Matrix(operands.second)};
  if (operands.addend) product.addend.emplace(*operands.addend);
  const Shape& shape = call.result.shape;
  const Strides& left = operands.first.strides();
  const Strides& right = operands.second.strides();
  const std::size_t m = shape.size() - 2;
  const std::size_t n = m + 1;
  for (std::size_t axis = 0; axis <= n; ++axis) {
    const int64_t in_result = operands.result_strides[axis];
    const int64_t in_addend = operands.addend_strides[axis];
    // A batch axis along which one operand only repeats makes more lines of the other.
    if (axis == m || (axis < m && right[axis] == 0)) {
      product.left.lines.append(shape[axis], left[axis]);
      product.append_rows(shape[axis], in_result, in_addend);
    } else if (axis == n || left[axis] == 0) {
      product.right.lines.append(shape[axis], right[axis]);
      product.append_columns(shape[axis], in_result, in_addend);
    } else {
      product.left.batch.append(shape[axis], left[axis]);
      product.right.batch.append(shape[axis], right[axis]);
      product.append_batch(shape[axis], in_result, in_addend);
    }
  }
  product.left.depth.append(operands.first.shape()[n], left[n]);
  product.right.depth.append(operands.first.shape()[n], right[m]);
  operands.run(std::move(product));
  return std::move(operands).finish();
}

}  // namespace halfulp::kernels::sums
