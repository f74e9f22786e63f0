#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/fused/propagation.hpp"
#include "kernels/fused/rows.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace primitive;

/// Within 2^±this, a value's rounding error is a normal double too.
constexpr int widest_exponent = 960;
/// The least tie of any narrow float is 2^-150, and 2^-52 of that is still more.
constexpr int highest_floor = -204;

void append(std::vector<ErrorTerm>& terms, const std::vector<ErrorTerm>& more) {
  terms.insert(terms.end(), more.begin(), more.end());
}

/// For a value that is one of the two.
Estimate either(NodeId node, const Estimate& a, const Estimate& b) {
  Estimate y{node, std::max(a.relative, b.relative)};
  y.floor = std::max(a.floor, b.floor);
  y.certain_to = a.certain_to && b.certain_to ? std::max(a.certain_to, b.certain_to) : std::nullopt;
  y.may_be_unknown = a.may_be_unknown || b.may_be_unknown;
  y.low = std::min(a.low, b.low);
  y.high = std::max(a.high, b.high);
  y.bits = std::max(a.bits, b.bits);
  y.sign = a.sign == b.sign ? a.sign : 0;
  return y;
}

bool fit(const Estimate& a, const Estimate& b) {
  return a.high + b.high <= widest_exponent && a.low + b.low >= -widest_exponent;
}

}  // namespace

Estimate Propagation::number(double value, double relative) {
  Estimate y{to_.constant(value), relative};
  y.certain_to = relative;
  const bool is_ordinary = std::isfinite(value) && value != 0;
  y.low = is_ordinary ? std::ilogb(value) : 0;
  y.high = y.low + 1;
  y.bits = 53 - std::countr_zero(std::bit_cast<std::uint64_t>(value) | std::uint64_t{1} << 52);
  y.sign = value >= 0 ? 1 : -1;
  return y;
}

Estimate Propagation::negated(Estimate x) {
  const std::optional<double> value = to_.constant_of(x.node);
  x.node = value ? to_.constant(-*value) : to_.emit(Map{Unary::neg}, {x.node});
  x.sign = -x.sign;
  return x;
}

NodeId Propagation::sum_of(std::optional<NodeId> a, NodeId b) { return a ? to_.emit(Binary::add, *a, b) : b; }

/// Any two such values have a product that fits.
Estimate Propagation::tamed(const Estimate& x) { return to_.in_range(x, x.floor > 0 ? -450 : -300, 300); }

Estimate Propagation::with_small_floor(const Estimate& x) {
  return x.floor > std::ldexp(1, highest_floor) ? to_.without_floor(x) : x;
}

