#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include <halfulp/primitive.hpp>

namespace halfulp::checking {

/// The root mean square of a rounding error, in units of u|y|, for y spread evenly over a binade's logarithm.
inline constexpr double typical_rounding = 0.43;

/// A floating-point format, as far as its errors go.
class Precision {
 public:
  explicit Precision(DType dtype);
  static Precision tf32() { return {11, -126}; }
  /// A floating-point dtype's name, or "tf32".
  static std::optional<Precision> named(std::string_view name);

  int bits() const { return bits_; }
  /// u: the largest relative error of one rounding to nearest.
  double unit() const { return unit_; }
  double smallest_normal() const { return smallest_normal_; }
  /// The absolute error allowed to a tiny result. Honest backends flush subnormals, but not in the formats of
  /// small range.
  double underflow() const { return underflow_; }

  double ulp(double y) const {
    const double binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(y) & 0x7ff0'0000'0000'0000U);
    return 2 * unit_ * std::max(binade, smallest_normal_);
  }
  /// Whether a result of this value surely needed no rounding. In f64 that is known of short numbers only.
  bool holds(double y) const {
    return ((std::bit_cast<std::uint64_t>(y) & dropped_) == 0) &
           ((y == 0) | (std::abs(y) >= smallest_normal_));
  }
  /// To nearest even or toward zero, with no overflow.
  double round(double y, bool truncate) const;

 private:
  Precision(int bits, int min_exponent);

  int bits_;
  double unit_, smallest_normal_, underflow_;
  std::uint64_t dropped_;
};

/// The error allowed to an elementary function.
struct Allowance {
  double ulps = 8;
  double absolute = 0;  ///< in units of u
};

/// What a backend is taken to do.
struct Arithmetic {
  Arithmetic();

  /// Wider weights and results are held in this format.
  std::optional<Precision> storage;
  /// Wider operands of matrix products and convolutions are rounded to this.
  std::optional<Precision> operands;
  /// Of sums, and of the steps inside a composite.
  std::optional<Precision> accumulator;
  std::array<Allowance, primitive::unary_count> unary;
  Allowance divide{2}, power{8};

  // These widen the budgets.
  bool truncates = false;
  bool one_pass_variance = false;
  bool winograd = false;

  // These change the reference.
  bool truncates_casts = false;
  bool flushes_subnormals = false;
  bool unbiased_variance = false;
  bool tanh_gelu = false;

  Allowance& allowance(primitive::Unary function) { return unary.at(static_cast<std::size_t>(function)); }
  Allowance allowance(primitive::Unary function) const {
    return unary.at(static_cast<std::size_t>(function));
  }
  /// The format that holds a value of `dtype`.
  Precision stored(DType dtype) const;
  /// The format in which a value of `dtype` is worked out.
  Precision working(DType dtype) const;
};

}  // namespace halfulp::checking
