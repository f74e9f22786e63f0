#include "fuzz/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"

namespace halfulp::fuzzing {

// The multiplier is odd, so each stream of a seed starts the engine differently.
Random::Random(std::uint64_t seed, std::uint64_t stream)
    : engine_(std::mt19937_64(seed)() + stream * 0x9e3779b97f4a7c15) {}

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  if (high < low) throw ValueError("between: the range is empty");
  const std::uint64_t width = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low) + 1;
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(low) + (width == 0 ? next() : next() % width));
}

double Random::real(double low, double high) {
  return low + (high - low) * (static_cast<double>(next() >> 11) * 0x1p-53);
}

double Random::element(DType dtype, Flavour flavour, int scale) {
  const NumberFormat& format = format_of(dtype);
  switch (flavour) {
    case Flavour::ordinary: return real(-2, 2);
    case Flavour::whole: return one_in(4) ? 0 : static_cast<double>(between(-2, 3));
    case Flavour::scaled: return std::ldexp(real(-2, 2), scale);
    case Flavour::tails: return signed_randomly(real(3, 40));
    case Flavour::extreme: {
      const double significand = signed_randomly(real(1, 2));
      return std::ldexp(significand, static_cast<int>(between(format.min_exponent, format.max_exponent - 1)));
    }
    case Flavour::special: break;
  }
  const std::array specials{0.0,         1.0, decode_float(1, dtype), format.largest, Draw::anywhere.high,
                            std::nan("")};
  return one_in(3) ? real(-2, 2) : signed_randomly(specials.at(between(0, specials.size() - 1)));
}

Tensor Random::tensor(const TensorType& type, Flavour flavour, Draw::Range range) {
  TensorBuffer buffer(type);
  const int reach = is_floating(type.dtype) ? std::min(12, format_of(type.dtype).max_exponent - 2) : 12;
  const auto scale = static_cast<int>(between(-reach, reach));
  const bool bounded = std::isfinite(range.low) || std::isfinite(range.high);
  const auto inside = [&](double value) { return value >= range.low && value <= range.high; };
  for (std::int64_t i = 0; i < buffer.size(); ++i) {
    if (type.dtype == boolean) {
      buffer.set_bits(i, next() & 1);
    } else if (is_integer(type.dtype)) {
      const double least = std::isfinite(range.low) ? std::ceil(range.low) : std::min(range.high, 5.0) - 10;
      const double low = is_signed_integer(type.dtype) ? least : std::max(least, 0.0);
      const double high = std::isfinite(range.high) ? range.high : low + 10;
      const bool any_bits = !bounded && flavour >= Flavour::extreme;
      buffer.set_bits(i, any_bits ? next() : between(std::llround(low), std::llround(std::floor(high))));
    } else {
      double value = element(type.dtype, flavour, scale);
      if (flavour != Flavour::special && !inside(value)) {
        const double low = std::isfinite(range.low) ? range.low : range.high - 2;
        value = inside(-value) ? -value : real(low, std::min(range.high, low + 2));
      }
      buffer.set(i, value);
    }
  }
  return std::move(buffer).finish();
}

Tensor Random::weights(const TensorType& type) {
  TensorBuffer buffer(type);
  for (std::int64_t i = 0; i < buffer.size(); ++i) buffer.set(i, signed_randomly(real(0.25, 2)));
  return std::move(buffer).finish();
}

}  // namespace halfulp::fuzzing
