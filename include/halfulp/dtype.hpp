#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace halfulp {

/// Each has a row in `format_table::row`. Files hold a dtype's name, never its number.
enum class DType : std::uint8_t {
  f64,
  f32,
  f16,
  bf16,
  f8e4m3fn,
  f8e5m2,
  f8e4m3fnuz,
  f8e5m2fnuz,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean,
  f4e2m1,
  e8m0,
  i4,
  u4,
  i2,
  u2
};

// A dtype without a row, like any case left out below, is an error, under any compiler flags.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"

/// All that halfulp knows of a number format. Code asks a format for its properties, and lists no dtypes.
struct NumberFormat {
  enum class Kind : std::uint8_t { floating, signed_integer, unsigned_integer, truth };
  /// The bit patterns of a float that are no finite numbers.
  enum class Specials : std::uint8_t {
    ieee,  ///< the top exponent holds the infinities and the NaNs
    fn,    ///< no infinity; the top magnitude is NaN
    fnuz,  ///< no infinity and no -0, whose pattern is the one NaN
    none,  ///< every pattern is a number: overflow saturates, and NaN converts to -0
    fnu,   ///< as `fn`, with no sign and no zero: those convert to NaN, and underflow saturates
  };
  struct Names {
    std::string_view own;  ///< in messages, settings and .halfulp files
    std::string_view numpy;
    std::string_view npy;  ///< in the header of a .npy file; empty if that cannot tell it from others
    const char* buffer;    ///< in Python's buffer protocol, which shows some floats as unsigned integers
    std::string_view safetensors;  ///< empty if that has none
    int onnx = -1, dlpack = -1;    ///< `TensorProto.DataType` and `DLDataTypeCode`
  };

  using enum DType;
  /// The precision of f16 with the range of f32. Machines compute in it, but no tensor has it.
  static const NumberFormat tf32;
  /// In place of a format: that of the tensor at hand.
  static constexpr std::nullopt_t native = std::nullopt;

  constexpr NumberFormat(DType dtype);  // NOLINT(google-explicit-constructor): a dtype names its format

  /// A float: a sign, an exponent and `significand` - 1 further bits.
  constexpr NumberFormat(int width, int packed, int significand, int least_exponent, Specials specials,
                         const Names& called)
      : names(called),
        bits(width),
        packed_bits(packed),
        precision(significand),
        min_exponent(least_exponent) {
    const std::uint64_t binade = std::uint64_t{1} << (precision - 1);
    switch (specials) {
      case Specials::ieee:
        overflow_bits = sign_bit() - binade;
        nan_bits = overflow_bits | binade / 2;
        has_infinity = has_negative_zero = true;
        break;
      case Specials::fn:
        overflow_bits = nan_bits = sign_bit() - 1;
        has_negative_zero = true;
        break;
      case Specials::fnuz: overflow_bits = nan_bits = sign_bit(); break;
      case Specials::none:
        overflow_bits = nan_bits = sign_bit();
        has_negative_zero = true;
        has_nan = false;
        break;
      case Specials::fnu:
        is_positive = true;
        overflow_bits = nan_bits = sign_bit() - 1;
        break;
    }
    // Without a zero there are no subnormal numbers, and so one more binade.
    max_exponent = min_exponent - (is_positive ? 0 : 1) + static_cast<int>((overflow_bits - 1) / binade);
    largest = (1 + 2 * unit() * static_cast<double>((overflow_bits - 1) % binade)) * two_to_the(max_exponent);
  }

  /// An integer or bool. Its exponents are those of a float whose numbers are 1 apart.
  constexpr NumberFormat(int width, int packed, Kind whole, const Names& called)
      : names(called),
        kind(whole),
        bits(width),
        packed_bits(packed),
        precision(whole == Kind::signed_integer ? width - 1 : width),
        min_exponent(precision - 1),
        max_exponent(precision - 1),
        largest(two_to_the(precision) - 1),
        has_nan(false) {}

