#include <array>

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <halfulp/tensor.hpp>

#include "tensor/text.hpp"

namespace halfulp {

std::string sha256(std::span<const std::byte> bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  // OpenSSL's default context follows the machine's configuration, which may name providers that cannot load.
  static OSSL_LIB_CTX* const context = OSSL_LIB_CTX_new();
  if (EVP_Q_digest(context, "SHA256", nullptr, bytes.data(), bytes.size(), digest.data(), nullptr) != 1)
    throw UnsupportedError("OpenSSL could not compute a SHA-256; install its libcrypto again");
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string sha256(const Tensor& tensor) {
  const Tensor packed = tensor.contiguous();
  return sha256(std::span(packed.data(), packed.size() * size_of(packed.dtype())));
}

}  // namespace halfulp
