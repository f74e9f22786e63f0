#include "study/difference.hpp"

#include <algorithm>
#include <cmath>

#include "tensor/formats.hpp"

namespace halfulp::study {
namespace {

/// Grows by one from each value to the next.
std::uint64_t rank_of(std::uint64_t bits, DType dtype) {
  if (dtype == u64) return bits;
  const std::int64_t ordinal = is_floating(dtype) ? ordinal_of(bits, dtype) : decode_integer(bits, dtype);
  return static_cast<std::uint64_t>(ordinal) + (std::uint64_t{1} << 63);
}

void compare(Difference& found, std::int64_t position, std::uint64_t a, std::uint64_t b) {
  const auto is_nan = [&](std::uint64_t bits) {
    return is_floating(found.dtype) && std::isnan(decode_float(bits, found.dtype));
  };
  if (a == b) return;
  const int nans = static_cast<int>(is_nan(a)) + static_cast<int>(is_nan(b));
  if (nans == 2) return;
  ++found.different;
  if (nans == 1) {
    if (found.lone_nans++ == 0) found.worst = position;
    return;
  }
  const auto [low, high] = std::minmax({rank_of(a, found.dtype), rank_of(b, found.dtype)});
  if (found.lone_nans == 0 && (found.worst < 0 || high - low > found.distance)) found.worst = position;
  found.distance = std::max(found.distance, high - low);
}

}  // namespace

Difference difference_of(const Tensor& a, const Tensor& b) {
  Difference found{format_of(a.dtype()).precision <= format_of(b.dtype()).precision ? a.dtype() : b.dtype()};
  if (identical(a, b)) return found;
  const auto bits_at = [&](const Tensor& tensor, std::int64_t i) {
    return tensor.dtype() == found.dtype ? tensor.bits_at(i) : encode_float(tensor.at(i), found.dtype);
  };
  for (std::int64_t i = 0, size = a.size(); i < size; ++i) compare(found, i, bits_at(a, i), bits_at(b, i));
  return found;
}

}  // namespace halfulp::study
