#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <halfulp/tensor.hpp>

#include "kernels/elementwise/spans.hpp"
#include "tensor/strided.hpp"

namespace halfulp::kernels::elementwise {

/// Hands a range of a tensor's row-major positions to a kernel, in place where the strides allow. Each buffer
/// that it is given has room for `padded(count)` elements. The tensor outlives the loader.
class ChunkLoader {
 public:
  explicit ChunkLoader(const Tensor& tensor);

  /// A range within one run of this many positions needs no copy.
  std::int64_t run_length() const { return walk_ ? walk_->run_length() : size_; }
  /// The elements repeat after this many positions, since the axes before them are broadcast.
  std::int64_t period() const { return period_; }

  /// In the tensor's own dtype.
  Source elements(std::int64_t begin, std::size_t count, void* buffer) const;
  /// Exact, except for integers beyond 2^53.
  Source doubles(Kernels kernels, std::int64_t begin, std::size_t count, double* buffer, void* scratch) const;
  /// For integers and bool, as `decode_integer` gives them. Fills `to`.
  void integers(std::int64_t begin, std::size_t count, std::int64_t* to, void* scratch) const;

 private:
  DType dtype_;
  const std::byte* data_;
  std::int64_t size_, period_;
  std::optional<StridedWalk<1>> walk_;  // empty for a contiguous tensor
};

/// `source` as consecutive doubles, in `buffer` if it repeats.
const double* spread(Source source, std::size_t count, double* buffer);

}  // namespace halfulp::kernels::elementwise
