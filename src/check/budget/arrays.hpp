#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "check/budget/vectors.hpp"
#include "kernels/kernels.hpp"
#include "tensor/buffer.hpp"
#include "tensor/strided.hpp"
#include "tensor/views.hpp"

// Plain f64 array work, for references and budgets.
namespace halfulp::checking {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline constexpr std::int64_t block_size = 256;
struct alignas(64) Block : std::array<double, block_size> {};

/// Calls `visit(first, count)` on runs of at most `block_size` that cover [0, size), in parallel.
void for_blocks(std::int64_t size, const std::function<void(std::int64_t first, std::int64_t count)>& visit);

/// Totals are made over parts of this size, and added in order, so that the threads change nothing.
inline constexpr std::int64_t part_size = 32 * block_size;
constexpr std::int64_t parts_in(std::int64_t size) { return (size + part_size - 1) / part_size; }
/// As `for_blocks`, on those parts.
void for_parts(std::int64_t size, const std::function<void(std::int64_t first, std::int64_t count)>& visit);
/// The sum of what `of_part` gives for each.
double sum_of_parts(std::int64_t size,
                    const std::function<double(std::int64_t first, std::int64_t count)>& of_part);

/// `for_lanes` and `sum_of` for a whole array: on vectors, and in parallel.
template <class Visit>
void for_elements(std::int64_t size, const Visit& visit) {
  for_parts(size, [&](std::int64_t first, std::int64_t count) {
    on_vectors([&] { for_lanes(count, [first, visit](std::int64_t i) { visit(first + i); }); });
  });
}
template <class Term>
double sum_over(std::int64_t size, const Term& term) {
  return sum_of_parts(size, [&](std::int64_t first, std::int64_t count) {
    double sum = 0;
    on_vectors([&] { sum = sum_of(count, [first, term](std::int64_t i) { return term(first + i); }); });
    return sum;
  });
}

class Arrays {
 public:
  explicit Arrays(Kernels kernels) : kernels_(kernels::resolve(kernels)) {}

  /// `quickly` is in native precision and in any order.
  kernels::Context context(bool quickly) const { return {kernels_, quickly}; }
  /// Rounded once.
  Tensor exactly(const Primitive& primitive, std::span<const Tensor> operands,
                 const TensorType& result) const;
  /// What only repeats elements is converted once.
  Tensor converted(const Tensor& x, DType dtype) const;
  Tensor wide(const Tensor& x) const { return converted(x, f64); }
  /// In a dtype that `BlockReader` takes.
  Tensor readable(const Tensor& x) const;
  /// Whether it has an element so far above f32's underflow that the errors of its like, and sums of those,
  /// keep their digits in f32. As a rule the first block tells.
  bool suits_f32(const Tensor& x) const;

  /// `function` of each element, in f64.
  template <class Function>
  Tensor each(const Tensor& x, const Function& function) const;
  template <class Function>
  Tensor each(const Tensor& a, const Tensor& b, const Function& function) const;

  Tensor magnitudes(const Tensor& x) const;
  Tensor squares(const Tensor& x) const;
  Tensor roots(const Tensor& x) const;
  /// a + scale * b
  Tensor added(const Tensor& a, const Tensor& b, double scale = 1) const;

 private:
  Kernels kernels_;
};

inline Tensor zeros(const Shape& shape) { return Tensor::filled({f64, shape}, 0); }
/// The elements of a contiguous f64 tensor.
inline std::span<const double> doubles_of(const Tensor& x) {
  return {elements_of<double>(x), static_cast<std::size_t>(x.size())};
}

/// Reads an f64, f32 or bf16 tensor of any strides, a block at a time. With no tensor it reads zeros.
class BlockReader {
 public:
  BlockReader() = default;
  explicit BlockReader(const std::optional<Tensor>& x);

  explicit operator bool() const { return tensor_.has_value(); }
  /// The elements from `first` on, in place or in `spare`.
  const double* read(std::int64_t first, std::int64_t count, Block& spare) const;
  /// Of any length.
  void copy(std::int64_t first, std::int64_t count, double* to) const;

 private:
  template <class Element>
  void widen(std::int64_t first, std::int64_t count, double* to) const;

  std::optional<Tensor> tensor_;
  const std::byte* data_ = nullptr;
  DType dtype_ = f64;
  std::optional<StridedWalk<1>> walk_;  // empty if the tensor is contiguous
};

template <class Function>
Tensor Arrays::each(const Tensor& x, const Function& function) const {
  const Tensor distinct = unrepeated(x);
  return broadcasted(each(distinct, zeros(distinct.shape()), [&](double a, double) { return function(a); }),
                     x.shape());
}

template <class Function>
Tensor Arrays::each(const Tensor& a, const Tensor& b, const Function& function) const {
  const BlockReader left(readable(a)), right(readable(b));
  TensorBuffer result({f64, a.shape()});
  for_blocks(result.size(), [&](std::int64_t first, std::int64_t count) {
    Block spare_a, spare_b;
    const double* x = left.read(first, count, spare_a);
    const double* y = right.read(first, count, spare_b);
    double* out = result.data<double>() + first;
    for (std::int64_t i = 0; i < count; ++i) out[i] = function(x[i], y[i]);
  });
  return std::move(result).finish();
}

}  // namespace halfulp::checking
