#include "check/budget/arrays.hpp"

#include <algorithm>
#include <cmath>

#include "tensor/parallel.hpp"

namespace halfulp::checking {

void for_blocks(std::int64_t size, const std::function<void(std::int64_t, std::int64_t)>& visit) {
  parallel_for((size + block_size - 1) / block_size, 32, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t block = begin; block < end; ++block) {
      visit(block * block_size, std::min(block_size, size - block * block_size));
    }
  });
}

Tensor Arrays::exactly(const Primitive& primitive, std::span<const Tensor> operands,
                       const TensorType& result) const {
  return kernels::evaluate(primitive, operands, result, context(false));
}

Tensor Arrays::converted(const Tensor& x, DType dtype) const {
  if (x.dtype() == dtype) return x;
  const Tensor distinct = unrepeated(x);
  return broadcasted(exactly(primitive::Cast{dtype}, {&distinct, 1}, {dtype, distinct.shape()}), x.shape());
}

Tensor Arrays::magnitudes(const Tensor& x) const {
  return each(x, [](double a) { return std::abs(a); });
}

Tensor Arrays::squares(const Tensor& x) const {
  return each(x, [](double a) { return a * a; });
}

Tensor Arrays::roots(const Tensor& x) const {
  return each(x, [](double a) { return std::sqrt(a); });
}

Tensor Arrays::added(const Tensor& a, const Tensor& b, double scale) const {
  return each(a, b, [scale](double x, double y) { return x + scale * y; });
}

BlockReader::BlockReader(const std::optional<Tensor>& x) {
  if (!x || x->size() == 0) return;
  const Tensor distinct = unrepeated(*x);
  if (distinct.size() == 1 && distinct.bits_at(0) == 0) return;
  tensor_ = x;
  if (!x->is_contiguous()) walk_.emplace(x->shape(), std::array{&x->strides()});
}

const double* BlockReader::read(std::int64_t first, std::int64_t count, Block& spare) const {
  static constexpr Block nothing{};
  if (!tensor_) return nothing.data();
  const auto* elements = elements_of<double>(*tensor_);
  if (!walk_) return elements + first;
  const std::int64_t step = walk_->step()[0];
  walk_->runs(first, first + count, [&](std::int64_t position, const auto& offsets, std::int64_t length) {
    double* to = spare.data() + (position - first);
    if (step == 0) return (void)std::fill_n(to, length, elements[offsets[0]]);
    for (std::int64_t i = 0; i < length; ++i) to[i] = elements[offsets[0] + i * step];
  });
  return spare.data();
}

}  // namespace halfulp::checking
