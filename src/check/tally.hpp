#pragma once

#include <array>
#include <cmath>

#include "check/tolerance.hpp"

// One pass over a tensor's elements, each against its own tolerance.
namespace halfulp::checking {

/// A sum of squares that cannot overflow.
class Norm {
 public:
  void add(double x) {
    if (std::abs(x) <= 0x1p400) [[likely]] {
      plain_ += x * x;
    } else {
      large_ += (x * 0x1p-600) * (x * 0x1p-600);
    }
  }
  [[gnu::noinline]] void add(std::span<const double> values);
  void add(const Norm& other) {
    plain_ += other.plain_;
    large_ += other.large_;
  }
  double over(const Norm& whole) const { return root() == 0 ? 0 : root() / whole.root(); }
  double root() const { return large_ > 0 ? std::sqrt(large_) * 0x1p600 : std::sqrt(plain_); }

 private:
  double plain_ = 0, large_ = 0;
};

struct Tally {
  /// Elements: finite and judged; of those, not zero on both sides; without a budget; outside the worst case;
  /// NaN or infinite on one side only.
  std::int64_t numbers = 0, counted = 0, unjudged = 0, beyond = 0, specials = 0;
  bool same_as_exact = true, all_rounded_right = true, has_nan = false;
  /// Sums of squares over the counted elements, in units of the expected error: of the error, of the
  /// reference, of the uncut reference, of one, and of one rounding of the reference.
  double error_squares = 0, value_squares = 0, uncut_squares = 0, unit_squares = 0, rounding_squares = 0;
  Norm size, local, inherited, total, one_rounding;
  /// The most by which an error exceeds half an ULP, in units of the expected error.
  double past_half_ulp = 0;
  double largest_value = 0, largest_error = 0;
  std::array<std::int64_t, 24> histogram{};
  /// The element that takes the largest share of its budget.
  double most_used = -1, its_budget = 0;
  std::int64_t its_position = 0;

  void add(const Tally& other);
  void note(double used, double budget, std::int64_t position);
};

/// `BlockReader` takes `got` and `uncut`. Fills in `errors` too, unless it is null.
Tally tally_of(const Evidence& evidence, const Tensor& got, const Tolerance& tolerance, const Tensor& uncut,
               Errors* errors);

}  // namespace halfulp::checking
