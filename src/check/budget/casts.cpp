// Roundings to another format: the model's casts, and those that a backend makes on its own.
#include "check/budget/casts.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "check/budget/quantiser.hpp"
#include "tensor/tiles/box.hpp"

namespace halfulp::checking {
namespace {

/// A cast to fp8 or fp4 has no candidates that could be listed, so an element near a midpoint gets the gap
/// between its two levels as its error.
Estimate with_gaps(const Step& step, const primitive::Cast& cast) {
  const Arrays& arrays = step.arrays();
  const Estimate& x = step.operands[0];
  const Tensor reach = reach_of(x);
  const auto level = [&](double side) {
    return arrays.wide(step.reference({arrays.added(x.value, reach, side)}));
  };
  const Tensor gaps =
      arrays.each(level(1), level(-1), [](double a, double b) { return std::isfinite(a - b) ? a - b : 0; });
  Estimate result = with_local(step, {level(0)}, [sizes = BlockReader(gaps)](Tile& tile) {
    Block spare;
    const double* gap = sizes.read(tile.first, tile.count, spare);
    for (std::int64_t i = 0; i < tile.count; ++i) {
      tile.local_worst[i] = gap[i];
      tile.local_sigma[i] = gap[i] / 3;  // as if one in nine went across
    }
  });
  if (step.members && !result.is_certain())
    result.deviations.emplace(step.state->doubt(),
                              arrays.each(gaps, *result.deviation(0),
                                          [](double gap, double side) { return std::copysign(gap, side); }));
  result.digits = format_of(cast.dtype).precision;
  return result;
}

/// Noise is a function of the value and of its own size. So sizes that differ in a late bit make kinds of it,
/// which go by an element's position in the `whole` tensor. Each tile then sees the same noise there.
void vary_by_position(Tile& tile, const Shape& whole, const Box& box) {
  constexpr std::int64_t kinds = 509;  // a prime, so that no axis repeats them
  for (std::int64_t i = 0; i < tile.count;) {
    const std::int64_t position = box.position_in(whole, tile.first + i);
    const std::int64_t run =
        box.shape == whole ? tile.count : box.shape.back() - (tile.first + i) % box.shape.back();
    const std::int64_t kind = position % kinds, count = std::min({run, tile.count - i, kinds - kind});
    for_lanes(count, [kind, sigma = &tile.local_sigma[i]](std::int64_t j) {
      sigma[j] *= 1 + 0x1p-15 * static_cast<int>(kind + j);
    });
    i += count;
  }
}

Estimate with_rounding(const StepContext& context, const Estimate& x, const NumberFormat& precision,
                       const std::function<void(Tile&)>& vary) {
  if (!context.carries()) return x;
  const BlockReader values(context.arrays().readable(x.value));
  const double scale = context.assumptions().truncates() ? 1 : 0.5;
  return with_local(context, x, [&](Tile& tile) {
    Block spare;
    const double* y = values.read(tile.first, tile.count, spare);
    double *worst = tile.local_worst.data(), *sigma = tile.local_sigma.data();
    on_vectors([&] {
      for_lanes(tile.count, [=, format = precision](std::int64_t i) {
        const double size = scale * format.ulp(y[i]) / std::numbers::sqrt3;
        sigma[i] = y[i] == 0 ? 0 : size;
      });
      if (!context.bounds) return;
      for_lanes(tile.count, [=, format = precision, inherited = tile.worst](std::int64_t i) {
        const double reach = std::abs(y[i]) + inherited[i], size = scale * format.ulp(reach);
        worst[i] = reach == 0 ? 0 : size;
      });
    });
    if (vary) vary(tile);
  });
}

}  // namespace

Estimate loosened(const StepContext& context, const Estimate& x, const NumberFormat& precision) {
  return with_rounding(context, x, precision, {});
}

Estimate unrounded(const StepContext& context, const Estimate& x, const NumberFormat& precision,
                   const Shape& whole, const Shape& start) {
  const Box box{start, x.value.shape()};
  return with_rounding(context, x, precision, [&](Tile& tile) { vary_by_position(tile, whole, box); });
}

Estimate held_in(const StepContext& context, const Estimate& x, const NumberFormat& format) {
  if (x.digits <= format.precision || !is_floating(x.value.dtype()) || !context.carries()) return x;
  const Tensor distinct = unrepeated(x.value);
  const auto is_held = [&](double a) { return !(std::abs(a) < 1e30) || holds(format, a); };
  if ((x.is_certain() || x.levels.is_whole) && std::ranges::all_of(distinct.values(), is_held)) return x;
  Estimate result = loosened(context, x, format);
  // One rounded number is no noise but a factor, which the fit allows for.
  if (distinct.size() == 1 && x.value.size() > 1) result.deviations = x.deviations;
  result.digits = format.precision;
  return result;
}

Estimate converted(const Step& step, const primitive::Cast& cast) {
  const Estimate& x = step.operands[0];
  const Arrays& arrays = step.arrays();
  if (step.in_recipe && cast.mode == primitive::Cast::Mode::carrying && is_floating(x.value.dtype()))
    return x;
  const NumberFormat &target = format_of(cast.dtype), &stored = step.assumptions().stored(cast.dtype);
  if (x.is_certain() || x.is_cast) {
    // The backend has the same operand, so there is one right answer. Truncation must not pass.
    Tensor value = x.value;
    if (step.assumptions().truncates_casts && is_floating(value.dtype())) {
      value = arrays.each(value, [&](double a) { return rounded_to(target, a, true); });
    }
    Estimate result = Estimate::given(arrays.exactly(cast, {&value, 1}, step.type));
    result.digits = std::min(result.digits, x.digits);
    if (stored.precision < target.precision) return held_in(step, result, stored);
    if (target.precision >= 24 || x.digits <= target.precision || size_of(cast.dtype) == 1) return result;
    if (identical(arrays.wide(result.value), arrays.wide(x.value))) return result;
    // A fused kernel has not rounded here.
    result = loosened(step, result, stored);
    result.is_cast = true;
    return result;
  }
  if (cast.dtype == f64) return x;
  if (size_of(cast.dtype) == 1 && (is_quantiser(step) || !step.is_result)) return with_gaps(step, cast);
  Estimate result = x;
  const Tensor rounded = arrays.exactly(cast, {&x.value, 1}, step.type);
  result.value = arrays.each(x.value, rounded, [largest = target.largest](double a, double near) {
    return std::abs(a) > largest ? near : a;
  });
  return step.state->fused && size_of(cast.dtype) == 2 ? result : held_in(step, result, stored);
}

}  // namespace halfulp::checking
