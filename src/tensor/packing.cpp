#include "tensor/packing.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"

namespace halfulp {

std::size_t packed_size(const TensorType& type) {
  const auto count = static_cast<std::size_t>(element_count(type.shape));
  if (!is_sub_byte(type.dtype)) return count * size_of(type.dtype);
  const std::size_t per_byte = 8 / format_of(type.dtype).bits;
  return (count + per_byte - 1) / per_byte;
}

Tensor unpacked(const TensorType& type, std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  if (!is_sub_byte(type.dtype)) return Tensor::adopt(type, bytes, std::move(owner));
  if (bytes.size() != packed_size(type)) {
    throw ShapeError(fmt::format("a packed tensor of {} needs {} bytes, but got {}", to_string(type),
                                 packed_size(type), bytes.size()));
  }
  TensorBuffer buffer(type);
  const std::span elements(buffer.data(), buffer.size());
  const std::size_t bits = format_of(type.dtype).bits;
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = bytes[i * bits / 8] >> i * bits % 8;
  clear_spare_bits(type.dtype, elements);
  return std::move(buffer).finish();
}

Tensor packed(const Tensor& tensor) {
  if (!is_sub_byte(tensor.dtype())) return tensor;
  const Tensor dense = tensor.contiguous();
  const std::span elements(dense.data(), dense.size());
  TensorBuffer buffer({u8, {static_cast<std::int64_t>(packed_size(tensor.type()))}});
  std::byte* bytes = buffer.data();
  std::fill_n(bytes, buffer.size(), std::byte{});
  const std::size_t bits = format_of(tensor.dtype()).bits;
  for (std::size_t i = 0; i < elements.size(); ++i) bytes[i * bits / 8] |= elements[i] << i * bits % 8;
  return std::move(buffer).finish();
}

}  // namespace halfulp
