// The slow twin of block_lanes.cpp. A product has at most 22 bits and an exponent within 300 of zero, so it
// is a double, and so is each aligned sum.
#include "emulated/blocks.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include <boost/container/static_vector.hpp>

#include "spec/multiprecision.hpp"

namespace halfulp::emulated {
namespace {

/// A product's exponent is the sum of its factors', so its significand may reach 4.
struct Term {
  double value;
  int exponent;
};
using Terms = boost::container::static_vector<Term, 33>;

/// The exponent of a zero, which takes no part in the alignment.
constexpr int no_exponent = -1000;

enum class Toward : std::uint8_t { zero, below, nearest };

/// x as a multiple of 2^place.
double cut(double x, int place, Toward toward) {
  const double steps = std::ldexp(x, -place);
  const double whole = toward == Toward::zero    ? std::trunc(steps)
                       : toward == Toward::below ? std::floor(steps)
                                                 : std::nearbyint(steps);
  return std::ldexp(whole, place);
}

int exponent_of(double x, int least) {
  return x == 0 || !std::isfinite(x) ? least : std::max(std::ilogb(x), least);
}

double overflowed(double x, const NumberFormat& format) {
  return std::abs(x) >= std::ldexp(1, format.max_exponent + 1) ? x * HUGE_VAL : x;
}

/// Even a truncating unit overflows to infinity.
double rounded(double x, const BlockRule& rule, Toward toward) {
  const int place = exponent_of(x, rule.accumulator.min_exponent) - (rule.precision - 1);
  return overflowed(cut(x, place, toward), rule.accumulator);
}

/// To the nearest f32 as if there were no least exponent, and then to zero if it is below the normal numbers.
double flushed(double x) {
  const NumberFormat& format = format_of(f32);
  const double near = cut(x, exponent_of(x, no_exponent) - (format.precision - 1), Toward::nearest);
  return std::abs(near) < format.smallest_normal() ? std::copysign(0.0, x) : overflowed(near, format);
}

Term aligned_sum(const Terms& terms, const BlockRule& rule) {
  Term sum{0, rule.floor};
  for (const Term& term : terms) sum.exponent = std::max(sum.exponent, term.exponent);
  for (const Term& term : terms)
    sum.value += cut(term.value, sum.exponent - rule.row.fraction_bits, Toward::zero);
  return sum;
}

double add_aligned(Terms terms, double total, const BlockRule& rule) {
  terms.push_back({total, total == 0 ? no_exponent : exponent_of(total, rule.accumulator.min_exponent)});
  const double sum =
      rounded(aligned_sum(terms, rule).value, rule, rule.in_f16 ? Toward::nearest : Toward::zero);
  return sum == 0 ? 0 : sum;
}

double add_aligned_products(const Terms& terms, double total, const BlockRule& rule) {
  const int kept = rule.row.fraction_bits, least = rule.accumulator.min_exponent;
  Terms groups;
  int top = rule.floor;
  for (int group = 0; group < rule.row.groups; ++group) {
    Terms members;
    for (std::size_t i = group; i < terms.size(); i += rule.row.groups)
      members.push_back({overflowed(terms[i].value, rule.accumulator), terms[i].exponent});
    groups.push_back(aligned_sum(members, rule));
    top = std::max(top, groups.back().exponent);
  }
  double products = 0;
  for (const Term& group : groups) products += cut(group.value, top - kept, Toward::below);

  const int own = exponent_of(total, least);
  top = std::max(top, own);
  if (rule.row.groups > 1 && own < top - kept - 1 && std::isfinite(total)) total = 0;
  const double sum =
      cut(products, top - joined_fraction_bits, Toward::below) + cut(total, top - kept, Toward::below);
  return rounded(cut(sum, exponent_of(sum, least) - unrounded_fraction_bits, Toward::below), rule,
                 Toward::nearest);
}

double add_exact(const Terms& terms, double total) {
  const spec::MpfrScope scope;
  spec::Real sum(576, total + 0);  // products of bf16 span 2^-266 to 2^256
  for (const Term& term : terms) mpfr_add_d(sum, sum, term.value, MPFR_RNDN);
  return spec::rounded(sum, f32);
}

// A double has over twice the bits of f32, so a sum of two numbers of 24 bits may be rounded to it first.

double add_pairwise(std::span<const Term> terms) {
  if (terms.size() == 1) return flushed(terms[0].value);
  return flushed(add_pairwise(terms.first(terms.size() / 2)) + add_pairwise(terms.subspan(terms.size() / 2)));
}

double add_fused(const Terms& terms, double total) {
  for (auto term = terms.rbegin(); term != terms.rend(); ++term)
    total = flushed(flushed(total) + term->value);
  return total;
}

}  // namespace

double add_block(const BlockRule& rule, const Panel& rows, int row, const Panel& columns, int column,
                 std::int64_t term, double total) {
  Terms terms;
  for (std::int64_t t = term; t < term + rule.row.block; ++t) {
    const std::int64_t a = t * Panel::width + row, b = t * Panel::width + column;
    terms.push_back(
        {rows.values[a] * columns.values[b], exponent_of(rows.powers[a] * columns.powers[b], no_exponent)});
  }
  switch (rule.row.method) {
    case UnitRow::Method::aligned: return add_aligned(terms, total, rule);
    case UnitRow::Method::aligned_products: return add_aligned_products(terms, total, rule);
    case UnitRow::Method::exact: return add_exact(terms, total);
    case UnitRow::Method::pairwise:
      return flushed((flushed(total) + 0) + add_pairwise({terms.data(), terms.size()}));
    case UnitRow::Method::fused: break;
  }
  return add_fused(terms, total);
}

}  // namespace halfulp::emulated
