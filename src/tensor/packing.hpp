#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <halfulp/tensor.hpp>

// Elements as files hold them: row-major with no gaps. Those narrower than a byte fill it from its low bits,
// across the ends of rows, and zeros complete the last byte. ONNX, safetensors and PyTorch agree on that.
namespace halfulp {

std::size_t packed_size(const TensorType& type);

/// From `packed_size(type)` bytes. As `Tensor::adopt`, it shares them where they need no unpacking.
Tensor unpacked(const TensorType& type, std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

/// The bytes of a tensor that is narrower than a byte, as a vector of u8. Any other is returned as it is.
Tensor packed(const Tensor& tensor);

}  // namespace halfulp
