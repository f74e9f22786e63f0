#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace halfulp {

enum class DType : std::uint8_t {
  f64,
  f32,
  f16,
  bf16,
  f8e4m3fn,
  f8e5m2,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean
};
using enum DType;

constexpr bool is_floating(DType dtype) { return dtype <= f8e5m2; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= i8 && dtype <= i64; }
constexpr bool is_integer(DType dtype) { return dtype >= i8 && dtype <= u64; }

/// Bytes per element. A boolean is one byte that holds 0 or 1.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case f64:
    case i64:
    case u64: return 8;
    case f32:
    case i32:
    case u32: return 4;
    case f16:
    case bf16:
    case i16:
    case u16: return 2;
    default: return 1;
  }
}

/// "f32", "bf16", "bool", ...
std::string_view name_of(DType dtype);
DType dtype_named(std::string_view name);

}  // namespace halfulp
