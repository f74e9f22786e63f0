#include "check/budget/levels.hpp"

#include <algorithm>
#include <cmath>

#include "check/budget/quantiser.hpp"
#include "check/budget/ties/candidates.hpp"
#include "check/storage.hpp"
#include "engine/widened.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// For the levels that are followed one by one: their number times the elements of a tensor.
constexpr std::int64_t most_followed_elements = 1 << 24;

bool is(const Primitive& primitive, std::initializer_list<p::Binary> functions) {
  const auto* zip = std::get_if<p::Zip>(&primitive);
  return zip != nullptr && std::ranges::find(functions, zip->function) != functions.end();
}

bool casts(const Step& step) { return std::holds_alternative<p::Cast>(step.primitive); }
bool is_whole(const Estimate& x) {
  if (x.levels.is_whole || !x.is_certain()) return x.levels.is_whole;
  const Tensor distinct = unrepeated(x.value);
  for (std::int64_t i = 0; i < distinct.size(); ++i) {
    if (distinct.at(i) != std::nearbyint(distinct.at(i))) return false;
  }
  return true;
}

std::int64_t total_of(const Levels& levels) {
  std::int64_t total = 0;
  for (const auto& [quantiser, count] : levels.fragile) total += count;
  return total;
}

bool gives_whole(const Step& step) {
  if (rounds_to_whole(step.primitive)) return true;
  if (is_floating(step.type.dtype))
    return casts(step) ? step.operands[0].levels.is_whole : keeps_levels_whole(step);
  if (step.type.dtype == boolean || gives_indices(step.primitive)) return false;
  if (casts(step) && is_floating(step.operands[0].value.dtype())) return true;
  using enum p::Binary;
  const auto is_code = [](const Estimate& x) { return !x.levels.is_whole && !x.variants.empty(); };
  return !is(step.primitive, {bit_and, bit_or, bit_xor, shift_left, mod, fmod}) &&
         std::ranges::none_of(step.operands, is_code) &&
         std::ranges::any_of(step.operands, [](const Estimate& x) { return x.levels.is_whole; });
}

/// The candidates of `ties/` can follow a sum of exact terms, and no product.
bool hides_candidates(const Step& step) {
  const auto* reduce = std::get_if<p::Reduce>(&step.primitive);
  const bool sums =
      reduce != nullptr ? is_sum(reduce->kind) : std::holds_alternative<p::CumSum>(step.primitive);
  return contracts(step.primitive) || (sums && !step.is_noiseless());
}

Levels levels_of(const Step& step) {
  Levels levels;
  int with_fragile = 0;
  for (const Estimate& operand : step.operands) {
    levels.fragile.insert(operand.levels.fragile.begin(), operand.levels.fragile.end());
    levels.is_summed = levels.is_summed || operand.levels.is_summed;
    levels.are_many = levels.are_many || operand.levels.are_many;
    levels.requantisations = std::max(levels.requantisations, operand.levels.requantisations);
    with_fragile += operand.levels.fragile.empty() ? 0 : 1;
  }
  levels.is_whole = gives_whole(step);
  if (step.state->midpoints != Midpoints::as_branches || step.state->effort != Effort::quick) return levels;

  if (is_quantiser(step) && !only_saturates(step)) {
    levels.requantisations += with_fragile;
    if (treatment_of(levels) == Midpoints::noise) return levels;
    const Fragility own = fragility_of(step);
    if (own.count > 0) levels.fragile.emplace(++step.state->branches, own.count);
    levels.are_many = levels.are_many || own.has_wide_reach;
  }
  // A zero point that flips decides which levels saturate, so their effects do not add up.
  if (levels.is_whole && with_fragile > 1 && is(step.primitive, {p::Binary::add, p::Binary::sub}))
    levels.are_many = true;
  const std::int64_t total = total_of(levels);
  levels.is_summed = levels.is_summed || (total > 0 && hides_candidates(step));
  if (total > most_followed || total * element_count(step.type.shape) > most_followed_elements)
    levels.are_many = true;
  // Their number no longer matters, and to keep them all would be quadratic in the depth.
  if (levels.are_many && levels.fragile.size() > 1) levels.fragile = {*levels.fragile.begin()};
  return levels;
}