  Names names;
  Kind kind = Kind::floating;
  int bits;              ///< those that hold the number
  int packed_bits;       ///< those that an element takes up in memory; the spare ones are 0
  int precision;         ///< significand bits, with the hidden one
  int min_exponent;      ///< the smallest normal number is 2^min_exponent
  int max_exponent = 0;  ///< the largest finite number is below 2^(max_exponent + 1)
  double largest = 0;
  bool has_infinity = false, has_negative_zero = false, has_nan = true;
  bool is_positive = false;         ///< a float with no sign and no zero
  std::uint64_t overflow_bits = 0;  ///< the first magnitude past the finite ones
  std::uint64_t nan_bits = 0;       ///< the NaN that is computed, or what NaN converts to

  /// Just above the magnitude, also where there is no sign.
  constexpr std::uint64_t sign_bit() const { return std::uint64_t{1} << (is_positive ? bits : bits - 1); }
  /// u: the largest relative error of one rounding to nearest.
  constexpr double unit() const { return two_to_the(-precision); }
  constexpr double smallest_normal() const { return two_to_the(min_exponent); }
  /// The spacing of the numbers around y, as if none overflowed.
  constexpr double ulp(double y) const {
    const double binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(y) & 0x7ff0'0000'0000'0000U);
    return 2 * unit() * (binade < smallest_normal() ? smallest_normal() : binade);
  }

  static constexpr double two_to_the(int exponent) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
  }
};

// After NumberFormat, or Clang takes the same declaration there for a repetition.
using enum DType;

namespace format_table {

constexpr std::optional<NumberFormat> row(DType dtype) {
  using enum NumberFormat::Kind;
  using enum NumberFormat::Specials;
  // clang-format off
  switch (dtype) {
    // bits, packed bits, precision, least exponent, specials; names. JAX takes .npy's V2 for bfloat16.
    case f64:  return {{64, 64, 53, -1022, ieee, {"f64",  "float64",  "f8", "d", "F64",  11, 2}}};
    case f32:  return {{32, 32, 24, -126,  ieee, {"f32",  "float32",  "f4", "f", "F32",  1,  2}}};
    case f16:  return {{16, 16, 11, -14,   ieee, {"f16",  "float16",  "f2", "e", "F16",  10, 2}}};
    case bf16: return {{16, 16, 8,  -126,  ieee, {"bf16", "bfloat16", "V2", "H", "BF16", 16, 4}}};
    case f8e4m3fn:
      return {{8, 8, 4, -6,  fn,   {"f8e4m3fn",   "float8_e4m3fn",   "", "B", "F8_E4M3",     17, 10}}};
    case f8e5m2:
      return {{8, 8, 3, -14, ieee, {"f8e5m2",     "float8_e5m2",     "", "B", "F8_E5M2",     19, 12}}};
    case f8e4m3fnuz:
      return {{8, 8, 4, -7,  fnuz, {"f8e4m3fnuz", "float8_e4m3fnuz", "", "B", "F8_E4M3FNUZ", 18, 11}}};
    case f8e5m2fnuz:
      return {{8, 8, 3, -15, fnuz, {"f8e5m2fnuz", "float8_e5m2fnuz", "", "B", "F8_E5M2FNUZ", 20, 13}}};
    case f4e2m1:
      return {{4, 8, 2, 0,    none, {"f4e2m1",    "float4_e2m1fn",   "", "B", "F4",          23, 17}}};
    case e8m0:
      return {{8, 8, 1, -127, fnu,  {"e8m0",      "float8_e8m0fnu",  "", "B", "F8_E8M0",     24, 14}}};
    // bits, packed bits, kind; names. CUDA has types that are called int4 and uint4.
    case i4:       return {{4,  8,  signed_integer,   {"i4",   "int4",   "",   "B", "",     22, 0}}};
    case u4:       return {{4,  8,  unsigned_integer, {"u4",   "uint4",  "",   "B", "",     21, 1}}};
    case i2:       return {{2,  8,  signed_integer,   {"i2",   "int2",   "",   "B", "",     26, 0}}};
    case u2:       return {{2,  8,  unsigned_integer, {"u2",   "uint2",  "",   "B", "",     25, 1}}};
    case i8:       return {{8,  8,  signed_integer,   {"i8",   "int8",   "i1", "b", "I8",   3,  0}}};
    case i16:      return {{16, 16, signed_integer,   {"i16",  "int16",  "i2", "h", "I16",  5,  0}}};
    case i32:      return {{32, 32, signed_integer,   {"i32",  "int32",  "i4", "i", "I32",  6,  0}}};
    case i64:      return {{64, 64, signed_integer,   {"i64",  "int64",  "i8", "l", "I64",  7,  0}}};
    case u8:       return {{8,  8,  unsigned_integer, {"u8",   "uint8",  "u1", "B", "U8",   2,  1}}};
    case u16:      return {{16, 16, unsigned_integer, {"u16",  "uint16", "u2", "H", "U16",  4,  1}}};
    case u32:      return {{32, 32, unsigned_integer, {"u32",  "uint32", "u4", "I", "U32",  12, 1}}};
    case u64:      return {{64, 64, unsigned_integer, {"u64",  "uint64", "u8", "L", "U64",  13, 1}}};
    case boolean:  return {{1,  8,  truth,            {"bool", "bool",   "b1", "?", "BOOL", 9,  6}}};
  }
  // clang-format on
  return std::nullopt;
}
#pragma GCC diagnostic pop

constexpr std::size_t count(std::size_t n = 0) { return row(static_cast<DType>(n)) ? count(n + 1) : n; }

/// An array of `make(dtype)` for all dtypes.
template <std::size_t... i>
constexpr auto for_each(auto make, std::index_sequence<i...> /*numbers*/) {
  return std::array{make(static_cast<DType>(i))...};
}
using Numbers = std::make_index_sequence<count()>;
inline constexpr auto rows = for_each([](DType dtype) { return *row(dtype); }, Numbers());

}  // namespace format_table

