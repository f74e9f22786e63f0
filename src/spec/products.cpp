#include <cmath>
#include <deque>
#include <limits>
#include <vector>

#include "spec/multiprecision.hpp"
#include "spec/sums.hpp"
#include "tensor/formats.hpp"

namespace halfulp::spec {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

bool is_regular(double x) { return std::isfinite(x) && x != 0; }

/// The factors that decide a product's sign, or its whole value.
struct Tally {
  void count(double factor, int times) {
    negatives += std::signbit(factor) ? times : 0;
    zeros += factor == 0 ? times : 0;
    infinities += std::isinf(factor) ? times : 0;
    nans += std::isnan(factor) ? times : 0;
  }
  std::int64_t negatives = 0, zeros = 0, infinities = 0, nans = 0;
};

/// The whole product has as many bits as all its factors, so it is enclosed instead, ever more tightly. That
/// ends, because a product that is a tie has few bits, and is then enclosed exactly.
class Product {
 public:
  explicit Product(std::span<const double> factors) {
    for (const double factor : factors) {
      tally_.count(factor, 1);
      if (is_regular(factor)) magnitudes_.push_back(std::abs(factor));
    }
  }

  /// The product without one factor, `omitted`; with 1, of them all.
  double rounded_without(double omitted, DType dtype) {
    Tally rest = tally_;
    rest.count(omitted, -1);
    if (rest.nans > 0 || (rest.zeros > 0 && rest.infinities > 0)) return nan;
    const double sign = rest.negatives % 2 == 0 ? 1 : -1;
    if (rest.zeros > 0) return sign * 0.0;
    if (rest.infinities > 0) return sign * std::numeric_limits<double>::infinity();
    return round_to(sign * magnitude_over(is_regular(omitted) ? std::abs(omitted) : 1, dtype), dtype);
  }

 private:
  struct Bounds {
    Bounds(mpfr_prec_t precision, std::span<const double> factors) : low(precision, 1), high(precision, 1) {
      for (const double factor : factors) {
        mpfr_mul_d(low, low, factor, MPFR_RNDD);
        mpfr_mul_d(high, high, factor, MPFR_RNDU);
      }
    }
    Real low, high;
  };

  double magnitude_over(double divisor, DType dtype) {
    for (std::size_t level = 0;; ++level) {
      const mpfr_prec_t precision = mpfr_prec_t{128} << level;
      if (level == bounds_.size()) bounds_.emplace_back(precision, magnitudes_);
      Real quotient(precision);
      mpfr_div_d(quotient, bounds_[level].low, divisor, MPFR_RNDD);
      const double low = rounded(quotient, dtype);
      mpfr_div_d(quotient, bounds_[level].high, divisor, MPFR_RNDU);
      // A NaN here is overflow in a format with no infinity.
      if (std::isnan(low) || low == rounded(quotient, dtype)) return low;
    }
  }

  MpfrScope scope_;
  Tally tally_;
  std::vector<double> magnitudes_;
  std::deque<Bounds> bounds_;
};

}  // namespace

double product(std::span<const double> factors, DType dtype) {
  return Product(factors).rounded_without(1, dtype);
}

void products_of_others(std::span<double> factors, DType dtype) {
  Product all(factors);
  for (double& factor : factors) factor = all.rounded_without(factor, dtype);
}

}  // namespace halfulp::spec
