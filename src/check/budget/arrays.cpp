#include "check/budget/arrays.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/parallel.hpp"

namespace halfulp::checking {
namespace {

double value_of(double x) { return x; }
double value_of(std::uint16_t bf16_bits) { return std::bit_cast<float>(std::uint32_t{bf16_bits} << 16); }

template <class Element>
void widen_run(const Element* from, std::int64_t count, double* to) {
  on_vectors([&] { for_lanes(count, [=](std::int64_t i) { to[i] = value_of(from[i]); }); });
}

}  // namespace

void for_blocks(std::int64_t size, const std::function<void(std::int64_t, std::int64_t)>& visit) {
  parallel_for((size + block_size - 1) / block_size, 32, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t block = begin; block < end; ++block) {
      visit(block * block_size, std::min(block_size, size - block * block_size));
    }
  });
}

void for_parts(std::int64_t size, const std::function<void(std::int64_t, std::int64_t)>& visit) {
  parallel_for(parts_in(size), 2, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t part = begin; part < end; ++part)
      visit(part * part_size, std::min(part_size, size - part * part_size));
  });
}

double sum_of_parts(std::int64_t size, const std::function<double(std::int64_t, std::int64_t)>& of_part) {
  std::vector<double> sums(parts_in(size));
  for_parts(size,
            [&](std::int64_t first, std::int64_t count) { sums[first / part_size] = of_part(first, count); });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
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

Tensor Arrays::readable(const Tensor& x) const { return x.dtype() == f32 || x.dtype() == bf16 ? x : wide(x); }

bool Arrays::suits_f32(const Tensor& x) const {
  if (x.dtype() != f64 && x.dtype() != f32 && x.dtype() != bf16) return true;
  const BlockReader reader(x);
  Block spare;
  for (std::int64_t first = 0; first < x.size(); first += block_size) {
    const std::int64_t count = std::min(block_size, x.size() - first);
    const double* values = reader.read(first, count, spare);
    if (std::any_of(values, values + count, [](double a) { return std::abs(a) >= 0x1p-80; })) return true;
  }
  return false;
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
  data_ = x->data();
  dtype_ = x->dtype();
  if (!x->is_contiguous()) walk_.emplace(x->shape(), std::array{&x->strides()});
}

template <class Element>
void BlockReader::widen(std::int64_t first, std::int64_t count, double* to) const {
  const auto* elements = reinterpret_cast<const Element*>(data_);
  if (!walk_) return widen_run(elements + first, count, to);
  const std::int64_t step = walk_->step()[0];
  walk_->runs(first, first + count, [&](std::int64_t position, const auto& offsets, std::int64_t length) {
    const Element* from = elements + offsets[0];
    double* run = to + (position - first);
    if (step == 0) return on_vectors([&, x = value_of(*from)] { std::fill_n(run, length, x); });
    if (step == 1) return widen_run(from, length, run);
    for (std::int64_t i = 0; i < length; ++i) run[i] = value_of(from[i * step]);
  });
}

const double* BlockReader::read(std::int64_t first, std::int64_t count, Block& spare) const {
  alignas(64) static constexpr Block nothing{};
  if (!tensor_) return nothing.data();
  if (dtype_ == f64 && !walk_) return reinterpret_cast<const double*>(data_) + first;
  copy(first, count, spare.data());
  return spare.data();
}

void BlockReader::copy(std::int64_t first, std::int64_t count, double* to) const {
  if (!tensor_) return (void)std::fill_n(to, count, 0.0);
  if (dtype_ == f32) return widen<float>(first, count, to);
  if (dtype_ == bf16) return widen<std::uint16_t>(first, count, to);
  widen<double>(first, count, to);
}

}  // namespace halfulp::checking
