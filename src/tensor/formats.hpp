#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <halfulp/dtype.hpp>

// Scalar conversions in integer arithmetic, so that the host's rounding mode and flushing cannot show.
namespace halfulp {

/// The dtype that goes by `name` in one column of the table, such as `&NumberFormat::Names::onnx`.
template <class Name>
constexpr std::optional<DType> dtype_called(Name NumberFormat::Names::* column,
                                            std::type_identity_t<Name> name) {
  for (const DType dtype : all_dtypes) {
    if (name != Name() && format_of(dtype).names.*column == name) return dtype;
  }
  return std::nullopt;
}

/// The value of a floating-point bit pattern. Exact.
double decode_float(std::uint64_t bits, DType dtype);
/// Rounds once, to nearest even. Any NaN gives `nan_bits`, as does overflow where there is no infinity.
/// `NumberFormat::Specials` has the exceptions.
std::uint64_t encode_float(double value, DType dtype);
inline double round_to(double value, DType dtype) { return decode_float(encode_float(value, dtype), dtype); }

/// Extends an integer or bool bit pattern to 64 bits by its dtype's signedness. Higher bits are ignored.
std::int64_t decode_integer(std::uint64_t bits, DType dtype);

/// Gives elements from elsewhere the one pattern that each value has here. Any byte but 0 is a true bool.
void clear_spare_bits(DType dtype, std::span<std::byte> elements);

std::uint64_t load_bits(const std::byte* element, std::size_t size);
void store_bits(std::byte* element, std::size_t size, std::uint64_t bits);

/// The place of a float that is not NaN among its dtype's values: neighbours differ by one, both zeros are 0.
std::int64_t ordinal_of(std::uint64_t bits, DType dtype);

}  // namespace halfulp
