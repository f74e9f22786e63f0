#include "kernels/elementwise/quadrant.hpp"

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/elementwise/precise_constants.hpp"

namespace halfulp::kernels::elementwise {
namespace {

__extension__ using Wide = unsigned __int128;

/// The 64 bits of 2/π that follow the first `skipped` of `two_over_pi_words`.
std::uint64_t word_after(unsigned skipped) {
  const Wide both = Wide{two_over_pi_words[skipped / 64]} << 64 | two_over_pi_words[skipped / 64 + 1];
  return static_cast<std::uint64_t>(both << skipped % 64 >> 64);
}

}  // namespace

Quadrant quadrant_of(double x) {
  if (std::isinf(x)) return {4, NAN, 0};
  // x = significand·2^exponent. The bits of 2/π from 2^(2 - exponent) up give whole turns. The next 192 give
  // the angle in units of 2^-190, and those after them less than 2^-137.
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const Wide significand = (bits & ((std::uint64_t{1} << 52) - 1)) | std::uint64_t{1} << 52;
  const int exponent = static_cast<int>(bits >> 52) - 1075;
  const unsigned skipped = 62 + exponent;
  const Wide bottom = significand * word_after(skipped + 128);
  const Wide top =
      (significand * word_after(skipped) << 64) + significand * word_after(skipped + 64) + (bottom >> 64);

  // In units of 2^-128, as two's complement, so that the nearest quarter turn is taken.
  const Wide fraction = top << 2 | static_cast<std::uint64_t>(bottom) >> 62;
  const auto whole = static_cast<unsigned>((top >> 126) + (fraction >> 127)) % 4;
  // Three exact parts of 43, 43 and 42 bits.
  const double first = static_cast<double>(static_cast<std::int64_t>(fraction >> 64) >> 21) * 0x1p-43;
  const double second = static_cast<double>(static_cast<std::int64_t>(fraction << 43 >> 85)) * 0x1p-86;
  const double third = static_cast<double>(static_cast<std::int64_t>(fraction << 86 >> 86)) * 0x1p-128;
  const double leading = first + second;
  const double rest = (second - (leading - first)) + third;
  const double high = leading + rest;
  return {4.0 + whole, high, rest - (high - leading)};
}

}  // namespace halfulp::kernels::elementwise