Estimate Propagation::add(Estimate a, Estimate b, bool subtracting, bool measured) {
  for (const auto& [wide, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const bool is_cheap =
        to_.is_per_row(wide->node) && !to_.constant_of(wide->node) && !to_.is_per_row(other->node);
    if (is_cheap && wide->high > widest_exponent)
      *wide = to_.in_range(*wide, wide->low, std::max(other->high, 130));
  }
  if (a.high > widest_exponent && b.high > widest_exponent) a = tamed(a);
  if (a.floor + b.floor > 0) a = to_.certain(a), b = to_.certain(b);
  Estimate y = either(to_.emit(subtracting ? Binary::sub : Binary::add, a.node, b.node), a, b);
  const bool per_row = to_.is_per_row(y.node);
  y.sign = a.sign == (subtracting ? -b.sign : b.sign) ? a.sign : 0;
  y.low -= y.sign == 0 ? 53 : 0;
  y.high = std::min(y.high + 1, 1024);
  y.bits = 53;
  y.floor = a.floor + b.floor;
  if (y.sign != 0 && y.certain_to && !(measured && y.relative == 0)) {
    // Nothing cancels, so relative errors stay so.
    y.relative = y.relative * margin + unit;
    *y.certain_to += unit;
    for (const Estimate* x : {&a, &b}) {
      if (to_.constant_of(x->node).value_or(0) != 0) y.low = std::max(y.low, x->low);
    }
    for (Estimate x : {a, b}) {
      if (x.row_relative) y.row_relative = sum_of(y.row_relative, *x.row_relative);
      x.relative = 0, x.row_relative.reset();
      append(y.terms, to_.absolute_terms(x, per_row));
    }
    return with_small_floor(to_.in_range(y, y.low, y.high));
  }
  y.relative = measured ? 0 : unit;
  y.terms = to_.absolute_terms(a, per_row);
  append(y.terms, to_.absolute_terms(b, per_row));
  if (measured)
    y.terms.push_back(
        {margin, {}, to_.emit(Operation::lost, {a.node, subtracting ? negated(b).node : b.node})});
  y.certain_to = a.has_error() || b.has_error() ? std::nullopt : std::optional(unit);
  if (y.floor > 0) y.addends = {a.node, b.node};
  return with_small_floor(y);
}

/// To check a value for each row costs next to nothing, and spares the elements their checks.
void Propagation::make_room(Estimate& a, Estimate& b) {
  const bool has_constant = to_.constant_of(a.node) || to_.constant_of(b.node);
  for (Estimate* x : {&a, &b}) {
    if (!has_constant && to_.is_per_row(x->node)) *x = to_.in_range(*x, x->floor > 0 ? -450 : -150, 130);
  }
  Estimate &wider = a.high - a.low > b.high - b.low ? a : b, &other = &wider == &a ? b : a;
  if (!fit(a, b)) wider = tamed(wider);
  if (!fit(a, b)) other = tamed(other);
  for (const auto& [faint, factor] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (faint->floor == 0) continue;
    const int room = highest_floor - 4 - std::ilogb(faint->floor);
    if (factor->high <= room) continue;
    if (room >= 32) *factor = to_.in_range(*factor, factor->low, std::min(room, 64));
    if (room < 32) *faint = to_.without_floor(*faint);
  }
}

/// Adds the errors of x, but for its constant relative one, to those of y = x·factor.
void Propagation::add_scaled_errors(Estimate& y, const Estimate& x, NodeId factor) {
  const NodeId wider = to_.constant(margin);
  if (x.row_relative) y.row_relative = sum_of(y.row_relative, to_.emit(Binary::mul, *x.row_relative, wider));
  if (x.terms.empty()) return;
  Estimate rest = x;
  rest.row_relative.reset();
  const bool of_elements = !to_.is_per_row(y.node);
  if (of_elements && to_.is_per_row(x.node)) {
    for (ErrorTerm& term : rest.terms) term.factor *= margin;
    y.row_relative = sum_of(y.row_relative, to_.emit(Operation::ratio, {to_.error(rest, false), x.node}));
    return;
  }
  const std::optional<double> constant = to_.constant_of(factor);
  const bool by_row = of_elements && to_.is_per_row(factor);
  if (!constant && !by_row &&
      std::ranges::count_if(x.terms, [](const ErrorTerm& term) { return term.size.has_value(); }) > 1)
    rest.terms = {{1, {}, to_.error(rest, false)}};
  for (ErrorTerm term : rest.terms) {
    term.factor *= margin;
    if (constant) {
      term.factor *= std::abs(*constant);
    } else if (by_row) {
      term.row = term.row ? to_.emit(Operation::term, {factor, *term.row}) : factor;
    } else {
      term.size = term.size ? to_.emit(Binary::mul, *term.size, factor) : factor;
    }
    y.terms.push_back(term);
  }
}

Estimate Propagation::multiply(Estimate a, Estimate b) {
  const bool squares = a.node == b.node;
  if (to_.constant_of(a.node) || (to_.is_per_row(a.node) && !to_.is_per_row(b.node))) std::swap(a, b);
  // A factor that is neither zero nor infinite scales the error too, so the other's sign can stay open.
  const std::optional<double> constant = to_.constant_of(b.node);
  const bool by_row = !constant && to_.is_per_row(b.node) && !to_.is_per_row(a.node);
  bool stays_open =
      !a.certain_to && a.floor + b.floor == 0 && (by_row || (constant && std::isnormal(*constant)));
  b = to_.certain(b);
  if (stays_open) {
    Estimate factor = b;
    if (by_row) {
      factor.low = std::max(b.low, -150), factor.high = std::min(b.high, 130), factor.may_be_unknown = true;
      factor.node = to_.emit(Operation::ordinary, {b.node, to_.constant(std::ldexp(1, factor.low)),
                                                   to_.constant(std::ldexp(1, factor.high))});
    }
    stays_open = fit(a, factor);
    if (stays_open) b = factor;
  }
  if (!stays_open) {
    a = to_.certain(a);
    make_room(a, b);
  }

  Estimate y{to_.emit(Binary::mul, a.node, b.node)};
  y.bits = a.bits == 1 || b.bits == 1 ? a.bits * b.bits : a.bits + b.bits;
  // A term may underflow in being scaled, and is then far below the rounding error.
  const bool may_lose_terms = !(a.terms.empty() && b.terms.empty()) && !(constant && b.low > -32);
  y.relative = (a.relative + b.relative) * margin + (y.bits > 53 || may_lose_terms ? unit : 0);
  y.bits = std::min(y.bits, 53);
  add_scaled_errors(y, a, b.node);
  add_scaled_errors(y, b, a.node);
  y.floor = std::ldexp(a.floor, b.high + 1) + std::ldexp(b.floor, a.high + 1);
  y.certain_to = stays_open ? std::nullopt : std::optional((*a.certain_to + *b.certain_to) * margin + unit);
  y.may_be_unknown = a.may_be_unknown || b.may_be_unknown;
  y.low = a.low + b.low;
  y.high = a.high + b.high;
  y.sign = squares ? 1 : a.sign * b.sign;
  return y;
}

/// With E for the error of a, that of the product is E·|b| and what b's error makes of |a| + E.
Estimate Propagation::multiply_openly(const Estimate& a, Estimate b) {
  NodeId error = to_.error(a);
  if (a.floor > 0) {
    const auto [first, second] = a.addends.value_or(std::pair(to_.constant(1), to_.constant(1)));
    error = to_.emit(Operation::plus_floor, {error, first, second, to_.constant(a.floor)});
  }
  Estimate centre{a.node};
  centre.low = a.low, centre.high = a.high, centre.may_be_unknown = true;
  b = to_.certain(b);
  make_room(centre, b);
  b.node = to_.emit(Operation::not_huge, {b.node, to_.constant(std::ldexp(1, std::min(b.high, 1023)))});
  Estimate y = multiply(centre, b);
  // A faint b is at least a quarter of its true value.
  NodeId more = to_.sum_of_terms({to_.sum_of_terms({to_.constant(b.floor > 0 ? 5 : margin), error}), b.node});
  // Where b is zero this is the only error. It is tied to the range, so later products cannot lose it.
  const NodeId doubt = to_.constant(std::ldexp(1, std::clamp(y.low - 40, -1070, -200)));
  more = to_.emit(Operation::plus_doubt, {more, error, a.node, doubt});
  if (y.floor > 0)
    more = to_.emit(Operation::plus_floor, {more, y.node, y.node, to_.constant(std::exchange(y.floor, 0))});
  y.terms.push_back({margin, {}, more});
  y.certain_to.reset();
  return y;
}

Estimate Propagation::extreme(Binary function, Estimate a, Estimate b) {
  const bool is_larger = function == Binary::maximum;
  if (to_.constant_of(a.node)) std::swap(a, b);
  // A limit that only an infinity passes would widen the range for nothing.
  if (const std::optional<double> limit = to_.constant_of(b.node);
      limit && (is_larger ? -*limit : *limit) > std::ldexp(2, std::min(a.high, 64)) && !b.has_error()) {
    const double reach = std::min(std::abs(*limit) / 2, std::ldexp(1, std::min(a.high, 1022)));
    a.node = to_.emit(is_larger ? Operation::at_least : Operation::at_most,
                      {a.node, to_.constant(is_larger ? -reach : reach)});
    a.may_be_unknown = true;
    if (!a.certain_to || *a.certain_to < 0.5) return a;
  }
  if (a.floor + b.floor > 0) a = to_.certain(a), b = to_.certain(b);
  Estimate y = either(to_.emit(function, a.node, b.node), a, b);
  if (a.sign == (is_larger ? 1 : -1) || b.sign == (is_larger ? 1 : -1)) y.sign = is_larger ? 1 : -1;
  if (a.is_relative() && b.is_relative() && !a.row_relative && !b.row_relative) return y;
  // The result of the far ends lies further from y than the result of the near ends can.
  const auto far = [&](Estimate x) {
    if (!x.has_error()) return x.node;
    x.relative += 2 * unit;  // for the rounding of the end
    return to_.emit(is_larger ? Binary::add : Binary::sub, x.node,
                    to_.sum_of_terms({to_.constant(margin), to_.error(x)}));
  };
  y.terms = {{margin, {}, to_.emit(Binary::sub, to_.emit(function, far(a), far(b)), y.node)}};
  y.relative = 0;
  y.certain_to.reset();
  y.addends = {y.node, y.node};
  return y;
}

Estimate Propagation::compare(Binary function, const Estimate& a, const Estimate& b) {
  Estimate y = number(1);
  y.may_be_unknown = a.may_be_unknown || b.may_be_unknown || a.has_error() || b.has_error();
  if (!y.may_be_unknown) {
    y.node = to_.emit(function, a.node, b.node);
    return y;
  }
  // Its sign is that of the real difference.
  NodeId apart = to_.certain(a).node;
  if (to_.constant_of(b.node) != 0) {
    Estimate gap{a.node};
    const bool per_row = to_.is_per_row(a.node) && to_.is_per_row(b.node);
    const std::optional<double> limit = to_.constant_of(b.node);
    // Near a finite limit, a relative error is one of the limit.
    const bool is_near =
        limit && std::isfinite(*limit) && a.is_relative() && !a.row_relative && *a.certain_to < 0.25;
    gap.terms = is_near ? std::vector<ErrorTerm>{{2 * a.relative * std::abs(*limit)}}
                        : to_.absolute_terms(a, per_row);
    append(gap.terms, to_.absolute_terms(b, per_row));
    if (a.floor + b.floor > 0) gap.terms.push_back({2 * (a.floor + b.floor)});
    apart = to_.emit(Operation::difference, {a.node, b.node, to_.error(gap)});
  }
  y.node = to_.emit(Operation::if_known, {apart, to_.emit(function, apart, to_.constant(0))});
  return y;
}

Estimate Propagation::logic(Binary function, const Estimate& a, const Estimate& b) {
  if (function == Binary::bit_xor) return compare(Binary::not_equal, a, b);
  const bool may_be_unknown = a.may_be_unknown || b.may_be_unknown;
  const Binary keeping_nan = function == Binary::bit_and ? Binary::mul : Binary::maximum;
  return either(to_.emit(may_be_unknown ? keeping_nan : function, a.node, b.node), a, b);
}

Estimate Propagation::select(const Estimate& condition, Estimate a, Estimate b) {
  if (a.floor + b.floor > 0) a = to_.certain(a), b = to_.certain(b);
  Estimate y = either(to_.emit(Select{}, {condition.node, a.node, b.node}), a, b);
  if (condition.may_be_unknown) y.node = to_.emit(Operation::if_known, {condition.node, y.node});
  y.may_be_unknown = y.may_be_unknown || condition.may_be_unknown;
  for (Estimate* x : {&a, &b}) {
    if (!x->terms.empty() || !x->row_relative) continue;
    y.row_relative = sum_of(y.row_relative, *std::exchange(x->row_relative, std::nullopt));
  }
  if (!a.terms.empty() || !b.terms.empty())
    y.terms = {{margin, {}, to_.emit(Select{}, {condition.node, to_.error(a, false), to_.error(b, false)})}};
  return y;
}

/// A product is summed as it is formed, and need not be stored.
NodeId Propagation::row_sum(NodeId x) {
  const Node node = to_.nodes()[x];
  const auto* zip = std::get_if<Zip>(&node.action);
  return zip != nullptr && zip->function == Binary::mul && !node.per_row && !to_.constant_of(node.operands[1])
             ? to_.emit(PlainSum{PlainSum::Of::products}, node.operands)
             : to_.emit(PlainSum{PlainSum::Of::terms}, {x});
}

void Propagation::add_summed_terms(Estimate& y, const Estimate& x) {
  for (const ErrorTerm& term : x.terms) {
    const NodeId total = term.size ? to_.emit(PlainSum{PlainSum::Of::magnitudes}, {*term.size})
                                   : to_.constant(static_cast<double>(to_.columns()));
    y.terms.push_back({term.factor * margin, term.row, total});
  }
}

/// The roundings of a sum count as so much more relative error in each term.
Estimate Propagation::sum(Estimate x, double last_term) {
  const int growth = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(to_.columns())));
  if (x.floor > 0) x = to_.certain(x);
  const Estimate last = number(last_term);
  Estimate y = either(row_sum(x.node), x, last_term == 0 ? x : last);
  if (last_term != 0 || !std::signbit(last_term)) y.node = to_.emit(Binary::add, y.node, last.node);
  const double rounding = plain_sum_depth(to_.columns()) * unit, relative = (x.relative + rounding) * margin;
  const bool cancels = y.sign == 0 || !x.certain_to;
  const NodeId size = cancels ? to_.emit(PlainSum{PlainSum::Of::magnitudes}, {x.node}) : y.node;
  y.relative = cancels ? 0 : relative;
  if (cancels) y.terms.push_back({relative, {}, size});
  if (cancels && last_term != 0) y.terms.push_back({rounding * std::abs(last_term) * margin});
  if (x.row_relative) y.terms.push_back({margin, x.row_relative, size});
  add_summed_terms(y, x);
  y.floor = std::ldexp(x.floor, growth);
  y.certain_to = cancels ? std::nullopt : std::optional(*x.certain_to * margin + rounding);
  if (cancels && y.floor > 0) y.addends = {size, size};
  y.low -= cancels ? 53 : 0;
  y.high += growth;
  y.bits = 53;
  if (y.high > 1020) {
    y.high = 1020;
    y.node = to_.emit(Operation::not_huge, {y.node, to_.constant(0x1p1020)});
    y.may_be_unknown = true;
  }
  return with_small_floor(y);
}

