#include "spec/sums.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include <boost/multiprecision/gmp.hpp>

#include "spec/multiprecision.hpp"
#include "tensor/formats.hpp"

namespace halfulp::spec {
namespace {

using boost::multiprecision::mpz_int;

/// A finite nonzero double as integer * 2^exponent.
struct Dyadic {
  explicit Dyadic(double x) {
    const auto bits = std::bit_cast<std::uint64_t>(x);
    const auto field = static_cast<long>(bits >> 52 & 0x7ff);
    const std::uint64_t significand = (bits << 12 >> 12) | (field > 0 ? std::uint64_t{1} << 52 : 0);
    const int zeros = std::countr_zero(significand);
    integer = static_cast<long>(significand >> zeros) * (std::signbit(x) ? -1 : 1);
    exponent = std::max(field, 1L) - 1075 + zeros;
  }
  long integer, exponent;
};

/// A sum of products with no rounding at all: a big integer times a power of two.
class ExactSum {
 public:
  void add(double a, double b = 1) {
    has_terms_ = true;
    all_negative_ = all_negative_ && std::signbit(a) != std::signbit(b);
    if (!std::isfinite(a) || !std::isfinite(b)) {
      unbounded_ += a * b;
    } else if (a != 0 && b != 0) {
      add(Dyadic(a), Dyadic(b));
    }
  }

  double rounded(DType dtype, unsigned long divisor = 1) const {
    if (divisor == 0) return std::numeric_limits<double>::quiet_NaN();
    if (unbounded_ != 0) return round_to(unbounded_, dtype);
    // Terms that are all negative sum to zero only if each is -0.
    if (integer_.is_zero()) return has_terms_ && all_negative_ ? -0.0 : 0.0;
    const mpz_srcptr integer = integer_.backend().data();
    Real total(static_cast<mpfr_prec_t>(mpz_sizeinbase(integer, 2)));
    mpfr_set_z_2exp(total, integer, exponent_, MPFR_RNDN);  // exact
    Real quotient(format_of(dtype).precision + 2);
    return rounded_from_truncated(quotient, mpfr_div_ui(quotient, total, divisor, MPFR_RNDZ), dtype);
  }

 private:
  void add(Dyadic a, Dyadic b) {
    const long exponent = a.exponent + b.exponent;
    if (integer_.is_zero()) exponent_ = exponent;
    if (exponent < exponent_) {
      integer_ <<= exponent_ - exponent;
      exponent_ = exponent;
    }
    term_ = a.integer;
    term_ *= b.integer;
    term_ <<= exponent - exponent_;
    integer_ += term_;
  }

  MpfrScope scope_;
  mpz_int integer_, term_;
  long exponent_ = 0;
  double unbounded_ = 0;  // the sum of the infinite and NaN terms
  bool has_terms_ = false;
  bool all_negative_ = true;
};

double divided_sum(std::span<const double> terms, unsigned long divisor, DType dtype) {
  ExactSum total;
  for (const double term : terms) total.add(term);
  return total.rounded(dtype, divisor);
}

}  // namespace

double sum(std::span<const double> terms, DType dtype) { return divided_sum(terms, 1, dtype); }
double mean(std::span<const double> terms, DType dtype) { return divided_sum(terms, terms.size(), dtype); }

double dot(std::span<const double> a, std::span<const double> b, DType dtype) {
  ExactSum total;
  for (std::size_t i = 0; i < a.size(); ++i) total.add(a[i], b[i]);
  return total.rounded(dtype);
}

void prefix_sums(std::span<double> terms, bool exclusive, DType dtype) {
  ExactSum total;
  for (double& place : terms) {
    const double term = place;
    if (!exclusive) total.add(term);
    place = total.rounded(dtype);
    if (exclusive) total.add(term);
  }
}

}  // namespace halfulp::spec
