// Runs a composite's program as a backend would: in its own precision, and with the cancelling formulas that
// the recipes avoid. Those are told by the shape of the program, so they hold for users' recipes too.
#include <algorithm>
#include <cmath>

#include "check/budget/estimate.hpp"
#include "ops/composite.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using Steps = std::vector<Program::Step>;

bool is(const Program::Step& step, const Primitive& primitive) {
  const auto* own = std::get_if<Primitive>(&step.source);
  return own != nullptr && *own == primitive;
}
bool is(const Program::Step& step, p::Binary function) { return is(step, p::Zip{function}); }

template <class... Kinds>
bool is_any_of(const Program::Step& step) {
  const auto* primitive = std::get_if<Primitive>(&step.source);
  return primitive != nullptr && (std::holds_alternative<Kinds>(*primitive) || ...);
}

bool is_mean(const Program::Step& step) {
  const auto* reduce = std::get_if<p::Reduce>(std::get_if<Primitive>(&step.source));
  return reduce != nullptr && reduce->kind == p::Reduction::mean;
}

/// The steps whose values a backend may round to the storage format. A matrix product or a convolution is a
/// kernel of its own, or runs on a matrix unit, so its factors and its result may be that narrow: eager
/// attention stores its scores and its weights. What the composite reads or gives is rounded already.
/// PyTorch runs many of its operators as several kernels, so in one of those any arithmetic may be stored.
std::vector<bool> stored_steps(const Steps& steps, bool is_aten, bool is_rule) {
  constexpr auto only_moves = is_any_of<p::Cast, p::Reshape, p::Permute, p::Broadcast, p::Slice>;
  std::vector<bool> is_rounded(steps.size()), is_result(steps.size()), is_stored(steps.size());
  // The gradient of a variance gets its one mean from another kernel. A norm's, with several, is fused.
  const bool has_own_mean = is_rule && std::ranges::count_if(steps, is_mean) == 1;
  is_result.back() = true;
  for (std::size_t i = steps.size(); i-- > 0;) {
    if (is_result[i] && only_moves(steps[i])) is_result[steps[i].operands[0]] = true;
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::vector<std::uint32_t>& operands = steps[i].operands;
    is_rounded[i] = std::holds_alternative<Program::Operand>(steps[i].source) ||
                    (only_moves(steps[i]) && is_rounded[operands[0]]);
    if (!is_floating(steps[i].type.dtype)) continue;
    if (is_aten && is_any_of<p::Map, p::Zip, p::Reduce, p::Scatter>(steps[i])) {
      is_stored[i] = !is_result[i];
      is_rounded[i] = true;
    }
    if (has_own_mean && is_mean(steps[i]) && is_rounded[operands[0]]) is_stored[i] = !is_result[i];
    if (!is_any_of<p::MatMul, p::Conv>(steps[i])) continue;
    for (const std::uint32_t factor : {operands[0], operands[1]}) {
      if (!is_rounded[factor]) is_stored[factor] = true;
    }
    is_stored[i] = !is_result[i];
    is_rounded[i] = true;
  }
  return is_stored;
}

/// Softmax and its kin: their comparisons only keep a smooth function from overflowing or cancelling. To flip
/// one of those would excuse an error that no backend makes.
bool is_softmax_like(const Steps& steps) {
  const auto exponentiates = [](const Program::Step& step) { return is(step, p::Map{p::Unary::exp}); };
  return is_floating(steps.back().type.dtype) &&
         std::any_of(steps.begin(), steps.end(), is_any_of<p::Reduce>) &&
         std::any_of(steps.begin(), steps.end(), exponentiates);
}

/// e / (1 + e)^2
bool is_logistic_density(const Steps& steps, const Program::Step& step) {
  if (!is(step, p::Binary::div)) return false;
  const Program::Step& square = steps[step.operands[1]];
  if (!is(square, p::Binary::mul) || square.operands[0] != square.operands[1]) return false;
  const Program::Step& sum = steps[square.operands[0]];
  return is(sum, p::Binary::add) &&
         std::count(sum.operands.begin(), sum.operands.end(), step.operands[0]) > 0;
}

