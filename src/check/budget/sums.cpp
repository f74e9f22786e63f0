// Sums, matrix products and convolutions.
#include <algorithm>
#include <cmath>

#include "check/budget/large_products.hpp"
#include "check/budget/matrix_unit.hpp"
#include "check/storage.hpp"
#include "tensor/tiles/box.hpp"

namespace halfulp::checking {
namespace {

/// What the error of each sum depends on.
struct Terms {
  Tensor count;
  Tensor squares;                    ///< Q
  std::optional<Tensor> magnitudes;  ///< the sum of |p|, if bounds are wanted
  std::optional<Tensor> ordered;     ///< see `ordered_sigma`
  /// The result is the sum over this.
  double divisor = 1;
  /// Roundings besides the additions: of the products, of a division, of a scale folded into an operand.
  double more_roundings = 0;
  NumberFormat accumulator;
  /// More error from elsewhere. It is added to the expected error, and `extra_reach` times to the worst case.
  std::optional<Tensor> extra;
  double extra_reach = 32;
};

/// With k terms p, S their sum and Q the sum of their squares, the worst case in any order is
/// expm1(k u) times the sum of |p|. In a random order the j-th prefix has a mean square of
/// (j/k)^2 S^2 + (j/k)(1 - j/k) Q, and these add up to k (S^2/3 + Q/6).
Estimate with_sum_error(const Step& step, const Estimate& inherited, const Terms& terms) {
  const Arrays& arrays = step.arrays();
  const BlockReader values(inherited.value), counts(arrays.wide(terms.count)), squares(terms.squares);
  const BlockReader magnitudes(terms.magnitudes), ordered(terms.ordered), extra(terms.extra);
  const bool truncates = step.assumptions().truncates();
  const double unit = terms.accumulator.unit() * (truncates ? 2 : 1), share = 1 / terms.divisor;
  const NumberFormat stored = step.stored();
  const double last_unit =
      stored.precision < terms.accumulator.precision ? stored.unit() * (truncates ? 2 : 1) : 0;
  const double tiny = underflow(terms.accumulator), last_tiny = underflow(stored);

  return with_local(step, inherited, [&](Tile& tile) {
    std::array<Block, 7> spare;
    const auto read = [&](const BlockReader& reader, int k) {
      return reader.read(tile.first, tile.count, spare[k]);
    };
    const double *y = read(values, 0), *k = read(counts, 1), *q = read(squares, 2);
    const double *magnitude = read(magnitudes, 3), *in_order = read(ordered, 4), *more = read(extra, 5);
    const double divisor = terms.divisor, more_roundings = terms.more_roundings, reach = terms.extra_reach;
    const double* inherited_worst = tile.worst;
    double *local_sigma = tile.local_sigma.data(), *local_worst = tile.local_worst.data();
    const auto rounds = [=](std::int64_t i) {
      return (k[i] + more_roundings > 1) & ((q[i] != 0) | (y[i] != 0) | (magnitude[i] != 0));
    };
    on_vectors([&] {
      for_lanes(tile.count, [=](std::int64_t i) {
        const double sum = y[i] * divisor;
        local_sigma[i] =
            typical_rounding * unit * std::sqrt(q[i] + sum * sum + k[i] * (sum * sum / 3 + q[i] / 6));
      });
      // Errors of one sign do not average out.
      for (std::int64_t i = 0; truncates && i < tile.count; ++i)
        local_sigma[i] += unit * k[i] * (std::abs(y[i] * divisor) + std::sqrt(q[i])) / 8;
      for_lanes(tile.count, [=](std::int64_t i) {
        const double sigma = std::max(+local_sigma[i], +in_order[i]) * share +
                             typical_rounding * last_unit * std::abs(y[i]) + more[i] + last_tiny;
        local_sigma[i] = rounds(i) ? sigma : 0;
      });
      if (!step.bounds) return;
      const auto growth = [=](std::int64_t i) { return (k[i] - 1 + more_roundings) * unit; };
      double* relative = spare[6].data();
      for_lanes(tile.count, [=](std::int64_t i) { relative[i] = growth(i) * (1 + growth(i)); });
      const bool any_long = count_of(tile.count, [=](std::int64_t i) { return growth(i) >= 0x1p-8; }) > 0;
      for (std::int64_t i = 0; any_long && i < tile.count; ++i) {
        if (growth(i) >= 0x1p-8) relative[i] = std::expm1(growth(i));
      }
      for_lanes(tile.count, [=](std::int64_t i) {
        const double worst = relative[i] * (magnitude[i] * share + inherited_worst[i]) + k[i] * tiny;
        const double all =
            worst + last_unit * (std::abs(y[i]) + worst + inherited_worst[i]) + last_tiny + reach * more[i];
        local_worst[i] = rounds(i) ? all : 0;
      });
    });
  });
}

/// Eager code may write a few terms out, as a short filter's taps, and then rounds each addition.
const NumberFormat& accumulator_of(const Step& step, double count) {
  constexpr double most_written_out = 10;
  return count <= most_written_out && step.stored().precision < step.working().precision ? step.stored()
                                                                                         : step.working();
}

Tensor constant(const Shape& shape, double value) { return Tensor::filled({f64, shape}, value); }

/// The variance as E[x^2] - E[x]^2 errs as two sums of the size of the squared mean.
void allow_one_pass(const Step& step, double count, Terms& terms) {
  const Tensor offset = step.apply({step.arrays().squares(*step.operands[0].centre)});
  const double sigma = typical_rounding * std::sqrt(5 * count / 3 + 5);
  terms.extra = step.arrays().each(offset, [&](double x) { return terms.accumulator.unit() * sigma * x; });
  terms.extra_reach = 3 * (count + 2) / sigma;
}

bool could_be_winograd(const primitive::Conv& conv) {
  const auto is_one = [](std::int64_t n) { return n == 1; };
  const primitive::Window& window = conv.window;
  return std::all_of(window.stride.begin(), window.stride.end(), is_one) &&
         std::all_of(window.dilation.begin(), window.dilation.end(), is_one) &&
         !std::all_of(window.size.begin(), window.size.end(), is_one);
}

std::int64_t term_count(const Step& step) {
  const Shape &first = step.operands[0].value.shape(), &second = step.operands[1].value.shape();
  const auto* conv = std::get_if<primitive::Conv>(&step.primitive);
  if (conv == nullptr) return first.back();
  if (conv->side != primitive::Conv::Side::filter) {
    return first[1] / conv->groups * element_count(conv->window.size);
  }
  return second[0] * element_count(Shape(second.begin() + 2, second.end()));
}

/// The errors of both factors, carried through the product. `magnitudes` and `squares` are of the values.
void inherit_through_product(const Step& step, std::span<const Estimate> x,
                             std::span<const Tensor> magnitudes, std::span<const Tensor> squares,
                             Estimate& result) {
  using Maybe = std::optional<Tensor>;
  const Arrays& arrays = step.arrays();
  const Estimate none{x[0].value};
  const Estimate& addend = x.size() > 2 ? x[2] : none;
  // (a + da)(b + db) - ab = da b + (a + da) db
  const auto change = [&](const Tensor& a, const Tensor& b, const Maybe& da, const Maybe& db, Maybe total) {
    const auto add = [&](const Tensor& left, const Tensor& right) {
      total = total ? step.apply({left, right, *total}) : step.apply({left, right});
    };
    if (da) add(*da, b);
    if (db) add(da ? arrays.added(a, *da) : a, *db);
    return total;
  };
  if (step.bounds && step.state->screens) {
    // An error's worst case is no less than its root mean square, so what is inside this is inside that.
    if (x[0].sigma) result.worst = result.sigma = sigma_in_f32(step, *x[0].sigma, x[1].value);
  } else if (step.bounds) {
    const auto variance = [&](const Estimate& e) {
      return e.sigma ? Maybe(arrays.squares(*e.sigma)) : Maybe();
    };
    result.worst = change(magnitudes[0], magnitudes[1], x[0].worst, x[1].worst, addend.worst);
    const Maybe total = change(squares[0], squares[1], variance(x[0]), variance(x[1]), variance(addend));
    if (total) result.sigma = arrays.roots(*total);
  }
  if (step.members && is_large_and_noisy(step) && arrays.suits_f32(result.value))
    result.deviations = members_in_f32(step, x);
  for (const int channel : step.channels()) {
    if (result.deviations.contains(channel)) continue;
    const Maybe moved = change(x[0].value, x[1].value, x[0].deviation(channel), x[1].deviation(channel),
                               addend.deviation(channel));
    if (moved) result.deviations.emplace(channel, *moved);
  }
}

}  // namespace

Estimate linear_sum(const Step& step) {
  const Arrays& arrays = step.arrays();
  const auto* reduce = std::get_if<primitive::Reduce>(&step.primitive);
  const bool is_mean = reduce != nullptr && reduce->kind == primitive::Reduction::mean;
  Estimate result{step.reference(step.values())};
  if (!step.carries() || result.value.size() == 0) return result;

  const Shape& shape = step.type.shape;
  const double count =
      static_cast<double>(step.operands[0].value.size()) / static_cast<double>(result.value.size());
  if (reduce != nullptr && count == 0) return result;
  // For a mean, the primitive divides each total by the count. This undoes that.
  const auto total = [&](const std::function<std::optional<Tensor>(const Estimate&)>& pick) {
    const Tensor summed = step.apply_to(pick);
    return is_mean ? arrays.each(summed, [count](double x) { return x * count; }) : summed;
  };
  const auto present = [&](const Estimate& x) {
    return x.is_certain() ? arrays.each(x.value, [](double p) { return p != 0 ? 1.0 : 0.0; })
                          : constant(x.value.shape(), 1);
  };
  // Fan-in and scatter-add go through memory, so each addition is rounded to the dtype.
  const bool in_registers = reduce != nullptr || std::holds_alternative<primitive::CumSum>(step.primitive);
  Terms terms{.count = reduce != nullptr ? constant(shape, count) : total(present),
              .squares = total([&](const Estimate& x) { return arrays.squares(x.value); }),
              .divisor = is_mean ? count : 1,
              .more_roundings = is_mean ? 3.0 : 0.0,
              .accumulator = !in_registers       ? step.stored()
                             : reduce != nullptr ? accumulator_of(step, count)
                                                 : step.working()};
  const bool careful = step.state->effort != Effort::quick;
  if (step.bounds) {
    terms.magnitudes = total([&](const Estimate& x) { return arrays.magnitudes(x.value); });
  }
  if (careful && in_registers) {
    const Tensor wide = arrays.wide(step.operands[0].value);
    terms.ordered = ordered_sigma(step, {&wide, 1});
  } else if (!in_registers) {
    // The order is not known, so this allows for the drift of equal terms. Those of random signs have none.
    const Tensor of_one_sign = arrays.each(result.value, terms.squares, [](double sum, double squares) {
      return std::max(std::abs(sum) - 3 * std::sqrt(squares), 0.0);
    });
    terms.ordered = arrays.each(terms.count, of_one_sign, [&](double k, double size) {
      return terms.accumulator.unit() * k * size / 12;
    });
  }
  if (reduce != nullptr && step.assumptions().one_pass_variance &&
      step.operands[0].role == Estimate::Role::squared) {
    allow_one_pass(step, count, terms);
  }

  if (!step.is_certain() && step.bounds) {
    result.worst = step.apply_to([](const Estimate& x) { return x.worst; });
    const Tensor variance = step.apply_to(
        [&](const Estimate& x) { return x.sigma ? std::optional(arrays.squares(*x.sigma)) : std::nullopt; });
    result.sigma = arrays.each(variance, [&](double v) { return std::sqrt(v / terms.divisor); });
  }
  for (const int channel : step.is_certain() ? std::vector<int>() : step.channels()) {
    result.deviations.emplace(channel, step.carried(channel));
  }
  return with_sum_error(step, result, terms);
}

Estimate contraction(const Step& step) {
  const Arrays& arrays = step.arrays();
  std::vector<Estimate> x(step.operands.begin(), step.operands.end());
  // The sums of f32 add 2^-53 k Q to the variance, and a first factor that was rounded to 16 bits about 2^-26
  // Q or more. To leave out the first only makes the budget smaller, and a failure is judged again.
  const bool omits_sums = step.state->screens || (!step.bounds && is_large_and_noisy(step));
  std::vector<Tensor> values, magnitudes, squares;
  for (Estimate& operand : x)
    values.push_back(operand.value =
                         omits_sums || !step.carries() ? operand.value : arrays.wide(operand.value));
  Estimate result{step.reference(values)};
  if (!step.carries() || result.value.size() == 0) return result;

  for (std::size_t k = 0; !omits_sums && k < values.size(); ++k) {
    squares.push_back(arrays.squares(values[k]));
    if (step.bounds) magnitudes.push_back(arrays.magnitudes(values[k]));
  }
  const auto count = static_cast<double>(term_count(step) + (x.size() > 2 ? 1 : 0));
  Terms terms{.count = constant(step.type.shape, count),
              .squares = omits_sums ? zeros(step.type.shape) : step.apply(squares),
              .more_roundings = 4,
              .accumulator = accumulator_of(step, count)};
  if (!magnitudes.empty()) terms.magnitudes = step.apply(magnitudes);
  if (step.state->effort != Effort::quick && count >= step.state->fewest_ordered_terms) {
    terms.ordered = ordered_sigma(step, values);
  }
  const auto add_extra = [&](const Tensor& more, double scale) {
    terms.extra = arrays.added(terms.extra ? *terms.extra : zeros(step.type.shape), more, scale);
  };

  const std::span<const Estimate> factors = step.operands.first(2);
  const emulated::UnitRow* row = row_for_product(step, factors);
  const std::optional<NumberFormat> narrowed = narrowing_of(step, row, factors);
  if (narrowed && narrowed->precision < step.stored().precision) {
    for (const std::size_t k : {0, 1}) {
      StepContext context = step;
      context.salt = mixed(step.salt, k + 1);
      x[k] = loosened(context, x[k], *narrowed);
      // Tensor cores may truncate instead, which doubles the worst case and shrinks every product.
      if (x[k].worst) x[k].worst = arrays.added(*x[k].worst, arrays.magnitudes(x[k].value), narrowed->unit());
    }
    add_extra(arrays.magnitudes(result.value), narrowed->unit() / 2);
  }
  if (step.may_be_regrouped && step.stored().precision < 24 && step.bounds) {
    // A scale that follows may be put on the factors instead, which are then rounded.
    StepContext context = step;
    context.members = false;
    for (const std::size_t k : {0, 1}) {
      const Estimate scaled = loosened(context, x[k], step.stored());
      x[k].worst = scaled.worst;
      x[k].sigma = scaled.sigma;
    }
  }
  const double stored_unit = step.stored().unit();
  if (x.size() > 2 && stored_unit > step.working().unit()) {
    // The product may be rounded before the addend meets it.
    add_extra(arrays.magnitudes(arrays.added(result.value, values[2], -1)), stored_unit / 4);
    if (!narrowed) terms.extra_reach = 4;
  }
  const auto* conv = std::get_if<primitive::Conv>(&step.primitive);
  if (step.assumptions().winograd && conv != nullptr && could_be_winograd(*conv)) {
    // The transforms spread the error of a whole tile over each of its elements.
    double total = 0;
    for (const double q : terms.squares.values()) total += std::isfinite(q) ? q : 0;
    const double typical = std::sqrt(total / static_cast<double>(result.value.size()));
    add_extra(arrays.each(terms.squares, [&](double q) { return std::sqrt(q) + typical; }),
              32 * step.working().unit());
    terms.extra_reach = 32;
  }
  if (x.size() == 2) result.open_sums = {count, nullptr};
  if (row != nullptr) {
    const bool adds = x.size() > 2;
    const std::span<const Tensor> alone = std::span(values).first(2);
    const auto sums = std::make_shared<const UnitSums>(
        step, *row, alone, adds ? step.apply({values[0], values[1]}) : result.value,
        adds ? step.apply({squares[0], squares[1]}) : terms.squares, static_cast<double>(term_count(step)),
        adds && terms.ordered ? ordered_sigma(step, alone) : terms.ordered);
    const UnitError error = sums->error(adds ? std::optional(values[2]) : std::nullopt);
    if (!adds) result.open_sums->on_unit = sums;
    add_extra(error.sigma, 1);
    terms.extra_reach = unit_reach;
    // A factor that is truncated loses about 0.7 of its unit roundoff.
    result.shrinkage = error.shrinkage + (narrowed ? 1.4 * narrowed->unit() : 0);
  }

  inherit_through_product(step, x, magnitudes, squares, result);
  return with_sum_error(step, result, terms);
}

/// A kernel may write `total = c; total += a * b` where the model adds c to the finished product. Each of its
/// k roundings is then at the size of c, too.
void follow_open_sums(const Step& step, Estimate& result) {
  if (contracts(step.primitive)) return;
  const bool keeps_order = std::holds_alternative<primitive::Reshape>(step.primitive);
  const bool subtracts = step.primitive == Primitive(primitive::Zip{primitive::Binary::sub});
  const bool adds = subtracts || step.primitive == Primitive(primitive::Zip{primitive::Binary::add});
  for (std::size_t k = 0; adds && step.carries() && k < 2; ++k) {
    const std::optional<Estimate::OpenSums>& product = step.operands[k].open_sums;
    if (!product) continue;
    const double unit = step.working().unit(), walk = typical_rounding * unit * std::sqrt(product->count);
    // Beside a rounding to 16 bits, those of f32 do not show.
    if (!product->on_unit && product->count * unit < step.stored().unit() / 4) continue;
    const double growth = std::expm1(product->count * unit);
    const Tensor start =
        step.arrays().each(step.operands[1 - k].value, [&](double c) { return subtracts ? -c : c; });
    const BlockReader starts(start),
        costs(product->on_unit ? std::optional(product->on_unit->cost_of(start)) : std::nullopt);
    result = with_local(step, result, [&](Tile& tile) {
      std::array<Block, 2> spare;
      const double *c = starts.read(tile.first, tile.count, spare[0]),
                   *cost = costs.read(tile.first, tile.count, spare[1]);
      for (std::int64_t i = 0; i < tile.count; ++i) {
        tile.local_sigma[i] = walk * std::abs(c[i]) + cost[i];
        tile.local_worst[i] = growth * std::abs(c[i]) + unit_reach * cost[i];
      }
    });
  }
  result.open_sums = keeps_order ? step.operands[0].open_sums : std::nullopt;
}

}  // namespace halfulp::checking