Estimate Propagation::mean(const Estimate& x) {
  const auto count = static_cast<double>(to_.columns());
  Estimate y = sum(x, -0.0);
  if (x.has_error() || y.certain_to || x.high > widest_exponent || x.low < -800)
    return multiply(y, reciprocal(number(count)));
  // The deviations of equal values from their mean must be exactly zero.
  y.node = to_.emit(PlainSum{PlainSum::Of::mean}, {x.node});
  y.terms = {{plain_sum_depth(to_.columns()) * unit * margin / count,
              {},
              to_.emit(PlainSum{PlainSum::Of::unevenness}, {x.node})}};
  y.low -= y.high - x.high;
  y.high = x.high + 1;
  return y;
}

Estimate Propagation::sum_past_one(const Estimate& x, NodeId z) {
  Estimate y = sum(x, -0.0);
  y.node = to_.emit(PlainSum{PlainSum::Of::past_one}, {x.node, z});
  y.may_be_unknown = true;
  return y;
}

Estimate Propagation::row_extreme(Reduction kind, Estimate x) {
  if (x.floor > 0) x = to_.certain(x);
  Estimate y = either(to_.emit(ReduceRows{kind}, {x.node}), x, x);
  if (std::ranges::none_of(x.terms, [](const ErrorTerm& term) { return term.size.has_value(); })) {
    // Both ends of such an error rise with the value.
    y.terms = x.terms;
    if (x.row_relative) y.terms.push_back({1, x.row_relative, y.node});
    return y;
  }
  // As in `extreme`.
  const NodeId reach = to_.emit(
      Operation::radius, {to_.sum_of_terms({to_.constant(margin), to_.error(x)}), x.node, to_.constant(0)});
  const NodeId far = to_.emit(kind == Reduction::max ? Binary::add : Binary::sub, x.node, reach);
  y.terms = {{margin, {}, to_.emit(Binary::sub, to_.emit(ReduceRows{kind}, {far}), y.node)}};
  y.relative = 2 * unit;
  y.certain_to.reset();
  y.addends = {y.node, y.node};
  return y;
}

}  // namespace halfulp::kernels::fused
