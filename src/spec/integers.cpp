#include "spec/integers.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "spec/order.hpp"
#include "tensor/formats.hpp"

namespace halfulp::spec {
namespace {

using primitive::Binary;
using primitive::Unary;

int width_of(DType dtype) { return format_of(dtype).bits; }

Integer wrapping_product(Integer a, Integer b) {
  const std::uint64_t product = static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  return product;
}

Integer nonzero(Binary function, Integer divisor) {
  if (divisor != 0) return divisor;
  throw ValueError(fmt::format("{}: integer division by zero; cast to a float dtype to get IEEE's result",
                               name_of(function)));
}

Integer power(Integer base, Integer exponent) {
  if (exponent < 0) return power(1 / nonzero(Binary::pow, base), -exponent);
  Integer result = 1;
  for (; exponent > 0; exponent /= 2, base = wrapping_product(base, base)) {
    if (exponent % 2 == 1) result = wrapping_product(result, base);
  }
  return result;
}

}  // namespace

Integer integer_value(std::uint64_t bits, DType dtype) {
  return dtype == u64 ? Integer{bits} : Integer{decode_integer(bits, dtype)};
}

std::uint64_t integer_bits(Integer value, DType dtype) {
  return static_cast<std::uint64_t>(dtype == boolean ? Integer{value != 0} : value);
}

Integer lowest_integer(DType dtype) { return is_signed_integer(dtype) ? -highest_integer(dtype) - 1 : 0; }

Integer highest_integer(DType dtype) {
  return (Integer{1} << (width_of(dtype) - (is_signed_integer(dtype) ? 1 : 0))) - 1;
}

Integer integer_unary(Unary function, Integer x, DType dtype) {
  switch (function) {
    case Unary::neg: return -x;
    case Unary::abs: return x < 0 ? -x : x;
    case Unary::sign: return std::clamp<Integer>(x, -1, 1);
    case Unary::floor:
    case Unary::ceil:
    case Unary::trunc:
    case Unary::round: return x;
    case Unary::isnan:
    case Unary::isinf: return 0;
    case Unary::invert: return dtype == boolean ? 1 - x : ~x;
    default:
      throw DTypeError(
          fmt::format("{}: takes floats, not {}; cast first", name_of(function), name_of(dtype)));
  }
}

Integer integer_binary(Binary function, Integer a, Integer b, DType dtype) {
  const int shift = b < 0 || b >= width_of(dtype) ? 64 : static_cast<int>(b);
  switch (function) {
    case Binary::add: return a + b;
    case Binary::sub: return a - b;
    case Binary::mul: return wrapping_product(a, b);
    case Binary::div: return a / nonzero(function, b);
    case Binary::pow: return power(a, b);
    case Binary::maximum: return std::max(a, b);
    case Binary::minimum: return std::min(a, b);
    case Binary::mod: return (a % nonzero(function, b) + b) % b;
    case Binary::fmod: return a % nonzero(function, b);
    case Binary::bit_and: return a & b;
    case Binary::bit_or: return a | b;
    case Binary::bit_xor: return a ^ b;
    case Binary::shift_left: return wrapping_product(a, Integer{1} << shift);
    case Binary::shift_right: return a >> shift;
    default: return compare(function, a, b) ? 1 : 0;
  }
}

}  // namespace halfulp::spec
