#include "check/budget/matrix_unit.hpp"

#include <algorithm>
#include <cmath>

#include "check/storage.hpp"
#include "engine/widened.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using emulated::UnitRow;

/// The power of two below a number is this share of it, on average over a binade's logarithm.
constexpr double binade_start = 0.72;

double square(double x) { return x * x; }

bool has_only_values_of(const Estimate& factor, const NumberFormat& format) {
  return std::ranges::all_of(unrepeated(factor.value).values(), [&](double x) {
    return !std::isfinite(x) || (std::abs(x) <= format.largest && rounded_to(format, x, false) == x);
  });
}

/// A wider tensor may hold numbers that were fp8.
bool may_be_fp8(const Estimate& factor) {
  return factor.is_fp8 || has_only_values_of(factor, f8e4m3fn) || has_only_values_of(factor, f8e5m2);
}

/// What subnormal factors do. Most units align to them as if they were the least normal number, and this is
/// what that adds to the sum of squares. For a unit that flushes them it is the part of the sum that is lost.
std::optional<Tensor> by_subnormals(const Step& step, const UnitRow& row, std::span<const Tensor> factors) {
  const Arrays& arrays = step.arrays();
  const double least = row.operands.smallest_normal();
  const auto is_subnormal = [least](double x) { return x != 0 && std::abs(x) < least; };
  // Factors below the format's range have been scaled.
  const auto has_some = [&](const Tensor& factor) {
    const std::vector<double> values = unrepeated(factor).values();
    return std::ranges::any_of(values, is_subnormal) && std::ranges::all_of(values, [&](double x) {
             return !is_subnormal(x) || row.operands.bits > 8 || rounded_to(row.operands, x, false) == x;
           });
  };
  if (std::ranges::none_of(factors, has_some)) return {};
  const auto product = [&](const auto& of) {
    return step.apply({arrays.each(factors[0], of), arrays.each(factors[1], of)});
  };
  if (row.flushes()) {
    return arrays.added(product([](double x) { return x; }),
                        product([&](double x) { return is_subnormal(x) ? 0 : x; }), -1);
  }
  return arrays.added(product([&](double x) { return square(is_subnormal(x) ? least : x); }), product(square),
                      -1);
}

}  // namespace

std::optional<NumberFormat> narrowing_of(const Step& step, const UnitRow* row,
                                         std::span<const Estimate> factors) {
  const std::optional<NumberFormat>& chosen = step.assumptions().machine.operands;
  if (row == nullptr) return chosen;
  const auto is_held = [&](const Estimate& factor) {
    return (row->operands.bits == 8 && factor.is_fp8) || has_only_values_of(factor, row->operands);
  };
  // Unless the profile says so, only f32 is narrowed, to TF32.
  const bool narrows = (chosen || row->operands.bits > 16) && !std::ranges::all_of(factors, is_held);
  return narrows ? std::optional(row->operands) : std::nullopt;
}

const UnitRow* row_for_product(const Step& step, std::span<const Estimate> factors) {
  const Emulated& machine = step.assumptions().machine;
  if (!machine.unit || step.storage().precision > 24) return nullptr;
  const auto row_of = [&](const NumberFormat& format) { return emulated::find_row(*machine.unit, format); };
  if (machine.operands) return row_of(*machine.operands);
  if (std::ranges::all_of(factors, may_be_fp8)) {
    for (const DType dtype : {f8e4m3fn, f8e4m3fnuz}) {
      if (const UnitRow* row = row_of(dtype)) return row;
    }
  }
  if (step.is_narrow()) return row_of(step.storage());
  for (const DType dtype : {bf16, f16}) {
    const auto is_held = [&](const Estimate& factor) { return has_only_values_of(factor, dtype); };
    if (row_of(dtype) != nullptr && std::ranges::all_of(factors, is_held)) return row_of(dtype);
  }
  return row_of(NumberFormat::tf32);
}

