// Special functions, by series and iterations that are carried a little past the precision of f64, under
// `ideal` too. A branch that is not taken is given a harmless argument, so that it adds no NaN to a gradient.
#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;

Value root_pi(const Value& like) { return sqrt(pi(like)); }
Value root_2(const Value& like) { return sqrt(number(like, 2)); }

/// Past it erfc would soon underflow. The numbers of terms below are enough on their side of it.
constexpr double far_for_erfc = 25;

/// Of whole numbers, so that it is exact in real arithmetic.
struct Fraction {
  double numerator, denominator;
};

/// 1 + r(1) x (1 + r(2) x (...)): a series, by the ratio of each coefficient to the one before.
template <class Ratio>
Value series(const Value& x, int terms, const Ratio& ratio) {
  const Value one = full_like(x, 1);
  Value total = one;
  for (int k = terms; k > 0; --k) {
    const auto [numerator, denominator] = ratio(static_cast<double>(k));
    total = total * x;
    if (numerator != 1) total = total * numerator;
    total = one + (denominator != 1 ? total / denominator : total);
  }
  return total;
}

/// 1 - sqrt(pi) x erfcx(x), far_for_erfc out.
Value erfc_shortfall(const Value& x) {
  const Value w = 0.5 / pow(where(x < far_for_erfc, far_for_erfc, x), 2.0);
  return w * series(w, 9, [](double k) { return Fraction{-(2 * k + 1), 1}; });
}

Value erfcx(const Value& x) {
  // The square of the head is exact. exp would magnify the rounding of the whole square.
  const Value near = clip(x, -0x1p500, far_for_erfc),
              head = where(near < -30.0, near, round(near * 0x1p20) / 0x1p20);
  const Value close = exp(head * head) * erfc(near) * exp((near - head) * (near + head));
  return where(x < far_for_erfc, close,
               (1.0 - erfc_shortfall(x)) / root_pi(x) / where(x < far_for_erfc, far_for_erfc, x));
}

Value erfcx_rule(const Call& c, const Value& g) {
  const Value near = where(c[0] < far_for_erfc, c[0], 0.0), root = root_pi(near);
  return 2.0 * g *
         where(c[0] < far_for_erfc, near * apply("erfcx", {near}) - recip(root),
               -erfc_shortfall(c[0]) / root);
}

Value log_ndtr_recipe(const Call& c) {
  const Value is_low = c[0] < -1.0, low = where(is_low, c[0], -1.0), high = where(is_low, -1.0, c[0]);
  return where(is_low, log(erfcx(-low / root_2(low)) / 2.0) - low / 2.0 * low,
               log1p(-erfc(high / root_2(high)) / 2.0));
}

/// `tail` is 1 - |x|, unrounded. Newton's method: in the middle on erf, and outside on log(erfc).
Value inverse_erf(const Value& x, const Value& tail) {
  const Value is_middle = tail > 0.5, logarithm = log(where(is_middle, 0.5, tail));
  const Value slope = broadcast_like(root_pi(x) / 2.0, x);
  Value inner = x * slope, outer = sqrt(-logarithm);
  for (int step = 0; step < 6; ++step) {
    inner = inner - (erf(inner) - x) * slope * exp(inner * inner);
    const Value scaled = erfcx(outer);
    outer = outer + (log(scaled) - logarithm - outer * outer) * slope * scaled;
  }
  return where(is_middle, inner, sign(x) * where(equal(tail, 0.0), infinity, outer));
}

/// I(x) / (x / 2)^order, from the power series.
Value bessel_near(int order, const Value& x) {
  return series(pow(where(abs(x) > far_for_erfc, 0.0, x), 2.0), 50,
                [&](double k) { return Fraction{1, 4 * k * (k + order)}; });
}

/// I(|x|) exp(-|x|), from the asymptotic series.
Value bessel_far(int order, const Value& x) {
  const Value size = where(abs(x) > far_for_erfc, abs(x), far_for_erfc);
  const auto ratio = [&](double k) { return Fraction{(2 * k - 1) * (2 * k - 1) - 4 * order, 8 * k}; };
  return series(recip(size), 25, ratio) * rsqrt(size) / sqrt(2.0 * pi(x));
}