Estimate recipe_constant(const Site& site, const Tensor& constant, const NumberFormat& precision) {
  if (!is_floating(constant.dtype()) || !site.carries()) return {constant};
  const std::vector<double> values = unrepeated(constant).values();
  // The huge ones are guards against overflow, which a backend does not have.
  const bool is_held = std::all_of(values.begin(), values.end(), [&](double x) {
    return !(std::abs(x) < 0x1p99) || rounded_to(precision, x, false) == x;
  });
  return is_held ? Estimate{constant} : loosened(site, {constant}, precision);
}

/// A recipe centres twice, and so wins back what the first difference lost. A backend does not: it keeps
/// errors of the size of `offset`, which that difference took off.
Estimate centred_once(const Site& site, const Estimate& result, const Tensor& offset) {
  if (!site.carries()) return result;
  const Reader offsets(site.arrays().wide(offset));
  const double unit = site.recipe->unit() + site.output_unit / 2;
  return with_local(site, result, [&](Piece& piece) {
    Block spare;
    const double* lost = offsets.read(piece.first, piece.count, spare);
    for (std::int64_t i = 0; i < piece.count; ++i) {
      piece.local_sigma[i] = unit * std::abs(lost[i]);
      piece.local_worst[i] = 16 * piece.local_sigma[i];
    }
  });
}

/// If the step is the division of a softmax, exp(s - top) / sum, the step that takes off the top.
std::optional<std::size_t> shift_of_softmax(const Steps& steps, const Program::Step& step) {
  if (!is(step, p::Binary::div) || !is(steps[step.operands[0]], p::Map{p::Unary::exp})) return {};
  const std::size_t shift = steps[step.operands[0]].operands[0];
  return is(steps[shift], p::Binary::sub) ? std::optional(shift) : std::nullopt;
}

/// A fused attention keeps only each row's log-sum-exp, and its rule forms the weights as exp(s - lse). The
/// roundings of s and lse, which are near the row's `top`, are then relative errors of even the largest
/// weight.
Estimate from_log_sum_exp(const Site& site, const Estimate& weights, const Tensor& top) {
  if (!site.carries()) return weights;
  const Tensor errors = site.arrays().each(weights.value, top, [&](double weight, double score) {
    // A row that is masked throughout has a huge top, which must not excuse everything.
    return weight * std::fmin(site.recipe->unit() * std::abs(score), 0x1p-12);
  });
  const Reader sigmas(errors);
  return with_local(site, weights, [&](Piece& piece) {
    Block spare;
    const double* sigma = sigmas.read(piece.first, piece.count, spare);
    for (std::int64_t i = 0; i < piece.count; ++i) {
      piece.local_sigma[i] = sigma[i];
      piece.local_worst[i] = 16 * sigma[i];
    }
  });
}

/// Whether all are fractions with a small power of two below, as the weights of a doubling are.
bool are_short(const Tensor& weights) {
  const std::vector<double> values = unrepeated(weights).values();
  return std::all_of(values.begin(), values.end(), [](double x) { return holds(NumberFormat::tf32, x); });
}

/// An interpolation's recipe has its weights from exact positions. A backend rounds the positions, so its
/// weights err by u times the extent of the image. `first` is the image, or in the rule the cotangent.
Estimate with_rounded_positions(const Site& site, const Estimate& result, const Tensor& first) {
  if (!site.carries() || first.rank() != result.value.rank()) return result;
  double extents = 0, largest = 0, typical = 0;
  for (std::int64_t axis = 0; axis < first.rank(); ++axis) {
    if (first.shape()[axis] == result.value.shape()[axis]) continue;
    extents += static_cast<double>((site.backward ? result.value : first).shape()[axis]);
  }
  for (const Tensor* tensor : {&first, &result.value}) {
    double squares = 0;
    for (const double x : tensor->values()) {
      if (!std::isfinite(x)) continue;
      squares += x * x;
      largest = std::max(largest, std::abs(x));
    }
    typical = std::max(typical, std::sqrt(squares / static_cast<double>(tensor->size())));
  }
  const double weight_error = site.recipe->unit() * extents;
  return with_local(site, result, [&](Piece& piece) {
    piece.local_sigma.fill(weight_error * (typical / 4 + largest / 16));
    piece.local_worst.fill(weight_error * 8 * largest);
  });
}

