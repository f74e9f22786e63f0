#pragma once

#include <cstddef>
#include <cstdint>

#include <halfulp/dtype.hpp>

// Scalar conversions in integer arithmetic, so that the host's rounding mode and flushing cannot show.
namespace halfulp {

struct FloatFormat {
  int precision;     ///< significand bits, with the hidden one
  int min_exponent;  ///< the smallest normal number is 2^min_exponent
  int max_exponent;  ///< the largest finite number is below 2^(max_exponent + 1)
  double largest;
  bool has_infinity;
};

constexpr FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case f32: return {24, -126, 127, 0x1.fffffep127, true};
    case f16: return {11, -14, 15, 65504, true};
    case bf16: return {8, -126, 127, 0x1.fep127, true};
    case f8e4m3fn: return {4, -6, 8, 448, false};
    case f8e5m2: return {3, -14, 15, 57344, true};
    default: return {53, -1022, 1023, 0x1.fffffffffffffp1023, true};
  }
}

/// The value of a floating-point bit pattern. Exact.
double decode_float(std::uint64_t bits, DType dtype);
/// Rounds once, to nearest even. Any NaN gives the positive quiet one, as does overflow in f8e4m3fn.
std::uint64_t encode_float(double value, DType dtype);
inline double round_to(double value, DType dtype) { return decode_float(encode_float(value, dtype), dtype); }

/// Extends an integer or bool bit pattern to 64 bits by its dtype's signedness. Higher bits are ignored.
std::int64_t decode_integer(std::uint64_t bits, DType dtype);

std::uint64_t load_bits(const std::byte* element, std::size_t size);
void store_bits(std::byte* element, std::size_t size, std::uint64_t bits);

/// The place of a float that is not NaN among its dtype's values: neighbours differ by one, both zeros are 0.
std::int64_t ordinal_of(std::uint64_t bits, DType dtype);

}  // namespace halfulp
