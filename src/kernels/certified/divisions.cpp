#include "kernels/certified/divisions.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "spec/structure.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;
using Id = std::uint32_t;
using std::int64_t;

constexpr int64_t largest_divisor = int64_t{1} << 31;

/// A step's value as numerator / (divisor · denominator). Only a constant divisor can be taken out of a long
/// sum.
struct Fraction {
  Id numerator;
  int64_t divisor = 1;
  std::optional<Id> denominator;

  bool is_whole() const { return divisor == 1 && !denominator; }
};

class Rewriter {
 public:
  explicit Rewriter(const Steps& given) : steps(given.begin(), given.end() - 1) {
    for (Id id = 0; id + 1 < given.size(); ++id) {
      const auto* primitive = std::get_if<Primitive>(&given[id].source);
      const bool is_real = primitive != nullptr && given[id].type.dtype == f64;
      const std::optional<Fraction> y = is_real ? fraction_of(*primitive, given[id]) : std::nullopt;
      fractions.push_back(y && y->divisor <= largest_divisor ? *y : Fraction{id});
    }
  }

  Id quotient(const Fraction& x) { return zip(Binary::div, x.numerator, below(x)); }

  Steps steps;
  std::vector<Fraction> fractions;

 private:
  Id add(Program::Step step) {
    steps.push_back(std::move(step));
    return steps.size() - 1;
  }
  Id zip(Binary function, Id a, Id b) { return add({Zip{function}, {a, b}, steps[a].type}); }
  Id number(int64_t value, Id like) {
    return add({Tensor::filled(steps[like].type, static_cast<double>(value)), {}, steps[like].type});
  }
  Id times(Id x, int64_t factor) { return factor == 1 ? x : zip(Binary::mul, x, number(factor, x)); }
  Id times(Id x, std::optional<Id> factor) { return factor ? zip(Binary::mul, x, *factor) : x; }
  Id below(const Fraction& x) {
    return x.denominator ? times(*x.denominator, x.divisor) : number(x.divisor, x.numerator);
  }
  std::optional<Id> product(std::optional<Id> a, std::optional<Id> b) { return a ? times(*a, b) : b; }

  /// Of a constant that may have been broadcast.
  std::optional<int64_t> whole_constant(Id id) const {
    while (is<Broadcast>(steps[id]) || is<Reshape>(steps[id])) id = steps[id].operands[0];
    const auto* constant = std::get_if<Tensor>(&steps[id].source);
    if (constant == nullptr || unrepeated(*constant).size() != 1) return std::nullopt;
    const double value = constant->at(0);
    if (!(value >= 1 && value <= largest_divisor) || value != std::trunc(value)) return std::nullopt;
    return static_cast<int64_t>(value);
  }

  std::optional<Fraction> fraction_of(const Primitive& primitive, const Program::Step& step) {
    const Fraction first = fractions[step.operands[0]];
    const auto* reduce = std::get_if<Reduce>(&primitive);
    const auto* scatter = std::get_if<Scatter>(&primitive);
    if (const auto* of = std::get_if<Zip>(&primitive)) return of_two(of->function, step);
    if (std::holds_alternative<AddAll>(primitive) && step.operands.size() == 2)
      return of_two(Binary::add, step);
    if (primitive == Primitive(Map{Unary::recip})) return Fraction{below(first), 1, first.numerator};
    if (reduce != nullptr && reduce->kind == Reduction::mean && element_count(step.type.shape) > 0) {
      const int64_t count =
          element_count(steps[step.operands[0]].type.shape) / element_count(step.type.shape);
      const Fraction terms = first.denominator ? Fraction{step.operands[0]} : first;
      if (count < 1 || count > largest_divisor) return std::nullopt;
      return Fraction{add({Reduce{Reduction::sum, reduce->axes, reduce->keep}, {terms.numerator}, step.type}),
                      terms.divisor * count};
    }
    if (spec::is_any_of<Select, Unfold, Reshape, Permute, Broadcast, Slice, Pad, Concat, Gather>(primitive))
      return of_move(step);
    const bool is_linear = primitive == Primitive(Map{Unary::neg}) ||
                           spec::is_any_of<AddAll, CumSum, Fold>(primitive) ||
                           (reduce != nullptr && reduce->kind == Reduction::sum) ||
                           (scatter != nullptr && scatter->kind == Reduction::sum);
    if (!is_linear) return std::nullopt;
    if (!is<Map>(step) || !first.denominator) return of_linear(step);
    return Fraction{add({primitive, {first.numerator}, step.type}), first.divisor, first.denominator};
  }

  std::optional<Fraction> of_two(Binary function, const Program::Step& step) {
    const Fraction a = fractions[step.operands[0]], b = fractions[step.operands[1]];
    if (function == Binary::div) {
      if (const std::optional<int64_t> by = whole_constant(step.operands[1]))
        return Fraction{a.numerator, a.divisor * *by, a.denominator};
      return Fraction{times(times(a.numerator, b.divisor), b.denominator), a.divisor,
                      times(b.numerator, a.denominator)};
    }
    if (a.is_whole() && b.is_whole()) return std::nullopt;
    if (function == Binary::mul)
      return Fraction{zip(function, a.numerator, b.numerator), a.divisor * b.divisor,
                      product(a.denominator, b.denominator)};
    if (function != Binary::add && function != Binary::sub) return std::nullopt;
    const int64_t divisor = std::lcm(a.divisor, b.divisor);

    const auto term = [&](const Fraction& x, const Fraction& other) {
      return times(times(x.numerator, divisor / x.divisor), other.denominator);
    };
    if (divisor > largest_divisor) return std::nullopt;
    const Id left = term(a, b), right = term(b, a);
    return Fraction{zip(function, left, right), divisor, product(a.denominator, b.denominator)};
  }

  std::optional<Fraction> of_move(const Program::Step& step) {
    if (std::ranges::none_of(step.operands, [&](Id id) { return fractions[id].denominator.has_value(); }))
      return of_linear(step);
    Program::Step above = step, under = step;
    for (std::size_t k = 0; k < step.operands.size(); ++k) {
      const Fraction x = fractions[step.operands[k]];
      if (steps[x.numerator].type.dtype != f64) continue;
      above.operands[k] = x.numerator;
      under.operands[k] = below(x);
    }
    return Fraction{add(std::move(above)), 1, add(std::move(under))};
  }

  std::optional<Fraction> of_linear(Program::Step step) {
    const auto term = [&](Id id) { return fractions[id].denominator ? Fraction{id} : fractions[id]; };
    int64_t divisor = 1;
    for (const Id operand : step.operands) {
      divisor = std::lcm(divisor, term(operand).divisor);
      if (divisor > largest_divisor) return std::nullopt;
    }
    if (divisor == 1) return std::nullopt;
    for (Id& operand : step.operands) {
      if (const Fraction x = term(operand); steps[operand].type.dtype == f64)
        operand = times(x.numerator, divisor / x.divisor);
    }
    return Fraction{add(std::move(step)), divisor};
  }
};

}  // namespace

std::optional<Steps> with_division_last(const Steps& steps) {
  Program::Step last = steps.back();
  if (!is<Cast>(last) || !is_floating(last.type.dtype)) return std::nullopt;
  Rewriter rewriter(steps);
  const Fraction y = rewriter.fractions[last.operands[0]];
  if (y.is_whole()) return std::nullopt;
  last.operands[0] = rewriter.quotient(y);
  rewriter.steps.push_back(std::move(last));
  return std::move(rewriter.steps);
}

}  // namespace halfulp::kernels::certified
