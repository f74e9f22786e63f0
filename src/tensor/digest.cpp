#include <array>

#include <fmt/format.h>
#include <openssl/sha.h>

#include <halfulp/tensor.hpp>

#include "tensor/text.hpp"

namespace halfulp {

std::string sha256(std::span<const std::byte> bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string sha256(const Tensor& tensor) {
  const Tensor packed = tensor.contiguous();
  return sha256(std::span(packed.data(), packed.size() * size_of(packed.dtype())));
}

}  // namespace halfulp
