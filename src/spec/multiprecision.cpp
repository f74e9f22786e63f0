#include "spec/multiprecision.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/formats.hpp"

namespace halfulp::spec {
namespace {

/// Beyond the product of any tensor's elements, yet short of MPFR's own limit, since its functions need room
/// for the squares of their arguments.
constexpr mpfr_exp_t largest_exponent = mpfr_exp_t{1} << 58;

/// MPFR keeps constants such as pi for each thread, and loses them when the thread ends.
struct ThreadCaches {
  ThreadCaches() = default;
  ThreadCaches(const ThreadCaches&) = delete;
  ThreadCaches& operator=(const ThreadCaches&) = delete;
  ~ThreadCaches() { mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE); }
};

}  // namespace

MpfrScope::MpfrScope() : emin_(mpfr_get_emin()), emax_(mpfr_get_emax()), flags_(mpfr_flags_save()) {
  [[maybe_unused]] static thread_local const ThreadCaches caches;
  mpfr_set_emin(-largest_exponent);
  mpfr_set_emax(largest_exponent);
}

MpfrScope::~MpfrScope() {
  mpfr_set_emin(emin_);
  mpfr_set_emax(emax_);
  mpfr_flags_restore(flags_, MPFR_FLAGS_ALL);
}

Real::Real(mpfr_prec_t precision) {
  if (static_cast<std::size_t>(precision) > 8 * sizeof small_) {
    mpfr_init2(number_, precision);
  } else {
    mpfr_custom_init_set(number_, MPFR_NAN_KIND, 0, precision, small_);
  }
}

Real::~Real() {
  if (mpfr_custom_get_significand(number_) != small_) mpfr_clear(number_);
}

double rounded(mpfr_srcptr x, DType dtype) {
  if (!mpfr_regular_p(x)) return round_to(mpfr_get_d(x, MPFR_RNDN), dtype);
  const NumberFormat& format = format_of(dtype);
  const double sign = mpfr_signbit(x) ? -1 : 1;
  const mpfr_exp_t binade = mpfr_get_exp(x) - 1;
  if (binade > format.max_exponent) return round_to(sign * std::numeric_limits<double>::infinity(), dtype);

  // The neighbours of x in the format are multiples of 2^quantum.
  const mpfr_exp_t quantum = std::max<mpfr_exp_t>(binade, format.min_exponent) - (format.precision - 1);
  Real multiple(mpfr_get_prec(x));
  mpfr_mul_2si(multiple, x, -quantum, MPFR_RNDN);
  const auto nearest = static_cast<double>(mpfr_get_sj(multiple, MPFR_RNDN));
  return round_to(std::copysign(std::ldexp(nearest, static_cast<int>(quantum)), sign), dtype);
}

double rounded_from_truncated(mpfr_ptr x, int ternary, DType dtype) {
  // An inexact result gets an odd last bit. It is then on the same side of every tie as the real number, so
  // the second rounding is harmless (Boldo and Melquiond's rounding to odd).
  if (ternary != 0 && mpfr_min_prec(x) < mpfr_get_prec(x)) {
    (mpfr_signbit(x) ? mpfr_nextbelow : mpfr_nextabove)(x);
  }
  return rounded(x, dtype);
}

}  // namespace halfulp::spec
