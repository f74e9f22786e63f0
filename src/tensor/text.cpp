#include "tensor/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include <fmt/core.h>
#include <openssl/sha.h>

#include <halfulp/tensor.hpp>

#include "tensor/float_environment.hpp"
#include "tensor/formats.hpp"

namespace halfulp {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = lead >= 0xf0 ? 4 : (lead >= 0xe0 ? 3 : 2);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<unsigned, 5> lowest{0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < lowest[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string in_quotes(std::string_view text) { return '"' + printable(text) + '"'; }

void Error::name_node(std::string_view label) {
  if (!std::exchange(names_node_, true)) message_ += fmt::format(" (node {})", in_quotes(label));
}

std::string sha256(std::span<const std::byte> bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

std::string sha256(const Tensor& tensor) {
  const Tensor packed = tensor.contiguous();
  return sha256(std::span(packed.data(), packed.size() * size_of(packed.dtype())));
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(extent);
  return text + "]";
}

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

std::string element_to_string(const Tensor& tensor, std::int64_t position) {
  const DType dtype = tensor.dtype();
  if (dtype == boolean) return tensor.integer_at(position) != 0 ? "true" : "false";
  if (dtype == u64) return std::to_string(tensor.bits_at(position));
  if (is_integer(dtype)) return std::to_string(tensor.integer_at(position));

  const DefaultFloatEnvironment environment;
  const double value = tensor.at(position);
  if (std::isnan(value)) return "nan";
  for (int digits = 0; dtype != f64 && std::isfinite(value) && digits < 9; ++digits) {
    const std::string text = fmt::format("{:.{}e}", value, digits);
    double read = 0;
    std::from_chars(text.data(), text.data() + text.size(), read);
    if (round_to(read, dtype) == value) return fmt::format("{}", read);
  }
  return fmt::format("{}", value);
}

std::string to_string(const Tensor& tensor) {
  constexpr std::int64_t shown = 6;
  std::string text = to_string(tensor.type()) + " {";
  for (std::int64_t i = 0; i < std::min(shown, tensor.size()); ++i) {
    text += (i > 0 ? ", " : "") + element_to_string(tensor, i);
  }
  return text + (tensor.size() > shown ? ", ...}" : "}");
}

}  // namespace halfulp
