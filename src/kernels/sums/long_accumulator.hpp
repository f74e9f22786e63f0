#pragma once

#include <array>
#include <cstdint>

#include <halfulp/dtype.hpp>
#include <halfulp/numerics.hpp>

namespace halfulp::kernels::sums {

/// The last tier: a fixed-point number so wide that it holds any sum of products of doubles exactly.
class LongAccumulator {
 public:
  /// The most terms that one call takes.
  static constexpr std::int64_t most_terms = 512;

  void add(double a, double b = 1);
  void add(Kernels kernels, const double* terms, std::int64_t count);
  /// `narrow` says that the factors are values of f32, so that each product is a double.
  void add_products(Kernels kernels, const double* a, const double* b, std::int64_t count, bool narrow);

  bool is_nan() const { return not_finite_ != not_finite_; }
  /// The bits of the sum over `divisor`, rounded once.
  std::uint64_t rounded(DType dtype, std::int64_t divisor = 1) const;

 private:
  static constexpr int digit_count = 138;  // 2^-2148 to 2^2048, and room for carries
  using Digits = std::array<std::int64_t, digit_count>;

  /// Leaves digits [low, high) in [0, 2^32), and returns the carry out of them.
  static std::int64_t carry(Digits& digits, int low, int high);

  Digits digits_{};  // in base 2^32, signed, with the carries put off
  int low_ = digit_count, high_ = 0;
  int uncarried_ = 0;
  double not_finite_ = 0;  // the sum of the infinite and NaN terms
  bool has_terms_ = false;
  bool all_negative_ = true;
};

}  // namespace halfulp::kernels::sums
