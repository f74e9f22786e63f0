#pragma once

#include <array>
#include <cstdint>

#include <halfulp/primitive.hpp>

namespace halfulp::exhaustive {

/// Consecutive floats that are checked together. They lie within one binade, so they are evenly spaced.
inline constexpr int batch = 1 << 12;
using Floats = std::array<std::uint32_t, batch>;

/// A function's correctly rounded values, from nothing that the kernels use but MPFR. A quick model encloses
/// the values of a whole batch. Where that leaves the rounding open, the platform's libm in double is asked,
/// and where its value is too close to a tie to trust, MPFR.
class Reference {
 public:
  explicit Reference(primitive::Unary function) : function_(function) {}

  /// For the batch that starts at the float with the bits `first`. Valid until the next call.
  const Floats& of_batch(std::uint32_t first);
  std::int64_t settled_by_mpfr() const { return settled_by_mpfr_; }

  /// The sines and cosines of i·step.
  struct Turns {
    double step = 0;
    std::array<double, batch> sines, cosines;
  };
  /// The two ends of each value's enclosure, rounded.
  struct Ends {
    Floats low, high;
  };

 private:
  std::uint32_t of_one(std::uint32_t bits);
  bool enclose_by_interpolation(double start, double step);
  void enclose_by_rotation(double start, double step);

  primitive::Unary function_;
  std::int64_t settled_by_mpfr_ = 0;
  Turns turns_;
  Ends ends_;
};

}  // namespace halfulp::exhaustive