/// Takes the scale off `distant` in halves, since exp would overflow before the result does.
Value bessel_unscaled(const Value& x, const Value& close, const Value& distant) {
  const Value half = exp(abs(x) / 2.0);
  return where(abs(x) > far_for_erfc, distant * half * half, close);
}

template <int Order, bool Scaled>
Value bessel_recipe(const Call& c) {
  const Value x = Scaled ? c[0] : finite(c[0]), near = where(abs(x) > far_for_erfc, 0.0, x);
  const Value close = Order == 0 ? bessel_near(0, x) : bessel_near(1, x) * near / 2.0;
  const Value distant = Order == 0 ? bessel_far(0, x) : bessel_far(1, x) * sign(x);
  return Scaled ? where(abs(x) > far_for_erfc, distant, close * exp(-abs(near)))
                : bessel_unscaled(x, close, distant);
}

/// i0(x) - i1(x) / x
Value i1_rule(const Call& c, const Value& g) {
  const Value x = finite(c[0]), distant = bessel_far(0, x) - bessel_far(1, x) / maximum(abs(x), far_for_erfc);
  return g * bessel_unscaled(x, bessel_near(0, x) - bessel_near(1, x) / 2.0, distant);
}

/// The angle is reduced exactly, so the zeros are exact. Near 0 the quotient's slope would cancel.
Value sinc_recipe(const Call& c) {
  const Value is_small = abs(c[0]) < 0x1p-10, x = where(is_small, 1.0, finite(c[0])), turns = round(x);
  // Backends round the whole angle. That is declared of the argument, so that it reaches the slope too.
  const Value rest = computed_as(x, pi(x) * x / pi(x)) - turns;
  const Value square = pow(pi(x) * where(is_small, c[0], 0.0), 2.0);
  return where(is_small, series(square, 3, [](double k) { return Fraction{1, -2 * k * (2 * k + 1)}; }),
               sin(pi(x) * where(equal(mod(turns, 2.0), 0.0), rest, -rest)) / pi(x) / x);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::special>() {
  using C = const Call&;
  using V = const Value&;
  const auto squared = [](const char* name, C c) { return pow(apply(name, {c[0]}), 2.0); };
  const Recipe log_ndtr("log_ndtr", log_ndtr_recipe, {[](C c, V g) {
                          return g * sqrt(2.0 / pi(g)) / apply("erfcx", {-c[0] / root_2(g)});
                        }});
  const Recipe erfinv("erfinv", [](C c) { return inverse_erf(c[0], 1.0 - abs(c[0])); },
                      {[=](C c, V g) { return g * (root_pi(g) / 2.0) * exp(squared("erfinv", c)); }});
  const Recipe ndtri(
      "ndtri",
      [](C c) { return root_2(c[0]) * inverse_erf(2.0 * c[0] - 1.0, 2.0 * minimum(c[0], 1.0 - c[0])); },
      {[=](C c, V g) { return g * sqrt(2.0 * pi(g)) * exp(squared("ndtri", c) / 2.0); }});
  const Recipe i0("i0", bessel_recipe<0, false>, {[](C c, V g) { return g * apply("i1", {c[0]}); }});
  return {
      of_one({"erfcx", [](C c) { return erfcx(c[0]); }, {erfcx_rule}}, "exp(x^2) * erfc(x)"),
      of_one(log_ndtr, "the logarithm of the normal distribution function"),
      {erfinv, "the inverse of erf", Form::elementwise, {{.name = "x", .low = -1, .high = 1}}},
      {ndtri, "the normal distribution's quantile", Form::elementwise, {{.name = "p", .low = 0, .high = 1}}},
      of_one(i0, "the modified Bessel function of the first kind, of order 0"),
      of_one({"i1", bessel_recipe<1, false>, {i1_rule}}, "the same of order 1"),
      of_one({"i0e", bessel_recipe<0, true>}, "i0(x) * exp(-abs(x))"),
      of_one({"i1e", bessel_recipe<1, true>}, "i1(x) * exp(-abs(x))"),
      of_one({"sinc", sinc_recipe}, "sin(pi x) / (pi x), or 1 at 0"),
  };
}

}  // namespace halfulp
