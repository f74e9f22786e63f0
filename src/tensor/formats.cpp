#include "tensor/formats.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "tensor/widths.hpp"

namespace halfulp {
namespace {

static_assert(std::endian::native == std::endian::little, "files and digests assume a little-endian host");

constexpr std::uint64_t one = 1;
constexpr std::uint64_t f64_infinity = format_of(f64).overflow_bits;

static_assert(std::ranges::all_of(all_dtypes,
                                  [](DType dtype) {
                                    using Names = NumberFormat::Names;
                                    const Names& names = format_of(dtype).names;
                                    return dtype_called(&Names::own, names.own) == dtype &&
                                           dtype_called(&Names::numpy, names.numpy) == dtype &&
                                           (names.safetensors.empty() ||
                                            dtype_called(&Names::safetensors, names.safetensors) == dtype) &&
                                           dtype_called(&Names::onnx, names.onnx) == dtype &&
                                           names.dlpack >= 0;
                                  }),
              "a row of the table of formats lacks a name, or has another row's");
static_assert(std::ranges::all_of(all_dtypes,
                                  [](DType dtype) {
                                    return std::has_single_bit(size_of(dtype)) &&
                                           std::has_single_bit(unsigned(format_of(dtype).bits));
                                  }),
              "tensors, kernels and files hold elements of 1, 2, 4 or 8 whole bytes, or several in a byte");

/// Rounds to the nearest power of two. A tie goes up, which is the even way for a significand of one bit.
std::uint64_t encode_power_of_two(std::uint64_t bits, const NumberFormat& format) {
  if (bits == 0 || bits >= f64_infinity) return format.nan_bits;
  const int exponent = static_cast<int>((bits + (one << 51)) >> 52) - 1023;
  return std::min<std::uint64_t>(std::max(0, exponent - format.min_exponent), format.nan_bits);
}

}  // namespace

double decode_float(std::uint64_t bits, DType dtype) {
  if (dtype == f64) return std::bit_cast<double>(bits);
  const NumberFormat& format = format_of(dtype);
  if (format.has_nan && (bits & (2 * format.sign_bit() - 1)) == format.nan_bits)
    return std::numeric_limits<double>::quiet_NaN();
  if (format.is_positive) return NumberFormat::two_to_the(format.min_exponent + static_cast<int>(bits));
  const std::uint64_t sign = (bits & format.sign_bit()) != 0 ? one << 63 : 0;
  const std::uint64_t magnitude = bits & (format.sign_bit() - 1);
  if (magnitude >= format.overflow_bits) {
    const bool infinite = format.has_infinity && magnitude == format.overflow_bits;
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
  const NumberFormat& format = format_of(dtype);
  if (magnitude > f64_infinity) return format.nan_bits;
  if (dtype == f64) return bits;
  if (format.is_positive) return encode_power_of_two(bits, format);

  const std::uint64_t sign = bits == magnitude ? 0 : format.sign_bit();
  const int exponent = static_cast<int>(magnitude >> 52) - 1023;
  const int dropped = 53 - format.precision + std::max(0, format.min_exponent - exponent);
  const std::uint64_t zero = format.has_negative_zero ? sign : 0;
  if (dropped > 53) return zero;

  const std::uint64_t significand = (magnitude & ((one << 52) - 1)) | (one << 52);
  const std::uint64_t odd = (significand >> dropped) & 1;
  const std::uint64_t kept = (significand + (one << (dropped - 1)) - 1 + odd) >> dropped;
  // The hidden bit of `kept`, and a carry out of it, add to the exponent field.
  const auto binade = static_cast<std::uint64_t>(std::max(0, exponent - format.min_exponent));
  const std::uint64_t rounded = (binade << (format.precision - 1)) + kept;
  if (rounded < format.overflow_bits) return rounded == 0 ? zero : sign | rounded;
  if (!format.has_nan) return sign | (format.overflow_bits - 1);
  return format.has_infinity ? sign | format.overflow_bits : format.nan_bits;
}

std::int64_t decode_integer(std::uint64_t bits, DType dtype) {
  const auto unused = 64 - format_of(dtype).bits;
  if (is_signed_integer(dtype)) return static_cast<std::int64_t>(bits << unused) >> unused;
  return static_cast<std::int64_t>(bits << unused >> unused);
}

void clear_spare_bits(DType dtype, std::span<std::byte> elements) {
  if (dtype == boolean) {
    for (std::byte& element : elements) element = std::min(element, std::byte{1});
  } else if (is_sub_byte(dtype)) {
    const auto used = static_cast<std::byte>((1U << format_of(dtype).bits) - 1);
    for (std::byte& element : elements) element &= used;
  }
}

std::uint64_t load_bits(const std::byte* element, std::size_t size) {
  return with_width(size, [&](auto bits) -> std::uint64_t {
    std::memcpy(&bits, element, sizeof bits);
    return bits;
  });
}

void store_bits(std::byte* element, std::size_t size, std::uint64_t bits) {
  with_width(size, [&](auto narrow) { std::memcpy(element, &bits, sizeof narrow); });
}

std::int64_t ordinal_of(std::uint64_t bits, DType dtype) {
  const std::uint64_t sign = format_of(dtype).sign_bit();
  const auto magnitude = static_cast<std::int64_t>(bits & (sign - 1));
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

}  // namespace halfulp
