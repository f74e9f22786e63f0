#pragma once

#include <algorithm>
#include <array>

#include "spec/functions.hpp"
#include "spec/integers.hpp"
#include "spec/traits.hpp"

// One record for each function of two operands. Its derivative rules are in ops/rules/elementwise.cpp.
namespace halfulp::spec {

/// How two numbers stand to each other, as the bits of a set.
enum Order : std::uint8_t { is_less = 1, is_equal = 2, is_greater = 4, is_unordered = 8 };

struct BinaryDefinition {
  Domain domain;
  /// As in `UnaryDefinition`.
  int (*real)(mpfr_ptr result, mpfr_srcptr a, mpfr_srcptr b, mpfr_rnd_t direction);
  Integer (*integer)(Integer a, Integer b, DType dtype);
  int true_if = 0;  ///< a comparison has neither, but is true for these `Order`s
};

struct BinaryRecord {
  primitive::Binary function;
  std::string_view name;
  BinaryDefinition definition;
  Speed speed;
  Allowance allowance;    ///< none where a backend rounds as IEEE says
  std::string_view onnx;  ///< the operator, or a list of those in its expansion
  std::string_view summary;
};

inline constexpr auto binary_records = [] {
  using enum Domain;
  using enum Speed;
  using primitive::Binary;
  using I = Integer;
  constexpr auto true_if = [](int orders) { return BinaryDefinition{any, nullptr, nullptr, orders}; };
  // clang-format off
  return std::to_array<BinaryRecord>({
      {Binary::add, "add", {numbers, mpfr_add, [](I a, I b, DType) { return a + b; }},
       basic, {0}, "Add", "a + b"},
      {Binary::sub, "sub", {numbers, mpfr_sub, [](I a, I b, DType) { return a - b; }},
       basic, {0}, "Sub", "a - b"},
      {Binary::mul, "mul", {numbers, mpfr_mul, [](I a, I b, DType) { return wrapping_product(a, b); }},
       basic, {0}, "Mul", "a * b"},
      {Binary::div, "div", {numbers, mpfr_div, [](I a, I b, DType) { return a / divisor("div", b); }},
       basic, {2}, "Div", "a / b; integers truncate, and by zero is an error"},
      {Binary::pow, "pow", {numbers, mpfr_pow, [](I a, I b, DType) { return wrapping_power(a, b); }},
       precise, {8}, "Pow", "IEEE's pow; on integers a negative exponent truncates 1 / a^n"},
      {Binary::maximum, "maximum", {any, keeping_nan<mpfr_max>, [](I a, I b, DType) { return std::max(a, b); }},
       basic, {0}, "Max", "the larger; a NaN propagates, and -0 < +0"},
      {Binary::minimum, "minimum", {any, keeping_nan<mpfr_min>, [](I a, I b, DType) { return std::min(a, b); }},
       basic, {0}, "Min", "the smaller, likewise"},
      {Binary::mod, "mod",
       {numbers, floored_remainder, [](I a, I b, DType) { return (a % divisor("mod", b) + b) % b; }},
       basic, {0}, "Mod", "the remainder with the sign of b, as in Python"},
      {Binary::fmod, "fmod", {numbers, mpfr_fmod, [](I a, I b, DType) { return a % divisor("fmod", b); }},
       basic, {0}, "Mod", "the remainder with the sign of a, as in C"},
      {Binary::equal, "equal", true_if(is_equal), basic, {0}, "Equal", "a == b"},
      {Binary::not_equal, "not_equal", true_if(~is_equal), basic, {0}, "Equal, Not", "a != b"},
      {Binary::less, "less", true_if(is_less), basic, {0}, "Less", "a < b"},
      {Binary::less_equal, "less_equal", true_if(is_less | is_equal), basic, {0}, "LessOrEqual", "a <= b"},
      {Binary::greater, "greater", true_if(is_greater), basic, {0}, "Greater", "a > b"},
      {Binary::greater_equal, "greater_equal", true_if(is_greater | is_equal),
       basic, {0}, "GreaterOrEqual", "a >= b"},
      {Binary::bit_and, "bit_and", {bits, nullptr, [](I a, I b, DType) { return a & b; }},
       basic, {0}, "BitwiseAnd", "and: logical on bool, bitwise on integers"},
      {Binary::bit_or, "bit_or", {bits, nullptr, [](I a, I b, DType) { return a | b; }},
       basic, {0}, "BitwiseOr", "or, likewise"},
      {Binary::bit_xor, "bit_xor", {bits, nullptr, [](I a, I b, DType) { return a ^ b; }},
       basic, {0}, "BitwiseXor", "exclusive or, likewise"},
      {Binary::shift_left, "shift_left",
       {integers, nullptr, [](I a, I b, DType d) { return wrapping_product(a, I{1} << shift_count(b, d)); }},
       no_kernel, {0}, "BitShift", "a negative count b, or one past the width, shifts everything out"},
      {Binary::shift_right, "shift_right",
       {integers, nullptr, [](I a, I b, DType d) { return a >> shift_count(b, d); }},
       no_kernel, {0}, "BitShift", "likewise, and a negative a keeps its sign"},
  });
  // clang-format on
}();
static_assert(has_each_in_order(binary_records, primitive::binary_count));

constexpr const BinaryRecord& record_of(primitive::Binary function) {
  return binary_records.at(static_cast<std::size_t>(function));
}

/// Of doubles or of integers.
template <class Number>
bool compare(primitive::Binary comparison, Number a, Number b) {
  const Order order = a < b ? is_less : a > b ? is_greater : a == b ? is_equal : is_unordered;
  return (record_of(comparison).definition.true_if & order) != 0;
}

}  // namespace halfulp::spec
