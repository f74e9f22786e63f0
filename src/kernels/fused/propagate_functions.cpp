#include <algorithm>
#include <cmath>

#include "kernels/elementwise/estimates.hpp"
#include "kernels/fused/propagation.hpp"
#include "spec/unary.hpp"

namespace halfulp::kernels::fused {

using namespace primitive;

/// Below minus this, exp and sigmoid are faint.
constexpr double exp_reach = 281;

bool takes_errors(Unary function) {
  using enum Unary;
  constexpr std::array bounded{neg, abs,  recip, sqrt,  rsqrt,   cbrt, exp,  expm1, log,   log1p,  sin,
                               cos, atan, tanh,  asinh, sigmoid, erf,  erfc, isnan, isinf, invert, sign};
  return std::ranges::count(bounded, function) != 0;
}

bool takes_errors(Binary function) { return function != Binary::fmod && function != Binary::mod; }

/// The function of the node, with only its own error, and the range of one that is about x near zero.
Estimate Propagation::value_of(Unary function, const Estimate& x) {
  const double error = elementwise::estimate_of(Kernels::scalar, function).error;
  Estimate y{to_.emit(error > 0 ? Node::Action(Estimated{function}) : Map{function}, {x.node}),
             std::max(error, unit * margin)};
  y.certain_to = y.relative;
  y.may_be_unknown = true;
  y.low = std::min(x.low, 0) - 1;
  y.high = 10;
  return y;
}

/// For a function that multiplies the relative error of a certain x by at most `factor`.
Estimate Propagation::amplified(Estimate y, const Estimate& x, double factor) {
  factor *= margin;
  y.relative += factor * x.relative;
  y.certain_to = *y.certain_to + factor * *x.certain_to;
  if (x.row_relative)
    y.row_relative = sum_of(y.row_relative, to_.emit(Binary::mul, *x.row_relative, to_.constant(factor)));
  if (x.terms.empty()) return y;
  Estimate rest = x;
  rest.row_relative.reset();
  const NodeId ratio = to_.emit(Operation::ratio, {to_.error(rest, false), x.node});
  y.terms.push_back({factor, {}, to_.emit(Binary::mul, ratio, y.node)});
  return y;
}

Estimate Propagation::with_slope(Estimate y, const Estimate& x, double slope) {
  y.terms = to_.absolute_terms(x, to_.is_per_row(x.node));
  if (x.floor > 0) y.terms.push_back({x.floor});
  for (ErrorTerm& term : y.terms) term.factor *= slope;
  if (!y.terms.empty()) y.certain_to.reset();
  return y;
}

/// The absolute error of x becomes a relative one, by the slope of the function's logarithm. That is at most
/// 1 for exp and sigmoid, and 2x + 1.2 for erfc. Beyond its reach a function is faint, or for sigmoid and
/// erfc so flat that it moves less than at that reach.
Estimate Propagation::exponential(Unary function, const Estimate& x) {
  const double slope = (function == Unary::erfc ? 35 : 1) * margin;
  const double reach = function == Unary::erfc ? 17 : function == Unary::exp && x.sign >= 0 ? 701 : exp_reach;
  const Estimate argument = x.relative * slope * reach > certain_error ? exactly(x) : x;
  Estimate y = value_of(function, argument);
  y.relative += slope * (argument.relative * std::min(reach, std::ldexp(1, x.high)) + x.floor);
  y.floor = 2 * elementwise::faint;
  y.low = -403;
  y.high = function != Unary::exp ? 2 : x.sign < 0 ? 1 : 1010;
  y.sign = 1;
  y.certain_to = y.relative + 2 * certain_error;

  Estimate of_rows{argument.node}, of_elements{argument.node};
  const bool has_rows = !to_.is_per_row(argument.node);
  if (argument.row_relative) of_rows.terms.push_back({slope * reach, argument.row_relative});
  for (ErrorTerm term : argument.terms) {
    term.factor *= slope;
    (has_rows && !term.size && to_.columns() > 1 ? of_rows : of_elements).terms.push_back(term);
  }
  if (!of_rows.terms.empty())
    y.row_relative = to_.emit(Operation::at_most, {to_.error(of_rows), to_.constant(certain_error)});
  if (!of_elements.terms.empty()) {
    const NodeId exponent = function == Unary::erfc ? to_.constant(0) : argument.node;
    y.terms = {{1,
                {},
                to_.emit(Binary::mul, to_.emit(Operation::of_exponent, {to_.error(of_elements), exponent}),
                         y.node)}};
  }
  // An error that is too large is NaN, and the value must not pass for known without it.
  for (const std::optional<NodeId> error :
       {y.row_relative, y.terms.empty() ? std::nullopt : y.terms[0].size}) {
    if (error) y.node = to_.emit(Operation::if_known, {*error, y.node});
  }
  return y;
}

/// The rounding of x - top is at most u of the row's range, which is mostly far less than the reach of exp.
Estimate Propagation::exponential_below_top(Estimate shifted) {
  const NodeId lowest = to_.emit(ReduceRows{Reduction::min}, {shifted.node});
  const double relative = std::exchange(shifted.relative, 0) * margin;
  Estimate y = exponential(Unary::exp, shifted);
  y.row_relative =
      to_.sum_of_terms({to_.constant(relative), to_.emit(Binary::maximum, lowest, to_.constant(-exp_reach))});
  return y;
}

Estimate Propagation::reciprocal(const Estimate& x) {
  if (const std::optional<double> value = to_.constant_of(x.node);
      value && std::abs(x.low) < 960 && x.is_relative())
    return number(1 / *value, x.relative * margin + (x.bits > 1 ? unit : 0));
  const Estimate divisor = to_.in_range(to_.without_floor(x), -960, 960);
  Estimate y{to_.emit(Operation::reciprocal, {divisor.node}), reciprocal_error};
  y.may_be_unknown = divisor.may_be_unknown;
  y.low = -divisor.high - 1;
  y.high = 1 - divisor.low;
  return amplified(y, divisor, 1);
}

/// A relative error becomes an absolute one.
Estimate Propagation::logarithm(const Estimate& x) {
  const Estimate argument = to_.without_floor(x);
  Estimate y = value_of(Unary::log, argument), rest = argument;
  y.low = -54;
  if (argument.relative > 0) y.terms.push_back({argument.relative * margin});
  if (argument.row_relative) y.terms.push_back({margin, argument.row_relative});
  rest.row_relative.reset();
  if (!rest.terms.empty())
    y.terms.push_back({margin, {}, to_.emit(Operation::ratio, {to_.error(rest, false), rest.node})});
  if (!y.terms.empty()) y.certain_to.reset();
  return y;
}

Estimate Propagation::logarithm_past_one(const Estimate& x) {
  Estimate y = value_of(Unary::log1p, x), all = x;
  if (!x.has_error()) return y.sign = x.sign, y;
  all.terms.push_back({x.floor + 0x1p-1000});
  const NodeId ratio =
      to_.emit(Operation::ratio, {to_.error(all), to_.emit(Binary::add, x.node, to_.constant(1))});
  y.terms = {{margin, {}, to_.emit(Operation::at_most, {ratio, to_.constant(certain_error)})}};
  y.certain_to.reset();
  return y;
}

Estimate Propagation::map(Unary function, const Estimate& x) {
  // Near zero these are about x, and keep its floor.
  const auto through_zero = [&](double factor) {
    const Estimate argument = to_.certain(to_.in_range(x, -960, x.high));
    Estimate y = amplified(value_of(function, argument), argument, factor);
    y.floor = 2 * argument.floor;
    y.relative += argument.floor > 0 ? unit : 0;
    y.sign = x.sign;
    return with_small_floor(y);
  };
  const auto root = [&](double exponent) {
    const Estimate argument = to_.without_floor(x);
    Estimate y = amplified(value_of(function, argument), argument, std::abs(exponent));
    y.low = static_cast<int>(std::floor(std::min(argument.low * exponent, argument.high * exponent))) - 1;
    y.high = static_cast<int>(std::ceil(std::max(argument.low * exponent, argument.high * exponent))) + 1;
    y.sign = function == Unary::sqrt ? 1 : 0;
    return y;
  };
  Estimate y = x;
  switch (function) {
    case Unary::neg: return negated(x);
    case Unary::abs:
      y.node = to_.emit(Map{function}, {x.node});
      y.sign = 1;
      return y;
    case Unary::recip: return reciprocal(x);
    case Unary::sqrt: return root(0.5);
    case Unary::rsqrt: return root(-0.5);
    case Unary::cbrt: return root(1.0 / 3);
    case Unary::exp:
    case Unary::sigmoid:
    case Unary::erfc: return exponential(function, x);
    case Unary::expm1:
      // x·exp(x) / expm1(x) ≤ 1 + max(x, 0)
      y = through_zero(x.sign < 0 ? 1 : 702);
      y.high = x.sign < 0 ? 1 : 1010;
      return to_.certain(y);
    case Unary::log: return logarithm(x);
    case Unary::log1p:
      return x.sign > 0 && x.certain_to ? through_zero(1) : logarithm_past_one(to_.in_range(x, -960, x.high));
    case Unary::tanh:
    case Unary::erf:
    case Unary::atan:
    case Unary::asinh:
      if (x.is_relative()) return through_zero(1);
      y = to_.in_range(x, -960, x.high);
      return with_slope(value_of(function, y), y, function == Unary::erf ? 1.13 : 1);
    case Unary::sin:
    case Unary::cos:
      y = to_.in_range(x, -960, x.high);
      y = with_slope(value_of(function, y), y, 1);
      // No double is nearer to a multiple of π/2.
      y.low = std::min(y.low, -64);
      return y;
    case Unary::sign:
      y = number(1);
      y.node = to_.emit(Map{function}, {to_.certain(x).node});
      y.may_be_unknown = x.may_be_unknown || x.has_error();
      y.sign = x.sign;
      return y;
    case Unary::isnan:
      if (x.may_be_unknown || x.has_error()) return compare(Binary::greater, x, number(HUGE_VAL));
      break;
    case Unary::isinf:
      if (x.may_be_unknown || x.has_error())
        return compare(Binary::equal, map(Unary::abs, x), number(HUGE_VAL));
      break;
    case Unary::invert: return compare(Binary::equal, x, number(0));
    default: break;  // `takes_errors` keeps an inexact operand from the others
  }
  if (spec::record_of(function).is_step_function()) {
    y.node = to_.emit(Map{function}, {x.node});
    y.sign = spec::record_of(function).result == spec::Result::truth ? 1 : x.sign;
    y.low = 0;
    y.high = std::max(y.high, 0) + 1;
    return y;
  }
  y = value_of(function, to_.in_range(x, -960, x.high));
  y.node = to_.emit(Operation::not_huge, {y.node, to_.constant(0x1p300)});
  y.low = std::min(y.low, -64);
  y.high = 300;
  return y;
}

Estimate Propagation::exactly(Estimate x) {
  if (!x.has_error()) return x;
  const NodeId none = to_.constant(0), error = x.floor > 0 ? to_.constant(1) : to_.error(x);
  Estimate y{to_.emit(Operation::if_known, {to_.emit(Operation::at_most, {error, none}), x.node})};
  y.may_be_unknown = true;
  y.low = x.low;
  y.high = x.high;
  return y;
}

/// The base's relative error is multiplied by the exponent b, and the exponent's by b·ln a, which is the
/// logarithm of the result.
Estimate Propagation::power(const Estimate& base, const Estimate& exponent) {
  Estimate a = to_.without_floor(base), b = to_.without_floor(exponent);
  constexpr int steepest = 6;
  if (a.has_error()) b.node = to_.emit(Operation::not_huge, {b.node, to_.constant(1 << steepest)});
  // A power of a negative number is no continuous function of its exponent.
  if (b.has_error()) a.node = to_.emit(Operation::at_least, {a.node, to_.constant(0x1p-1074)});
  Estimate y{to_.emit(Operation::power, {to_.emit(Binary::pow, a.node, b.node), a.node, b.node}),
             unit * margin};
  y.may_be_unknown = true;
  y.low = -900;
  y.high = 900;
  y = amplified(amplified(y, a, 1.1 * (1 << steepest)), b, 1.1 * 624);
  return to_.certain(y);
}

}  // namespace halfulp::kernels::fused