/// The steps bound one formula. For the backend's own, this doubles the worst case and adds a few roundings.
Estimate finished(const Site& site, const Estimate& result, DType dtype) {
  if (!is_floating(dtype) || !site.carries()) return result;
  const NumberFormat stored = site.arithmetic().stored(dtype);
  const bool narrows = stored.precision < site.recipe->precision;
  if (result.is_certain()) return narrows ? loosened(site, result, stored) : result;
  const Reader values(site.arrays().wide(result.value));
  const double unit = site.recipe->unit(), last_unit = narrows ? stored.unit() : 0;
  return with_local(site, result, [&](Piece& piece) {
    Block spare;
    const double* y = values.read(piece.first, piece.count, spare);
    for (std::int64_t i = 0; i < piece.count; ++i) {
      const double size = std::abs(y[i]), tiny = size != 0 ? underflow(stored) : 0;
      piece.local_worst[i] = 4 * (unit + last_unit) * size + tiny + (site.bounds ? piece.worst[i] : 0);
      piece.local_sigma[i] = (unit / 2 + typical_rounding * last_unit) * size + tiny;
    }
  });
}

}  // namespace

Estimate of_composite(Site site, const Composite& composite, std::span<const Estimate> operands,
                      DType working) {
  const Steps& steps = composite.program().steps;
  const bool is_aten = composite.name().starts_with("aten.");
  const bool resizes = composite.name().starts_with("resize_");
  bool rounds_positions = false;
  std::vector<std::size_t> last_use(steps.size());
  std::vector<bool> is_scaled(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const std::uint32_t operand : steps[i].operands) {
      last_use[operand] = i;
      if (is(steps[i], p::Binary::mul) || is(steps[i], p::Binary::div)) is_scaled[operand] = true;
    }
  }
  site.recipe = site.arithmetic().working(working);
  const NumberFormat stored = site.arithmetic().stored(working);
  const std::vector<bool> is_stored = stored_steps(steps, is_aten, site.backward);
  // PyTorch's CPU kernels round the number in `x + 0.1` to the format of x.
  const NumberFormat of_constants =
      is_aten && stored.precision < site.recipe->precision ? stored : *site.recipe;
  site.output_unit = stored.unit();
  site.smooth = is_softmax_like(steps);
  const bool is_attention_rule =
      site.backward && site.smooth && std::ranges::any_of(steps, is_any_of<p::MatMul>);
  const std::uint64_t salt = site.salt;

  std::vector<std::optional<Estimate>> results(steps.size());
  std::map<std::size_t, Tensor> subtracted;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Program::Step& step = steps[i];
    site.salt = mixed(salt, i + 1);
    site.rewrite =
        is_scaled[i] || is(step, p::Binary::add) ? Site::Rewrite::distributed : Site::Rewrite::none;
    if (is_logistic_density(steps, step)) site.rewrite = Site::Rewrite::from_output;
    std::vector<Estimate> inputs;
    inputs.reserve(step.operands.size());
    for (const std::uint32_t operand : step.operands) inputs.push_back(*results[operand]);
    for (const std::uint32_t operand : step.operands) {
      if (last_use[operand] == i) results[operand].reset();
    }
    results[i] = std::visit(
        Overloaded{
            [&](const Program::Operand& operand) { return operands[operand.position]; },
            [&](const Tensor& constant) { return recipe_constant(site, constant, of_constants); },
            [&](const Primitive& primitive) { return of_primitive({site, primitive, inputs, step.type}); }},
        step.source);
    if (resizes && is(step, p::Binary::div))
      rounds_positions = rounds_positions || !are_short(results[i]->value);
    if (site.backward && site.smooth && is(step, p::Binary::sub)) {
      site.salt = mixed(site.salt, 1);
      const auto first = subtracted.find(step.operands[0]);
      if (first != subtracted.end()) results[i] = centred_once(site, *results[i], first->second);
      subtracted.emplace(i, inputs[1].value);
    }
    if (const auto shift = is_attention_rule ? shift_of_softmax(steps, step) : std::nullopt) {
      site.salt = mixed(site.salt, 3);
      results[i] = from_log_sum_exp(site, *results[i], subtracted.at(*shift));
    }
    if (is_stored[i] && stored.precision < site.recipe->precision) {
      site.salt = mixed(site.salt, 2);
      results[i] = loosened(site, *results[i], stored);
    }
  }
  site.salt = mixed(salt, 0);
  if (rounds_positions) results.back() = with_rounded_positions(site, *results.back(), operands[0].value);
  site.salt = salt;
  return finished(site, *results.back(), steps.back().type.dtype);
}

}  // namespace halfulp::checking
