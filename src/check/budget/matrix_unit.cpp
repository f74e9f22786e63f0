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

UnitSums::UnitSums(const Step& step, const UnitRow& row, std::span<const Tensor> factors, const Tensor& sums,
                   const Tensor& squares, double count, const std::optional<Tensor>& ordered)
    : row_(row),
      sums_(sums),
      squares_(squares),
      subnormals_(by_subnormals(step, row, factors)),
      ordered_(ordered),
      count_(count),
      walk_(typical_rounding * step.working().unit() * std::sqrt(count)) {
  const auto signs = [&](const Tensor& x) {
    return step.arrays().each(x, [](double a) { return a > 0 ? 1.0 : a < 0 ? -1.0 : 0.0; });
  };
  if (row.fraction_bits > 0) excess_ = step.apply({signs(factors[0]), signs(factors[1])});
  const int restart = step.assumptions().machine.restart;
  parts_ = restart > 0 ? std::ceil(count / restart) : 1;
  // One instruction may have two blocks, and with a result in f16 it holds its total in that between them.
  const bool is_one_instruction = row.f16_floor && count > row.block && count <= 2 * row.block &&
                                  step.stored().precision == format_of(f16).precision;
  between_blocks_ = is_one_instruction ? typical_rounding * step.stored().unit() : 0;
}

/// Each term is cut toward zero at a place d, F bits below the larger of the total so far and its block's
/// largest term. In a random order that has a mean square of about M^2 = S^2/3 + Q/3 (see `with_sum_error`),
/// and a start from c adds c^2 + c S. A term that has bits below d loses d/2 on average, against its own
/// sign. So k of them add a noise of d sqrt(k/3), and a bias of d/2 times the excess N of one sign. Each
/// block's total is then cut toward zero too, which loses up to half a last place of a total whose mean is
/// c + S/2.
UnitError UnitSums::error(const std::optional<Tensor>& addend) const {
  const double blocks = std::ceil(count_ / row_.block);
  const double place = row_.fraction_bits > 0 ? std::ldexp(binade_start, -row_.fraction_bits) : 0;
  // A total that is aligned as coarsely as it is kept loses bits only when it grows past a power of two.
  const double lost_share = std::max(0.25, 1 - std::ldexp(1, row_.precision - 1 - row_.fraction_bits));
  const double last_place = row_.truncates() ? std::ldexp(binade_start, 1 - row_.precision) * lost_share : 0;
  const double product_range = std::ldexp(1, 2 * row_.operands.precision);

  const std::vector<double> sum = sums_.values(), q = squares_.values();
  const auto or_zeros = [&](const std::optional<Tensor>& x) {
    return x ? x->values() : std::vector<double>(sum.size());
  };
  const std::vector<double> excess = or_zeros(excess_), tiny = or_zeros(subnormals_),
                            walked = or_zeros(ordered_), start = or_zeros(addend);
  std::vector<double> sigma(sum.size());
  double along = 0, length = 0;
  for (std::size_t i = 0; i < sum.size(); ++i) {
    const double c = start[i], all_squares = q[i] + square(c), part = sum[i] / parts_;
    if (!(all_squares > 0) || !std::isfinite(all_squares)) continue;
    // Only the first part has the addend, and it may as well come last.
    const double started = std::max(square(c) + c * part, 0.0) / parts_;
    const double mean_total = std::sqrt(square(part) / 4 + q[i] / parts_ / 12 + started);
    // The real order may be worse, up to that in which all terms of one sign come first.
    const double sorted = (std::sqrt(count_ * q[i]) + std::abs(sum[i])) / std::sqrt(12.0);
    const double in_order = std::min(walked[i] / walk_, sorted), term = std::sqrt(q[i] / count_);
    const double raised = row_.flushes() ? 0 : std::abs(tiny[i]) / blocks;
    const double largest = std::max({std::sqrt(square(part) / 3 + q[i] / parts_ / 3 + raised + started),
                                     in_order / parts_, std::abs(c) / std::sqrt(blocks)});
    const double d = place * largest;
    // A product of two short numbers has no bits below d, unless it is small.
    const double cut_share = term > 0 ? d / (d + term / product_range) : 0;
    // The addend has all its bits, and is cut with the first block.
    const double noise =
        square(d) * (cut_share * count_ + (c != 0 ? 1 : 0)) / 3 + square(last_place * largest) * blocks / 3;
    const double bias = d / 2 * cut_share * std::max(std::abs(excess[i]), term > 0 ? in_order / term : 0) +
                        last_place / 2 * blocks * std::max(mean_total, largest / 2) +
                        (row_.flushes() ? std::abs(tiny[i]) : 0);
    sigma[i] = std::sqrt(noise + square(bias) + square(between_blocks_ * largest));
    along += bias * std::abs(sum[i] + c) / all_squares;
    length += square(sum[i] + c) / all_squares;
  }
  return {Tensor::of(addend.value_or(sums_).shape(), sigma, f64),
          length > 0 ? std::min(along / length, 1.0) : 0};
}

Tensor UnitSums::cost_of(const Tensor& addend) const {
  const std::vector<double> without = error({}).sigma.values();
  std::vector<double> cost = error(addend).sigma.values();
  for (std::size_t i = 0; i < cost.size(); ++i) {
    const double more = std::max(square(cost[i]) - square(without[i]), 0.0);
    cost[i] = std::isfinite(more) ? std::sqrt(more) : 0;
  }
  return Tensor::of(addend.shape(), cost, f64);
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
