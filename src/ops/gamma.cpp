// The logarithm of the gamma function and its derivatives, from Stirling's series at x + `shift`.
#include <array>

#include <halfulp/ops.hpp>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// With an argument of 15.5 or more, the first term that is left out of either series is below 2^-78.
constexpr int shift = 14;
/// B2, B4, ... B20, as fractions so that they are exact under `ideal`.
constexpr std::array<std::array<double, 2>, 10> bernoulli{{{1, 6},
                                                           {-1, 30},
                                                           {1, 42},
                                                           {-1, 30},
                                                           {5, 66},
                                                           {-691, 2730},
                                                           {7, 6},
                                                           {-3617, 510},
                                                           {43867, 798},
                                                           {-174611, 330}}};
/// From here on one term of the series is enough, and the shifted product would soon overflow.
constexpr double far_for_gamma = 0x1p26;

/// B(2j) / divisor
Value coefficient(const Value& like, std::size_t j, double divisor) {
  return number(like, bernoulli[j - 1][0]) / (bernoulli[j - 1][1] * divisor);
}

/// (S(w) - S(w0)) / (w - w0), where S(w) is the sum of B(2j) w^(2j-1) / (2j (2j - 1)).
Value slope_of_series(const Value& w, const Value& w0) {
  // Horner's rule in w^2 for P = S / w, and beside it the divided difference of P.
  const Value square = w * w, square0 = w0 * w0;
  const auto term = [&](std::size_t j) {
    return coefficient(w, j, static_cast<double>(2 * j * (2 * j - 1)));
  };
  Value at_w0 = term(bernoulli.size()), difference = number(w, 0);
  for (std::size_t j = bernoulli.size() - 1; j > 0; --j) {
    difference = difference * square + at_w0;
    at_w0 = at_w0 * square0 + term(j);
  }
  return at_w0 + w * (w + w0) * difference;
}

/// lgamma(2 + t) for t from -1/2 to `far_for_gamma`. Each term vanishes with t, so the zero at t = 0 costs no
/// accuracy.
Value log_gamma_from_two(const Value& t) {
  Value product_less_one = t / 2.0;
  for (int k = 3; k < 2 + shift; ++k) {
    const Value factor_less_one = t / static_cast<double>(k);
    product_less_one = product_less_one + factor_less_one + product_less_one * factor_less_one;
  }
  constexpr double z0 = 2 + shift;
  const Value z = z0 + t;
  const Value series = -t / (z0 * z) * slope_of_series(recip(z), number(t, 1 / z0));
  return (z0 - 0.5) * log1p(t / z0) + t * (log(z) - 1.0) + series - log1p(product_less_one);
}

/// For x from 0 to the largest finite value.
Value log_gamma_of_positive(const Value& x) {
  const Value is_far = x >= far_for_gamma, below_half = x < 0.5, below_one_and_a_half = x < 1.5;
  const Value t = where(below_half, x, where(below_one_and_a_half, x - 1.0, where(is_far, 0.0, x - 2.0)));
  const Value steps_down = log(where(below_one_and_a_half, x, 1.0)) + log1p(where(below_half, x, 0.0));
  const Value z = where(is_far, x, far_for_gamma);
  const Value stirling = (z - 0.5) * (log(z) - 1.0) + 0.5 * (log(2.0 * pi(x)) - 1.0) + recip(z) / 12.0;
  return where(is_far, stirling, log_gamma_from_two(t) - steps_down);
}

/// pi * x, less a whole multiple of pi, for a negative x; elsewhere a harmless angle.
Value reflected_angle(const Value& x) { return pi(x) * where(x < 0.0, x - round(x), 0.25); }

/// Gamma(x) Gamma(-x) = -pi / (x sin(pi x))
Value lgamma_recipe(const Call& call) {
  const Value x = finite(call[0]), size = unsigned_part(x);
  const Value positive = log_gamma_of_positive(size);
  const Value sine = abs(sin(reflected_angle(x)));
  const Value reflected = -(log(sine / pi(x)) + log(size) + positive);
  return where(isinf(call[0]) | equal(sine, 0.0), infinity, where(x < 0.0, reflected, positive));
}

