#include "kernels/elementwise/integers.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "spec/integers.hpp"
#include "tensor/formats.hpp"
#include "tensor/widths.hpp"

// The definitions in `spec` use no multiple precision, so the rarer functions call them directly.
namespace halfulp::kernels::elementwise {
namespace {

using primitive::Binary;
using std::int64_t;
using std::uint64_t;

spec::Integer value_of(int64_t x, DType dtype) {
  return dtype == u64 ? spec::Integer{static_cast<uint64_t>(x)} : spec::Integer{x};
}

/// Folds the low bits into one sticky bit, so that the conversion is exact. At least 42 bits stay, and
/// rounding them to 24 or fewer gives what rounding the integer would.
double rounded_to_odd(uint64_t magnitude) {
  constexpr uint64_t low = 0x7ff;
  if (magnitude >> 53 != 0 && (magnitude & low) != 0) magnitude = (magnitude & ~low) | (low + 1);
  return static_cast<double>(magnitude);
}

}  // namespace

void map_integers(primitive::Unary function, DType dtype, int64_t* x, std::size_t count) {
  if (function == primitive::Unary::invert && dtype == boolean) {
    for (std::size_t i = 0; i < count; ++i) x[i] ^= 1;
    return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    x[i] = static_cast<int64_t>(spec::integer_unary(function, value_of(x[i], dtype), dtype));
  }
}

void zip_integers(Binary function, DType dtype, int64_t* a, const int64_t* b, std::size_t count) {
  const auto each = [&](auto operation) {
    for (std::size_t i = 0; i < count; ++i) a[i] = static_cast<int64_t>(operation(a[i], b[i]));
  };
  switch (function) {
    case Binary::add: return each(std::plus<uint64_t>());
    case Binary::sub: return each(std::minus<uint64_t>());
    case Binary::mul: return each(std::multiplies<uint64_t>());
    case Binary::bit_and: return each(std::bit_and<>());
    case Binary::bit_or: return each(std::bit_or<>());
    case Binary::bit_xor: return each(std::bit_xor<>());
    case Binary::equal: return each(std::equal_to<>());
    case Binary::not_equal: return each(std::not_equal_to<>());
    default: break;
  }
  if (dtype != u64) {
    if (function == Binary::less) return each(std::less<>());
    if (function == Binary::less_equal) return each(std::less_equal<>());
    if (function == Binary::greater) return each(std::greater<>());
    if (function == Binary::greater_equal) return each(std::greater_equal<>());
  }
  each([&](int64_t x, int64_t y) {
    return spec::integer_binary(function, value_of(x, dtype), value_of(y, dtype), dtype);
  });
}

void store_integers(DType dtype, const int64_t* from, void* to, std::size_t count) {
  const auto store = [&]<class Element>(Element) { std::copy_n(from, count, static_cast<Element*>(to)); };
  dtype == boolean ? store(false) : with_width(size_of(dtype), store);
  if (is_sub_byte(dtype)) clear_spare_bits(dtype, {static_cast<std::byte*>(to), count});
}

void integers_to_doubles(DType dtype, const int64_t* from, DType target, double* to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const bool negative = dtype != u64 && from[i] < 0;
    const uint64_t magnitude = negative ? 0 - static_cast<uint64_t>(from[i]) : static_cast<uint64_t>(from[i]);
    const double value = target == f64 ? static_cast<double>(magnitude) : rounded_to_odd(magnitude);
    to[i] = negative ? -value : value;
  }
}

void doubles_to_integers(const double* from, DType dtype, int64_t* to, std::size_t count) {
  const auto lowest = static_cast<double>(spec::lowest_integer(dtype));
  const spec::Integer highest = spec::highest_integer(dtype);
  const auto past_highest = static_cast<double>(highest + 1);
  for (std::size_t i = 0; i < count; ++i) {
    const double x = std::isnan(from[i]) ? 0 : std::max(from[i], lowest);
    if (x >= past_highest) {
      to[i] = static_cast<int64_t>(highest);
    } else {
      to[i] = x >= 0x1p63 ? static_cast<int64_t>(static_cast<uint64_t>(x)) : static_cast<int64_t>(x);
    }
  }
}

}  // namespace halfulp::kernels::elementwise
