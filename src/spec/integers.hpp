#pragma once

#include <cstdint>

#include <halfulp/primitive.hpp>

// Integer and bool elements. A result is right modulo 2^64: `integer_bits` wraps it to its dtype.
namespace halfulp::spec {

/// Holds every value of every integer dtype.
__extension__ using Integer = __int128;

Integer integer_value(std::uint64_t bits, DType dtype);
std::uint64_t integer_bits(Integer value, DType dtype);

Integer lowest_integer(DType dtype);
Integer highest_integer(DType dtype);

Integer wrapping_product(Integer a, Integer b);
Integer wrapping_power(Integer base, Integer exponent);
/// `x`, which is refused if it is zero.
Integer divisor(std::string_view operation, Integer x);
/// 64 for a count that is negative or past the width.
int shift_count(Integer count, DType dtype);

Integer integer_unary(primitive::Unary function, Integer x, DType dtype);
Integer integer_binary(primitive::Binary function, Integer a, Integer b, DType dtype);

}  // namespace halfulp::spec