Value digamma_of_positive(const Value& x) {
  const Value z = x + static_cast<double>(2 + shift), w = recip(z), square = w * w;
  Value series = number(x, 0);
  for (std::size_t j = bernoulli.size(); j > 0; --j) {
    series = (series + coefficient(x, j, static_cast<double>(2 * j))) * square;
  }
  Values terms{log(z), -0.5 * w - series};
  for (int k = 0; k < 2 + shift; ++k) terms.push_back(-recip(k == 0 ? x : x + static_cast<double>(k)));
  return add_all(terms);
}

/// digamma(1 - x) - digamma(x) = pi / tan(pi x)
Value digamma_recipe(const Call& call) {
  const Value& x = call[0];
  const Value positive = digamma_of_positive(where(x < 0.0, 1.0 - x, x));
  const Value angle = reflected_angle(x);
  const Value reflected = positive - pi(x) * (cos(angle) / sin(angle));
  return where(x < 0.0, where(equal(angle, 0.0), std::numeric_limits<double>::quiet_NaN(), reflected),
               positive);
}

/// The sum of (q + k)^-s over k, for a positive q. Its tail is by the Euler-Maclaurin formula.
Value hurwitz_zeta(double s, const Value& q) {
  Values terms;
  for (int k = 0; k < 16 + s; ++k) terms.push_back(pow(q + static_cast<double>(k), -s));
  const Value z = q + (16 + s), w = pow(z, -2.0);
  Value series = number(q, 0);
  for (std::size_t j = bernoulli.size(); j > 0; --j) {
    const auto even = static_cast<double>(2 * j);
    series = coefficient(q, j, 1) + series * w * ((s + even - 1) * (s + even)) / ((even + 1) * (even + 2));
  }
  terms.push_back(pow(z, 1 - s) * (recip(number(q, s - 1)) + (0.5 + series * (s / 2) / z) / z));
  return add_all(terms);
}

/// Derivative n of the cotangent is a polynomial in it, since the first is -1 - cot^2.
Value cotangent_derivative(int n, const Value& cotangent) {
  std::vector<double> polynomial{0, 1};
  for (int order = 0; order < n; ++order) {
    std::vector<double> next(polynomial.size() + 1);
    for (int power = 1; power < std::ssize(polynomial); ++power) {
      for (const int to : {power - 1, power + 1}) next[to] -= power * polynomial[power];
    }
    polynomial = next;
  }
  Value total = number(cotangent, polynomial.back());
  for (int power = n; power >= 0; --power) total = total * cotangent + polynomial[power];
  return total;
}

Value polygamma_recipe(const Call& call) {
  if (call.integer("n") < 0 || call.integer("n") > 20) throw ValueError("polygamma: n must be from 0 to 20");
  const auto n = static_cast<int>(call.integer("n"));
  if (n == 0) return apply("digamma", {call[0]});
  double factorial = 1;
  for (int k = 2; k <= n; ++k) factorial *= k;
  const Value &x = call[0], offset = where(x < 0.0, x - round(x), 0.25);
  const Value series = factorial * hurwitz_zeta(n + 1, where(x < 0.0, 1.0 - x, abs(x)));
  // The reflection formula. This cosine is exactly 0 at the halves.
  const Value cotangent = sin(pi(x) * (0.5 - abs(offset))) / sin(pi(x) * offset);
  const Value poles = cotangent_derivative(n, cotangent) * pow(pi(x), n + 1.0);
  const double sign = n % 2 == 1 ? 1 : -1;
  return where(x < 0.0, where(equal(offset, 0.0), sign * infinity, -series - poles), sign * series);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::gamma>() {
  const auto by_digamma = [](const Call& call, const Value& g) { return g * apply("digamma", {call[0]}); };
  return {of_one({"lgamma", lgamma_recipe, {by_digamma}},
                 "log(abs(gamma(x))), by a series that is within 2^-75 of it, under `ideal` too"),
          of_one({"digamma", digamma_recipe}, "its derivative, likewise"),
          of_one({"polygamma", polygamma_recipe}, "derivative n of digamma, for n up to 20",
                 {parameters::integer("n")}, {{{"n", std::int64_t{1}}}, {{"n", std::int64_t{4}}}})};
}

}  // namespace halfulp
