#include "ideal/erfc.hpp"

namespace halfulp::ideal {

// erfc(x) = exp(-x^2) / (x sqrt(pi)) * sum((-1)^k (2k - 1)!! / (2 x^2)^k), and the series errs by less than
// the first term that is left out. Its least term is under 2 exp(-x^2), so it falls below 2^-w if x^2 > 0.7
// (w + 10). Then it has fewer than w < 2^21 terms and a sum near 1, and all roundings come to less than 2^(24
// - w).
int quick_erfc(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  using spec::Real;
  const mpfr_prec_t precision = mpfr_get_prec(result), w = precision + 64;
  const double size = mpfr_get_d(x, MPFR_RNDZ);
  if (!(size > 0 && size < 4096 && size * size > 0.7 * static_cast<double>(w + 10)))
    return mpfr_erfc(result, x, direction);

  Real square(2 * mpfr_get_prec(x)), ratio(w), term(w, 1), total(w, 1);
  mpfr_sqr(square, x, MPFR_RNDN);  // exact
  mpfr_d_div(ratio, -0.5, square, MPFR_RNDN);
  for (unsigned long odd = 1; mpfr_get_exp(term) > -w; odd += 2) {
    mpfr_mul(term, term, ratio, MPFR_RNDN);
    mpfr_mul_ui(term, term, odd, MPFR_RNDN);
    mpfr_add(total, total, term, MPFR_RNDN);
  }
  mpfr_neg(square, square, MPFR_RNDN);
  mpfr_exp(term, square, MPFR_RNDN);
  mpfr_mul(total, total, term, MPFR_RNDN);
  mpfr_const_pi(term, MPFR_RNDN);
  mpfr_sqrt(term, term, MPFR_RNDN);
  mpfr_mul(term, term, x, MPFR_RNDN);
  mpfr_div(total, total, term, MPFR_RNDN);
  if (mpfr_can_round(total, w - 25, MPFR_RNDN, MPFR_RNDZ, precision) == 0)
    return mpfr_erfc(result, x, direction);
  return mpfr_set(result, total, direction);
}

}  // namespace halfulp::ideal