/// The quick kernels are for floats, and f64 holds these sums exactly.
Tensor evaluated(const Step& step, std::vector<Tensor> tensors) {
  if (!contracts(step.primitive) || is_floating(step.type.dtype)) return step.reference(tensors);
  const Arrays& arrays = step.arrays();
  for (Tensor& tensor : tensors) tensor = arrays.wide(tensor);
  return arrays.converted(
      evaluate_widened(step.primitive, tensors, {f64, step.type.shape}, arrays.context(true)),
      step.type.dtype);
}

void carry_variant(const Step& step, int channel, Estimate& result) {
  const Arrays& arrays = step.arrays();
  std::vector<Tensor> before = step.values(), after = before;
  bool is_moved = false;
  for (std::size_t k = 0; k < after.size(); ++k) {
    const Estimate& operand = step.operands[k];
    if (const auto variant = operand.variants.find(channel); variant != operand.variants.end()) {
      after[k] = variant->second;
    } else if (const std::optional<Tensor> by = operand.deviation(channel)) {
      before[k] = after[k] = arrays.added(operand.value, *by);
      is_moved = true;
    }
  }
  const Tensor there = evaluated(step, after);
  if (!is_floating(step.type.dtype)) {
    result.variants.emplace(channel, there);
    return;
  }
  const Tensor jump = arrays.each(there, is_moved ? step.reference(before) : result.value,
                                  [](double a, double b) { return std::isfinite(a - b) ? a - b : 0; });
  result.is_cast = false;
  const std::optional<Tensor> by = result.deviation(channel);
  result.deviations.insert_or_assign(channel, by ? arrays.added(*by, jump) : jump);
}

/// A clamp hides a doubt that points outward, but the backend's error may point inward.
void keep_doubt(const Step& step, Estimate& result) {
  const int doubt = step.state->doubt();
  const Tensor none = zeros(step.type.shape);
  for (const Estimate& operand : step.operands) {
    const std::optional<Tensor> by = operand.deviation(doubt);
    if (!by) continue;
    result.deviations.insert_or_assign(doubt,
                                       step.arrays().each(result.deviation(doubt).value_or(none), *by,
                                                          [](double a, double b) { return a != 0 ? a : b; }));
  }
}

}  // namespace

bool keeps_levels_whole(const Step& step) {
  using enum p::Binary;
  const bool is_exact = only_moves(step.primitive) || is(step.primitive, {add, sub, mul, maximum, minimum}) ||
                        step.primitive == Primitive(p::Map{p::Unary::neg}) ||
                        step.primitive == Primitive(p::Map{p::Unary::abs});
  const auto is_float = [](const Estimate& x) { return is_floating(x.value.dtype()); };
  return is_exact &&
         std::ranges::any_of(step.operands,
                             [&](const Estimate& x) { return is_float(x) && x.levels.is_whole; }) &&
         std::ranges::all_of(step.operands, [&](const Estimate& x) { return !is_float(x) || is_whole(x); });
}

void follow_levels(const Step& step, Estimate& result) {
  result.levels = levels_of(step);
  if (!step.members || step.state->midpoints == Midpoints::as_branches) return;
  std::vector<int> channels;
  for (const Estimate& operand : step.operands) {
    for (const auto& [channel, variant] : operand.variants) channels.push_back(channel);
  }
  std::ranges::sort(channels);
  channels.erase(std::ranges::unique(channels).begin(), channels.end());
  for (const int channel : channels) {
    try {
      carry_variant(step, channel, result);
    } catch (const ValueError&) {
      continue;  // an index out of range: no backend that gave a result went this way
    }
  }
  if (step.state->midpoints == Midpoints::noise &&
      is(step.primitive, {p::Binary::maximum, p::Binary::minimum}))
    keep_doubt(step, result);
}

Midpoints treatment_of(const Levels& levels) {
  if (!levels.is_summed) return levels.requantisations > 1 ? Midpoints::noise : Midpoints::as_branches;
  return levels.are_many || levels.requantisations > 0 ? Midpoints::noise : Midpoints::followed;
}

Estimate as_numbers(const Arrays& arrays, const Estimate& x) {
  Estimate numbers{arrays.wide(x.value)};
  for (const auto& [channel, variant] : x.variants)
    numbers.deviations.emplace(channel, arrays.added(variant, numbers.value, -1));
  numbers.jumps = x.jumps;
  return numbers;
}

}  // namespace halfulp::checking
