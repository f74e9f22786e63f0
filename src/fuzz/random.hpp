#pragma once

#include <cstdint>
#include <random>

#include <halfulp/fuzz.hpp>

namespace halfulp::fuzzing {

/// The kind of numbers that a tensor holds.
enum class Flavour : std::uint8_t {
  ordinary,
  whole,    ///< a few small integers: zeros, ties and kinks
  scaled,   ///< one power of two for the tensor
  tails,    ///< where smooth functions saturate
  extreme,  ///< the whole range of the dtype
  special,  ///< signed zeros, subnormals, infinities and NaN
};

/// The same stream on every platform, which the standard's distributions are not.
class Random {
 public:
  Random(std::uint64_t seed, std::uint64_t stream);

  std::uint64_t next() { return engine_(); }
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  /// In [low, high).
  double real(double low, double high);

  Tensor tensor(const TensorType& type, Flavour flavour, Draw::Range range = Draw::anywhere);
  /// Floats of either sign, from 1/4 to 2 in size.
  Tensor weights(const TensorType& type);

 private:
  double element(DType dtype, Flavour flavour, int scale);
  double signed_randomly(double magnitude) { return one_in(2) ? magnitude : -magnitude; }

  std::mt19937_64 engine_;
};

}  // namespace halfulp::fuzzing