inline constexpr NumberFormat NumberFormat::tf32{19, 32, 11, -126, Specials::ieee, {"tf32"}};

inline constexpr auto all_dtypes =
    format_table::for_each([](DType of) { return of; }, format_table::Numbers());

constexpr const NumberFormat& format_of(DType dtype) {
  return format_table::rows[static_cast<std::size_t>(dtype)];
}
constexpr NumberFormat::NumberFormat(DType dtype) : NumberFormat(format_of(dtype)) {}

constexpr bool is_floating(DType dtype) { return format_of(dtype).kind == NumberFormat::Kind::floating; }
constexpr bool is_signed_integer(DType dtype) {
  return format_of(dtype).kind == NumberFormat::Kind::signed_integer;
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || format_of(dtype).kind == NumberFormat::Kind::unsigned_integer;
}

/// Narrower than a byte. A tensor holds each element in the low bits of a byte, and files pack them.
constexpr bool is_sub_byte(DType dtype) { return dtype != boolean && format_of(dtype).bits < 8; }
/// Formats of quantised levels and their scales. They are cast, moved and read by `scaled_matmul`, and have
/// no arithmetic and no gradient of their own.
constexpr bool is_storage_only(DType dtype) { return is_sub_byte(dtype) || format_of(dtype).is_positive; }

/// Bytes per element in memory. A boolean is one byte that holds 0 or 1.
constexpr std::size_t size_of(DType dtype) {
  return static_cast<std::size_t>(format_of(dtype).packed_bits) / 8;
}

/// "f32", "bf16", "bool", ...
constexpr std::string_view name_of(DType dtype) { return format_of(dtype).names.own; }
DType dtype_named(std::string_view name);

}  // namespace halfulp
