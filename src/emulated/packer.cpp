#include "emulated/packer.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/elementwise/convert.hpp"

namespace halfulp::emulated {
namespace {

using std::int64_t;

/// All bits clear is zero in every format that has padding.
template <std::size_t size>
void gather(const std::byte* data, std::span<const int64_t> offsets, std::byte* to) {
  static constexpr std::array<std::byte, size> zero{};
  for (const int64_t offset : offsets) {
    std::memcpy(to, offset == Factor::padding ? zero.data() : data + offset * static_cast<int64_t>(size),
                size);
    to += size;
  }
}

/// The instructions ignore the low bits of an f32. Most libraries round it first.
Emulated::Rounding rounding_into(const NumberFormat& format, const Emulated& arithmetic) {
  const bool cuts =
      format.names.own == NumberFormat::tf32.names.own && arithmetic.rounding == Emulated::Rounding::truncate;
  return cuts ? Emulated::Rounding::truncate : Emulated::Rounding::nearest;
}

}  // namespace

Packer::Packer(const Factor& factor, const std::optional<Factor>& scales, const NumberFormat& format,
               const UnitRow& row, const Emulated& arithmetic, Kernels kernels)
    : factor_(factor),
      scales_(scales),
      row_(row),
      kernels_(kernels),
      least_normal_(format.smallest_normal()),
      is_in_format_(name_of(factor.tensor.dtype()) == format.names.own),
      flushes_(row.flushes() || arithmetic.flush_subnormals),
      narrowing_(format, rounding_into(format, arithmetic), false) {}

void Packer::read(const Factor& from, int64_t matrix, int64_t line, int64_t first_term,
                  std::span<double> values) const {
  std::array<int64_t, most_terms> all_offsets;
  const std::span offsets(all_offsets.data(), values.size());
  from.locate(matrix, line, first_term, offsets);
  const DType dtype = from.tensor.dtype();
  const std::size_t size = size_of(dtype);
  alignas(double) std::array<std::byte, most_terms * sizeof(double)> elements;
  (size == 1   ? gather<1>
   : size == 2 ? gather<2>
   : size == 4 ? gather<4>
               : gather<8>)(from.tensor.data(), offsets, elements.data());
  kernels::elementwise::widen(kernels_, dtype, elements.data(), values.data(), values.size());
}

void Packer::convert(std::span<double> values) const {
  if (!is_in_format_) {
    for (double& x : values) x = narrowing_.round(x);
  }
  if (!flushes_) return;
  // The unit that sums pairwise drops the sign of a zero.
  const bool keeps_sign = row_.method != UnitRow::Method::pairwise;
  for (double& x : values) {
    if (std::abs(x) < least_normal_) x = keeps_sign ? std::copysign(0.0, x) : 0;
  }
}

Panel Packer::pack(int64_t matrix, int64_t first_line, int lines, int64_t first_term, int64_t terms,
                   double* space) const {
  const int64_t size = (terms + row_.block - 1) / row_.block * row_.block * Panel::width;
  double *values = space, *powers = space + size;
  if (lines < Panel::width || terms % row_.block != 0) std::fill_n(values, size, 0.0);
  std::array<double, most_terms> buffer;
  const std::span line_values(buffer.data(), terms);
  for (int line = 0; line < lines; ++line) {
    read(factor_, matrix, first_line + line, first_term, line_values);
    convert(line_values);
    for (int64_t t = 0; t < terms; ++t) values[t * Panel::width + line] = line_values[t];
  }
  const double least = least_normal_;
  for (int64_t i = 0; i < size; ++i) {
    const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(values[i]) &
                                             std::bit_cast<std::uint64_t>(HUGE_VAL));
    powers[i] = power == 0 || power == HUGE_VAL ? 0 : std::max(power, least);
  }
  for (int line = 0; scales_ && line < lines; ++line) {
    read(*scales_, matrix, first_line + line, first_term, line_values);
    for (int64_t t = 0, i = line; t < terms; ++t, i += Panel::width) {
      values[i] *= line_values[t];
      powers[i] = std::isnan(line_values[t]) ? 0 : powers[i] * line_values[t];
    }
  }
  return {values, powers, lines};
}

}  // namespace halfulp::emulated
