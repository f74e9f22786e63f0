#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/sums/along_axis.hpp"
#include "kernels/sums/scratch.hpp"
#include "kernels/sums/sums.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "tensor/strided.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

/// An unsigned integer in the order of `ArgSort`. Integers arrive as the bits of `value`.
uint64_t key_of(double value, DType dtype) {
  constexpr uint64_t sign = uint64_t{1} << 63;
  const auto bits = std::bit_cast<uint64_t>(value);
  if (!is_floating(dtype)) return dtype == u64 ? bits : bits ^ sign;
  if (std::isnan(value)) return ~uint64_t{0};
  return value < 0 ? ~bits : bits | sign;
}

}  // namespace

Tensor sorting_order(const primitive::ArgSort& sort, const KernelCall& call) {
  const DType dtype = call.operands[0].dtype();
  const Shape& shape = call.result.shape;
  const Matrix matrix = along_axis(sort.axis, widened(call.operands[0], call.context));
  const Layout layout = along_axis(sort.axis, shape, row_major_strides(shape));
  const int64_t depth = shape[sort.axis];
  TensorBuffer result(call.result);
  parallel_for(matrix.lines.count(), ceil_div(1 << 10, depth), [&](int64_t begin, int64_t end) {
    // The key above the place: no two are equal, so any sort is stable.
    __extension__ using Entry = unsigned __int128;
    const Scratch<double> values(depth);
    const Scratch<Entry> entries(depth);
    for (int64_t line = begin; line < end; ++line) {
      matrix.read(matrix.lines.at(line), 0, depth, values.data());
      for (int64_t i = 0; i < depth; ++i) {
        const uint64_t key = key_of(values[i], dtype);
        entries[i] = Entry{sort.descending ? ~key : key} << 64 | static_cast<uint64_t>(i);
      }
      std::sort(entries.data(), entries.data() + depth);
      int64_t* places = result.data<int64_t>() + layout.lines.at(line);
      for (int64_t i = 0; i < depth; ++i) places[i * layout.depth.step()] = static_cast<int64_t>(entries[i]);
    }
  });
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::sums
