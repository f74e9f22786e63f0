#include "tensor/formats.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

namespace halfulp {
namespace {

static_assert(std::endian::native == std::endian::little, "files and digests assume a little-endian host");

constexpr std::uint64_t one = 1;
constexpr std::uint64_t f64_infinity = std::uint64_t{0x7ff} << 52;

std::uint64_t sign_bit(DType dtype) { return one << (8 * size_of(dtype) - 1); }

/// The first magnitude past the finite ones: infinity, or NaN in a format that has none.
std::uint64_t overflow_bits(DType dtype) {
  const FloatFormat format = format_of(dtype);
  const std::uint64_t all = sign_bit(dtype) - 1;
  return format.has_infinity ? all & ~((one << (format.precision - 1)) - 1) : all;
}

std::uint64_t nan_bits(DType dtype) {
  return overflow_bits(dtype) | (one << (format_of(dtype).precision - 2));
}

}  // namespace

double decode_float(std::uint64_t bits, DType dtype) {
  if (dtype == f64) return std::bit_cast<double>(bits);
  const FloatFormat format = format_of(dtype);
  const std::uint64_t sign = (bits & sign_bit(dtype)) != 0 ? one << 63 : 0;
  const std::uint64_t magnitude = bits & (sign_bit(dtype) - 1);
  if (magnitude >= overflow_bits(dtype)) {
    const bool infinite = format.has_infinity && magnitude == overflow_bits(dtype);
    return infinite ? std::bit_cast<double>(sign | f64_infinity) : std::numeric_limits<double>::quiet_NaN();
  }
  if (magnitude == 0) return std::bit_cast<double>(sign);

  // A subnormal is shifted up until it looks like a number of the lowest normal binade.
  const int shift = std::max(0, format.precision - static_cast<int>(std::bit_width(magnitude)));
  const auto rebias = static_cast<std::uint64_t>(format.min_exponent + 1022 - shift) << 52;
  return std::bit_cast<double>(sign | ((magnitude << (shift + 53 - format.precision)) + rebias));
}

std::uint64_t encode_float(double value, DType dtype) {
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t magnitude = bits & ~(one << 63);
  if (magnitude > f64_infinity) return nan_bits(dtype);
  if (dtype == f64) return bits;

  const FloatFormat format = format_of(dtype);
  const std::uint64_t sign = bits == magnitude ? 0 : sign_bit(dtype);
  const int exponent = static_cast<int>(magnitude >> 52) - 1023;
  const int dropped = 53 - format.precision + std::max(0, format.min_exponent - exponent);
  if (dropped > 53) return sign;

  const std::uint64_t significand = (magnitude & ((one << 52) - 1)) | (one << 52);
  const std::uint64_t odd = (significand >> dropped) & 1;
  const std::uint64_t kept = (significand + (one << (dropped - 1)) - 1 + odd) >> dropped;
  // The hidden bit of `kept`, and a carry out of it, add to the exponent field.
  const auto binade = static_cast<std::uint64_t>(std::max(0, exponent - format.min_exponent));
  const std::uint64_t rounded = (binade << (format.precision - 1)) + kept;
  if (rounded < overflow_bits(dtype)) return sign | rounded;
  return format.has_infinity ? sign | overflow_bits(dtype) : nan_bits(dtype);
}

std::int64_t decode_integer(std::uint64_t bits, DType dtype) {
  const auto unused = 64 - 8 * size_of(dtype);
  if (is_signed_integer(dtype)) return static_cast<std::int64_t>(bits << unused) >> unused;
  return static_cast<std::int64_t>(bits << unused >> unused);
}

std::uint64_t load_bits(const std::byte* element, std::size_t size) {
  std::uint64_t bits = 0;
  switch (size) {
    case 8: std::memcpy(&bits, element, 8); break;
    case 4: std::memcpy(&bits, element, 4); break;
    case 2: std::memcpy(&bits, element, 2); break;
    default: std::memcpy(&bits, element, 1);
  }
  return bits;
}

void store_bits(std::byte* element, std::size_t size, std::uint64_t bits) {
  switch (size) {
    case 8: std::memcpy(element, &bits, 8); break;
    case 4: std::memcpy(element, &bits, 4); break;
    case 2: std::memcpy(element, &bits, 2); break;
    default: std::memcpy(element, &bits, 1);
  }
}

std::int64_t ordinal_of(std::uint64_t bits, DType dtype) {
  const auto magnitude = static_cast<std::int64_t>(bits & (sign_bit(dtype) - 1));
  return (bits & sign_bit(dtype)) != 0 ? -magnitude : magnitude;
}

}  // namespace halfulp
