#include "check/tolerance.hpp"

#include <algorithm>
#include <cmath>

#include "tensor/formats.hpp"

namespace halfulp::checking {
namespace {

/// An estimate of degrees of freedom is rough, and to take too few costs little.
double cautious(double freedom) { return freedom > 0 ? std::max(1.0, freedom / 4) : infinity; }

/// The members' mean squares scatter as chi-squared does with this many degrees of freedom.
double freedom_of(const std::vector<Tensor>& members, const Tensor& sigma) {
  const std::vector<BlockReader> readers(members.begin(), members.end());
  std::vector<std::array<double, most_members>> parts(parts_in(sigma.size()));
  for_parts(sigma.size(), [&](std::int64_t begin, std::int64_t size) {
    Block spare, weights;
    on_vectors([&] {
      for (std::int64_t first = begin; first < begin + size; first += block_size) {
        const std::int64_t count = std::min(block_size, begin + size - first);
        double* weight = weights.data();
        for_lanes(count, [weight, of = &doubles_of(sigma)[first]](std::int64_t i) {
          weight[i] = 1 / std::max(+of[i], 0x1p-1022);
        });
        for (std::size_t m = 0; m < readers.size(); ++m) {
          parts[begin / part_size][m] +=
              sum_of(count, [weight, x = readers[m].read(first, count, spare)](std::int64_t i) {
                const double z = x[i] * weight[i];
                return std::abs(z) < infinity ? z * z : 0;
              });
        }
      }
    });
  });
  double sum = 0, squares = 0;
  for (std::size_t m = 0; m < members.size(); ++m) {
    double total = 0;
    for (const auto& part : parts) total += part[m];
    sum += total;
    squares += total * total;
  }
  const auto count = static_cast<double>(members.size());
  return cautious(2 * sum * sum / (count * squares - sum * sum));
}

/// The same with no members, for a product whose first factor has independent errors. At worst each row errs
/// as one number does, and so do all the rows that are equal, which their sums tell.
double freedom_of_rows(const Tensor& centre, const Tensor& spread, const Tensor& sigma) {
  const std::int64_t columns = centre.shape().back();
  std::map<std::uint64_t, double> by_sum;
  for (std::int64_t first = 0; first < centre.size(); first += columns) {
    on_vectors([&] {
      const double sum = sum_of(columns, [y = &doubles_of(centre)[first]](std::int64_t i) { return y[i]; });
      by_sum[std::bit_cast<std::uint64_t>(sum)] +=
          sum_of(columns, [x = &doubles_of(spread)[first], by = &doubles_of(sigma)[first]](std::int64_t i) {
            return (x[i] / by[i]) * (x[i] / by[i]);
          });
    });
  }
  double sum = 0, squares = 0;
  for (const auto& [row, total] : by_sum) sum += total, squares += total * total;
  return squares > 0 ? cautious(sum * sum / squares) : 1;
}

/// The spread of each element, raised to what is typical of its kind: of the elements that depend on a level
/// near a midpoint, or of the others. So a flip excuses nothing in another row.
Tensor floored_by_kind(const Evidence& evidence, const Tensor& spread, double negligible,
                       Tolerance& tolerance) {
  /// A level that no member flipped may be off by twice its gap.
  constexpr double share_of_doubt = 2 / z_limit;
  const Elements doubt = tolerance.doubt->values(), centre = tolerance.centre.values();
  Elements sigma = spread.values(), of_others = sigma;
  double squares = 0, count = 0;
  for (std::size_t i = 0; i < sigma.size(); ++i) {
    if (doubt[i] == 0 || !(std::abs(centre[i]) < 1e30)) continue;
    squares += sigma[i] * sigma[i];
    count += 1;
    of_others[i] = 0;
  }
  tolerance.follows_levels = count > 0.75 * static_cast<double>(sigma.size());
  // Flips are few and large, so their mean square tells more than their median.
  const double of_levels = std::sqrt(squares / std::max(count, 1.0));
  const double of_rounding = is_floating(evidence.got.dtype())
                                 ? typical_sigma(Tensor::of(spread.shape(), of_others, f64), negligible)
                                 : 0;
  for (std::size_t i = 0; i < sigma.size(); ++i) {
    const double floor = doubt[i] != 0 || tolerance.follows_levels ? of_levels : of_rounding;
    sigma[i] = std::max({sigma[i], floor, share_of_doubt * std::abs(doubt[i])});
  }
  return Tensor::of(spread.shape(), sigma, f64);
}

/// Makes each coefficient 0 or 1, and then changes one or two at a time while that lessens the misfit, which
/// is c'Gc - 2c't plus a constant.
void make_whole(std::vector<double>& coefficients, std::span<const double> gram,
                std::span<const double> target) {
  const std::size_t count = coefficients.size();
  for (double& coefficient : coefficients) coefficient = coefficient > 0.5 ? 1 : 0;
  const auto change = [&](std::size_t j) { return 1 - 2 * coefficients[j]; };
  for (std::size_t round = 0; round < 4 * count; ++round) {
    std::vector<double> alone(count);
    for (std::size_t j = 0; j < count; ++j) {
      double pull = target[j];
      for (std::size_t k = 0; k < count; ++k) pull -= gram[j * count + k] * coefficients[k];
      alone[j] = gram[j * count + j] - 2 * change(j) * pull;
    }
    double best = 0;
    std::pair<std::size_t, std::size_t> pair;
    for (std::size_t j = 0; j < count; ++j) {
      for (std::size_t k = 0; k <= j; ++k) {
        const double both =
            alone[j] + (k == j ? 0 : alone[k] + 2 * change(j) * change(k) * gram[j * count + k]);
        if (both < best) best = both, pair = {j, k};
      }
    }
    if (best == 0) return;
    coefficients[pair.first] += change(pair.first);
    if (pair.second != pair.first) coefficients[pair.second] += change(pair.second);
  }
}

/// The coefficients of `effects`, each in its range, whose sum comes closest to `error` in units of `sigma`.
/// If `whole`, a branch goes one way or the other, as it does for a value. A gradient may lie in between.
std::vector<double> fit_flips(std::span<const double> error, std::span<const double> sigma,
                              const std::vector<Tensor>& effects, const std::vector<Flip>& ranges,
                              bool whole) {
  const std::size_t count = effects.size();
  std::vector<double> gram(count * count), target(count), scaled(count);
  std::vector<std::size_t> touching;
  for (std::size_t i = 0; i < error.size(); ++i) {
    if (!std::isfinite(error[i]) || !(sigma[i] > 0)) continue;
    touching.clear();
    for (std::size_t j = 0; j < count; ++j) {
      scaled[j] = elements_of<double>(effects[j])[i] / sigma[i];
      if (scaled[j] != 0) touching.push_back(j);
    }
    for (const std::size_t j : touching) {
      target[j] += scaled[j] * error[i] / sigma[i];
      for (const std::size_t k : touching) gram[j * count + k] += scaled[j] * scaled[k];
    }
  }

  // Coordinate descent, which keeps to the ranges by clamping.
  std::vector<double> coefficients(count);
  for (int round = 0; round < 20'000; ++round) {
    double moved = 0;
    for (std::size_t j = 0; j < count; ++j) {
      const double curvature = gram[j * count + j];
      if (!(curvature > 0) || !std::isfinite(curvature)) continue;
      double pull = target[j];
      for (std::size_t k = 0; k < count; ++k) pull -= gram[j * count + k] * coefficients[k];
      const double next = std::clamp(coefficients[j] + pull / curvature, ranges[j].low, ranges[j].high);
      moved += (next - coefficients[j]) * (next - coefficients[j]) * curvature;
      coefficients[j] = next;
    }
    if (moved < 1e-8) break;
  }
  if (whole) make_whole(coefficients, gram, target);
  return coefficients;
}

}  // namespace

Tolerance tolerance_of(const Evidence& evidence) {
  const Arrays& arrays = evidence.state.arrays;
  const Estimate& estimate = evidence.estimate;
  const Shape& shape = evidence.got.shape();
  const NumberFormat precision(evidence.claim.dtype);
  Tolerance tolerance{arrays.wide(evidence.ideal ? *evidence.ideal : estimate.value),
                      {},
                      estimate.sigma ? *estimate.sigma : zeros(shape)};
  tolerance.members = members_of(evidence.state, estimate);
  tolerance.doubt = estimate.deviation(evidence.state.doubt());
  if (!evidence.deep) tolerance.worst = estimate.worst ? *estimate.worst : zeros(shape);
  const bool screens = evidence.state.screens;
  if (evidence.deep || screens || !tolerance.members.empty()) {
    // A few members tell little of one element, so none is held to less than is typical of the tensor.
    const Tensor spread = screens ? tolerance.sigma.contiguous() : spread_of(tolerance.members, shape);
    if (screens || !tolerance.members.empty()) tolerance.spread = spread;
    const double negligible = precision.precision < 24 ? 0 : 0x1p16 * underflow(precision);
    const auto raised = [floor = typical_sigma(spread, negligible)](double x) { return std::max(x, floor); };
    const Tensor floored = evidence.state.midpoints == Midpoints::noise && tolerance.doubt
                               ? floored_by_kind(evidence, spread, negligible, tolerance)
                               : arrays.each(spread, raised).contiguous();
    const bool by_members = evidence.deep || evidence.storage.precision < 24;
    if (screens) {
      tolerance.freedom = freedom_of_rows(tolerance.centre.contiguous(), spread, floored);
    } else if (by_members) {
      tolerance.freedom = freedom_of(tolerance.members, floored);
    }
    // The members see errors that move together, which the bounds take to be independent.
    const bool has_narrow_result =
        !evidence.deep && evidence.state.assumptions.stored(evidence.claim.dtype).precision < 24;
    tolerance.sigma =
        evidence.deep || has_narrow_result
            ? floored
            : arrays.each(tolerance.sigma, spread, [](double a, double b) { return std::max(a, b); });
  }

  const auto widen = [&](const auto& how) {
    if (tolerance.worst) tolerance.worst = arrays.each(*tolerance.worst, tolerance.centre, how);
  };
  if (evidence.claim.dtype == f64 && evidence.ideal) {
    widen([&](double worst, double y) { return worst > 0 ? worst + precision.ulp(y) / 2 : 0; });
  } else if (evidence.claim.dtype == f64) {
    // The reference is `exact`, which has rounding errors of its own within the same budget.
    widen([](double worst, double) { return 2 * worst; });
    tolerance.sigma = arrays.each(tolerance.sigma, [](double x) { return 1.25 * x; });
  } else if (!is_floating(evidence.got.dtype()) ||
             format_of(evidence.got.dtype()).precision > precision.precision) {
    // A backend that works in a wider format has not rounded where the model does.
    widen([&](double worst, double y) { return std::max(worst, precision.ulp(y) / 2); });
  }
  return tolerance;
}

void follow_flips(const Evidence& evidence, const Tensor& got, Tolerance& tolerance, Judgement& result) {
  std::vector<Tensor> effects;
  std::vector<Flip> ranges;
  for (const auto& [channel, deviation] : evidence.estimate.deviations) {
    if (channel <= evidence.state.doubt()) continue;
    effects.push_back(deviation.contiguous());
    ranges.push_back(evidence.state.flips[channel - evidence.state.members]);
  }
  if (effects.empty()) return;
  const Arrays& arrays = evidence.state.arrays;
  const double unit = evidence.state.assumptions.stored(evidence.claim.dtype).unit();
  // The backend rounds on the other way too, which the frozen ensemble has not seen.
  const auto with_rounding = [&](const Tensor& budget, const Tensor& effect, double share) {
    const double typical = typical_sigma(arrays.magnitudes(effect).contiguous(), 0);
    return arrays.each(budget, effect,
                       [=](double x, double e) { return e == 0 ? x : x + share * (std::abs(e) + typical); });
  };
  Tensor weights = tolerance.sigma;
  for (const Tensor& effect : effects) weights = with_rounding(weights, effect, unit);
  const std::vector<double> coefficients =
      fit_flips(arrays.added(got, tolerance.centre, -1).values(), weights.values(), effects, ranges,
                !evidence.claim.is_gradient);

  Tensor total = zeros(got.shape());
  for (std::size_t j = 0; j < effects.size(); ++j) {
    total = arrays.added(total, effects[j], coefficients[j]);
    if (std::abs(coefficients[j]) > 0x1p-10) ++(ranges[j].kink ? result.kinks : result.flips);
  }
  // The search for whole coefficients can miss the right ones.
  result.has_unfollowed_flips |= !evidence.claim.is_gradient && result.flips > 1;
  // Two flips on one path make more than the sum of their effects.
  const bool may_meet = evidence.deep || evidence.state.midpoints == Midpoints::followed;
  const double share = may_meet && result.flips > 1 ? std::max(0x1p-9, 2 * unit) : 2 * unit;
  tolerance.centre = arrays.added(tolerance.centre, total);
  tolerance.sigma = with_rounding(tolerance.sigma, total, share);
  if (tolerance.worst) tolerance.worst = with_rounding(*tolerance.worst, total, z_limit * share);
}

}  // namespace halfulp::checking
