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

/// A step's value as that of another over a positive whole number.
struct Fraction {
  Id numerator;
  int64_t divisor = 1;
  /// The last tier takes a sum of thirds that cancels for +0, and any multiple of it too. To agree with that,
  /// such a sum is not multiplied or negated here.
  bool has_sum = false;
};

class Rewriter {
 public:
  explicit Rewriter(const Steps& given) : steps(given.begin(), given.end() - 1) {
    for (Id id = 0; id + 1 < given.size(); ++id) {
      const auto* primitive = std::get_if<Primitive>(&given[id].source);
      const bool is_real = primitive != nullptr && given[id].type.dtype == f64;
      fractions.push_back(
          (is_real ? fraction_of(*primitive, given[id]) : std::nullopt).value_or(Fraction{id}));
    }
  }

  Id scaled(Binary function, Id id, int64_t number) {
    const TensorType type = steps[id].type;
    return add(
        {Zip{function}, {id, add({Tensor::filled(type, static_cast<double>(number)), {}, type})}, type});
  }

  Steps steps;
  std::vector<Fraction> fractions;

 private:
  Id add(Program::Step step) {
    steps.push_back(std::move(step));
    return steps.size() - 1;
  }

  /// Of a constant that may have been broadcast.
  std::optional<int64_t> whole_constant(Id id) const {
    while (is<Broadcast>(steps[id]) || is<Reshape>(steps[id])) id = steps[id].operands[0];
    const auto* constant = std::get_if<Tensor>(&steps[id].source);
    if (constant == nullptr || unrepeated(*constant).size() != 1) return std::nullopt;
    const double value = constant->at(0);
    return value >= 1 && value <= largest_divisor && value == std::trunc(value)
               ? std::optional(static_cast<int64_t>(value))
               : std::nullopt;
  }

  std::optional<Fraction> fraction_of(const Primitive& primitive, Program::Step step) {
    const auto* zip = std::get_if<Zip>(&primitive);
    const auto* reduce = std::get_if<Reduce>(&primitive);
    const auto* scatter = std::get_if<Scatter>(&primitive);
    const auto is_zip = [&](Binary function) { return zip != nullptr && zip->function == function; };
    std::optional<Fraction> y;
    if (const std::optional<int64_t> by =
            is_zip(Binary::div) ? whole_constant(step.operands[1]) : std::nullopt) {
      y = fractions[step.operands[0]];
      y->divisor *= *by;
    } else if (is_zip(Binary::mul) || primitive == Primitive(Map{Unary::neg})) {
      y = of_product(std::move(step));
    } else if (reduce != nullptr && reduce->kind == Reduction::mean && element_count(step.type.shape) > 0) {
      const int64_t count =
          element_count(steps[step.operands[0]].type.shape) / element_count(step.type.shape);
      if (count < 1 || count > largest_divisor) return std::nullopt;
      step.source = Reduce{Reduction::sum, reduce->axes, reduce->keep};
      step.operands[0] = (y = fractions[step.operands[0]])->numerator;
      y = {add(std::move(step)), y->divisor * count, y->divisor > 1};
    } else if (is_zip(Binary::add) || is_zip(Binary::sub) ||
               spec::is_any_of<AddAll, CumSum, Fold>(primitive) ||
               (reduce != nullptr && reduce->kind == Reduction::sum) ||
               (scatter != nullptr && scatter->kind == Reduction::sum)) {
      y = of_linear(std::move(step), true);
    } else if (spec::is_any_of<Select, Unfold, Reshape, Permute, Broadcast, Slice, Pad, Concat, Gather>(
                   primitive)) {
      y = of_linear(std::move(step), false);
    }
    return y && y->divisor <= largest_divisor ? y : std::nullopt;
  }

  std::optional<Fraction> of_product(Program::Step step) {
    int64_t divisor = 1;
    for (Id& operand : step.operands) {
      const Fraction x = fractions[operand];
      if (x.has_sum) continue;
      operand = x.numerator;
      divisor *= x.divisor;
    }
    return divisor > 1 ? std::optional(Fraction{add(std::move(step)), divisor}) : std::nullopt;
  }

  std::optional<Fraction> of_linear(Program::Step step, bool has_sum) {
    int64_t divisor = 1;
    for (const Id operand : step.operands) {
      divisor = std::lcm(divisor, fractions[operand].divisor);
      has_sum = has_sum || fractions[operand].has_sum;
      if (divisor > largest_divisor) return std::nullopt;
    }
    if (divisor == 1) return std::nullopt;
    for (Id& operand : step.operands) {
      const Fraction x = fractions[operand];
      if (steps[operand].type.dtype != f64) continue;
      operand = x.divisor == divisor ? x.numerator : scaled(Binary::mul, x.numerator, divisor / x.divisor);
    }
    return Fraction{add(std::move(step)), divisor, has_sum};
  }
};

}  // namespace

Steps with_division_last(const Steps& steps) {
  const auto divides = [](const Program::Step& step) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    return is<Reduce>(step) || (primitive != nullptr && *primitive == Primitive(Zip{Binary::div}));
  };
  if (!is<Cast>(steps.back()) || std::ranges::none_of(steps, divides)) return steps;
  Rewriter rewriter(steps);
  Program::Step last = steps.back();
  const Fraction y = rewriter.fractions[last.operands[0]];
  if (y.divisor == 1) return steps;
  last.operands[0] = rewriter.scaled(Binary::div, y.numerator, y.divisor);
  rewriter.steps.push_back(std::move(last));
  return std::move(rewriter.steps);
}

}  // namespace halfulp::kernels::certified
