#include "ideal/rounding.hpp"

#include <atomic>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "ideal/scalar.hpp"
#include "spec/heartbeat.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"

namespace halfulp::ideal {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr int most_bits = 1 << 20;

/// The bits that every value in `x` rounds to.
std::optional<std::uint64_t> decided_bits(const Interval& x, DType dtype, bool last) {
  if (!is_floating(dtype)) {
    return x.is_point() ? std::optional(spec::integer_bits(integer_of(x.low), dtype)) : std::nullopt;
  }
  const double low = spec::rounded(least_of(x).get(), dtype);
  const double high = spec::rounded(greatest_of(x).get(), dtype);
  // A NaN here is also overflow in a format with no infinity.
  if (x.is_nan() || (std::isnan(low) && std::isnan(high) && x.has_one_sign()))
    return encode_float(nan, dtype);
  if (x.may_be_nan || low != high) return std::nullopt;
  if (std::signbit(low) == std::signbit(high)) return encode_float(high, dtype);
  // An f64 waits for the next precision, at which no tiny product has been given up on.
  const bool is_zero = last || x.precision() >= (dtype == f64 ? bits_for_tiny_products : bits_for_zero);
  return is_zero ? std::optional(encode_float(0, dtype)) : std::nullopt;
}

}  // namespace

Rounded round(const RealTensor& x, const Rounded* earlier, bool last) {
  if (earlier != nullptr && !earlier->doubt) return *earlier;
  if (x.known() != nullptr) return {*x.known()};

  const TensorType& type = x.type();
  TensorBuffer values(type);
  TensorBuffer undecided({boolean, type.shape});
  TensorBuffer lower({f64, type.shape});
  TensorBuffer upper({f64, type.shape});
  std::atomic<bool> doubtful = false;
  const Interval* elements = x.intervals();
  spec::for_each_index(values.size(), 512, [&](std::int64_t i) {
    const Interval& element = elements[i];
    const bool settled = earlier != nullptr && earlier->doubt->undecided.bits_at(i) == 0;
    const std::optional<std::uint64_t> bits =
        settled ? earlier->values.bits_at(i) : decided_bits(element, type.dtype, last);
    if (bits) {
      values.set_bits(i, *bits);
    } else if (is_floating(type.dtype)) {
      values.set(i, nan);
    } else {
      values.set_bits(i, spec::integer_bits(integer_of(element.low), type.dtype));
    }
    if (!bits) doubtful.store(true, std::memory_order_relaxed);
    undecided.set_bits(i, bits ? 0 : 1);
    lower.set(i, element.may_be_nan ? nan : mpfr_get_d(element.low, MPFR_RNDD));
    upper.set(i, element.may_be_nan ? nan : mpfr_get_d(element.high, MPFR_RNDU));
  });
  Rounded rounded{std::move(values).finish()};
  if (doubtful) {
    rounded.doubt = {std::move(undecided).finish(), std::move(lower).finish(), std::move(upper).finish()};
  }
  return rounded;
}

std::vector<int> precisions(int max_bits) {
  if (max_bits < least_bits || max_bits > most_bits) {
    throw ValueError(
        fmt::format("ideal numerics: a cap of {} bits; give {} to {}", max_bits, least_bits, most_bits));
  }
  // MPFR is quickest just below a whole number of limbs. The last step is never a small one.
  std::vector<int> steps;
  for (int bits = 127; bits + bits / 2 < max_bits; bits = 2 * bits + 1) steps.push_back(bits);
  steps.push_back(max_bits);
  return steps;
}

}  // namespace halfulp::ideal