/// Each term is cut toward zero at a place d, F bits below the larger of the total so far and its block's
/// largest term. In a random order that has a mean square of about M^2 = S^2/3 + Q/3 (see `with_sum_error`).
/// A term that has bits below d loses d/2 on average, against its own sign. So k of them add a noise of
/// d sqrt(k/3), and a bias of d/2 times the excess N of one sign. Each block's total is then cut toward zero
/// too, which loses up to half a last place of a total whose mean is S/2.
UnitError error_on_unit(const Step& step, const UnitRow& row, std::span<const Tensor> factors,
                        const Tensor& sums, const Tensor& squares, double count,
                        const std::optional<Tensor>& ordered) {
  const Arrays& arrays = step.arrays();
  const auto signs = [&](const Tensor& x) {
    return arrays.each(x, [](double a) { return a > 0 ? 1.0 : a < 0 ? -1.0 : 0.0; });
  };
  const int restart = step.assumptions().machine.restart;
  const double parts = restart > 0 ? std::ceil(count / restart) : 1, blocks = std::ceil(count / row.block);
  const double place = row.fraction_bits > 0 ? std::ldexp(binade_start, -row.fraction_bits) : 0;
  // A total that is aligned as coarsely as it is kept loses bits only when it grows past a power of two.
  const double lost_share = std::max(0.25, 1 - std::ldexp(1, row.precision - 1 - row.fraction_bits));
  const double last_place = row.truncates() ? std::ldexp(binade_start, 1 - row.precision) * lost_share : 0;
  // One instruction may have two blocks, and with a result in f16 it holds its total in that between them.
  const bool is_one_instruction = row.f16_floor && count > row.block + 1 && count <= 2 * row.block + 1 &&
                                  step.stored().precision == format_of(f16).precision;
  const double between_blocks = is_one_instruction ? typical_rounding * step.stored().unit() : 0;
  const double product_range = std::ldexp(1, 2 * row.operands.precision);
  const double ordered_unit = typical_rounding * step.working().unit() * std::sqrt(count);

  const std::vector<double> sum = sums.values(), q = squares.values(), none(sum.size());
  const std::vector<double> excess =
      place > 0 ? step.apply({signs(factors[0]), signs(factors[1])}).values() : none;
  const std::optional<Tensor> subnormals = by_subnormals(step, row, factors);
  const std::vector<double> tiny = subnormals ? subnormals->values() : none,
                            walked = ordered ? ordered->values() : none;
  std::vector<double> sigma(sum.size());
  double along = 0, length = 0;
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (!(q[i] > 0) || !std::isfinite(q[i])) continue;
    const double mean_total = std::sqrt(square(sum[i] / parts) / 4 + q[i] / parts / 12);
    // The real order may be worse, up to that in which all terms of one sign come first.
    const double sorted = (std::sqrt(count * q[i]) + std::abs(sum[i])) / std::sqrt(12.0);
    const double in_order = std::min(walked[i] / ordered_unit, sorted), term = std::sqrt(q[i] / count);
    const double raised = row.flushes() ? 0 : std::abs(tiny[i]) / blocks;
    const double largest =
        std::max(std::sqrt(square(sum[i] / parts) / 3 + q[i] / parts / 3 + raised), in_order / parts);
    const double d = place * largest;
    // A product of two short numbers has no bits below d, unless it is small.
    const double cut_share = d / (d + term / product_range);
    const double noise = square(d) * cut_share * count / 3 + square(last_place * largest) * blocks / 3;
    const double bias = d / 2 * cut_share * std::max(std::abs(excess[i]), in_order / term) +
                        last_place / 2 * blocks * std::max(mean_total, largest / 2) +
                        (row.flushes() ? std::abs(tiny[i]) : 0);
    sigma[i] = std::sqrt(noise + square(bias) + square(between_blocks * largest));
    along += bias * std::abs(sum[i]) / q[i];
    length += square(sum[i]) / q[i];
  }
  return {Tensor::of(sums.shape(), sigma, f64), length > 0 ? std::min(along / length, 1.0) : 0};
}

void follow_units(const Step& step, Estimate& result) {
  double inherited = 0;
  bool has_fp8 = false;
  for (const Estimate& operand : step.operands) {
    inherited = std::max(inherited, operand.shrinkage);
    has_fp8 = has_fp8 || operand.is_fp8;
  }
  result.shrinkage = inherited + (contracts(step.primitive) ? result.shrinkage : 0);
  const bool casts = std::holds_alternative<p::Cast>(step.primitive);
  const bool scales = step.primitive == Primitive(p::Zip{p::Binary::mul}) ||
                      step.primitive == Primitive(p::Zip{p::Binary::div});
  result.is_fp8 =
      size_of(step.type.dtype) == 1 || (has_fp8 && (casts || scales || only_moves(step.primitive)));
}

}  // namespace halfulp::checking
