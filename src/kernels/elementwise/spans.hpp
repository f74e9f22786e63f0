#pragma once

#include <cstddef>
#include <cstdint>

#include <halfulp/numerics.hpp>
#include <halfulp/primitive.hpp>

// Vector kernels on short spans that stay in cache. The primitives and the fused evaluator are made of them.
// In a span of doubles, false and true are 0 and 1.
namespace halfulp::kernels::elementwise {

/// A kernel may read and write on to the next multiple of this many elements.
inline constexpr std::size_t block = 16;
/// The most elements that a primitive handles at a time.
inline constexpr std::size_t chunk = 1024;

constexpr std::size_t padded(std::size_t count) { return (count + block - 1) / block * block; }

/// An operand of a kernel: consecutive elements, or one value that fills a block and stands for them all.
struct Source {
  const void* data = nullptr;
  std::size_t index_mask = ~std::size_t{0};

  static Source repeating(const void* one_block) { return {one_block, 0}; }
  bool repeats() const { return index_mask == 0; }
  template <class Element = double>
  const Element* at(std::size_t index) const {
    return static_cast<const Element*>(data) + (index & index_mask);
  }
};

/// `result` overlaps no operand.
using Kernel = void (*)(const Source* operands, void* result, std::size_t count);

/// On doubles, the functions that take at most one IEEE operation; null for the others.
Kernel basic_kernel(Kernels kernels, primitive::Unary function);
Kernel basic_kernel(Kernels kernels, primitive::Binary function);
/// The same on floats, for the commonest.
Kernel basic_f32_kernel(Kernels kernels, primitive::Binary function);
/// (condition, a, b), all doubles.
Kernel select_kernel(Kernels kernels);
/// (bool bytes, a, b), for elements of `size` bytes.
Kernel select_bits_kernel(Kernels kernels, std::size_t size);

}  // namespace halfulp::kernels::elementwise
