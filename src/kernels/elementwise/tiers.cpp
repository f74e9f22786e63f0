#include "kernels/elementwise/tiers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/estimates.hpp"
#include "kernels/elementwise/precise.hpp"
#include "spec/spec.hpp"
#include "spec/unary.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::elementwise {
namespace {

using primitive::Unary;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

void add_to(std::atomic<std::int64_t> TierCounts::* tier, std::size_t settled, const Context& context) {
  if (context.tiers != nullptr && settled != 0) context.tiers->*tier += static_cast<std::int64_t>(settled);
}

std::byte* element(void* elements, DType dtype, std::size_t position) {
  return static_cast<std::byte*>(elements) + position * size_of(dtype);
}

Source from(Source source, std::size_t position) { return {source.at(position), source.index_mask}; }

bool outside(spec::Reals domain, double x) { return !(x >= domain.low && x <= domain.high); }

/// Past this the first tier declines, and the result overflows every dtype that it serves.
double overflow_threshold(Unary function) {
  return function == Unary::exp || function == Unary::expm1 ? largest_exp_argument : infinity;
}

/// The last tier's latest result for a first operand of each sign. What it gets in bulk is mostly one value,
/// such as an infinity.
class Latest {
 public:
  template <class Compute>
  double of(double x, double y, const Compute& compute) {
    auto& latest = by_sign_[std::signbit(x) ? 1 : 0];
    const Arguments arguments{std::bit_cast<std::uint64_t>(x), std::bit_cast<std::uint64_t>(y)};
    if (!latest || latest->first != arguments) latest.emplace(arguments, compute());
    return latest->second;
  }

 private:
  using Arguments = std::pair<std::uint64_t, std::uint64_t>;
  std::optional<std::pair<Arguments, double>> by_sign_[2];
};

/// The second and last tiers, on at most a chunk. `specified(i)` gives element i the slow way, and
/// `is_nan(i)` says whether that would only give NaN.
template <class IsNan, class Specified>
void round_precisely(Kernel precise, const Source* operands, DType dtype, void* result, std::size_t count,
                     const Context& context, const IsNan& is_nan, const Specified& specified) {
  alignas(64) double rounded[chunk];
  std::uint32_t misses[chunk];
  std::size_t missed = 0;
  if (dtype == f64) {
    const bool in_place = count % block == 0;
    auto* values = in_place ? static_cast<double*>(result) : rounded;
    precise(operands, values, count);
    missed = find_nans(context.kernels, values, count, misses);
    if (!in_place) std::memcpy(result, values, count * sizeof(double));
  } else {
    // A subnormal double has a larger relative error, but all of them round to zero.
    precise(operands, rounded, count);
    missed = narrow_if_decided(context.kernels, dtype, rounded, 0x1p-53, result, count, misses);
  }

  const std::uint64_t nan_bits = missed == 0 ? 0 : encode_float(not_a_number, dtype);
  std::size_t slow = 0;
  for (const std::uint32_t i : std::span(misses, missed)) {
    const bool known = is_nan(i);
    store_bits(element(result, dtype, i), size_of(dtype),
               known ? nan_bits : encode_float(specified(i), dtype));
    slow += known ? 0 : 1;
  }
  add_to(&TierCounts::second, count - slow, context);
  add_to(&TierCounts::last, slow, context);
}

void round_function_precisely(Unary function, Source x, DType dtype, void* result, std::size_t count,
                              const Context& context) {
  const spec::Reals domain = spec::record_of(function).reals;
  Latest latest;
  round_precisely(
      precise_kernel(context.kernels, function), &x, dtype, result, count, context,
      [&](std::size_t i) { return outside(domain, *x.at(i)); },
      [&](std::size_t i) {
        return latest.of(*x.at(i), 0, [&] { return spec::unary(function, *x.at(i), dtype); });
      });
}

void round_chunk(Unary function, Source x, DType dtype, void* result, std::size_t count,
                 const Context& context) {
  const spec::Reals domain = spec::record_of(function).reals;
  alignas(64) double values[chunk];
  if (std::all_of(x.at(0), x.at(count - 1) + 1, [=](double each) { return outside(domain, each); })) {
    std::fill_n(values, count, not_a_number);
    narrow(context.kernels, dtype, values, result, count);
    return add_to(&TierCounts::first, count, context);
  }
  const Estimate estimate = dtype == f64 ? Estimate{} : estimate_of(context.kernels, function);
  if (estimate.kernel == nullptr) return round_function_precisely(function, x, dtype, result, count, context);

  std::uint32_t misses[chunk];
  estimate.kernel(&x, values, count);
  const std::size_t undecided =
      narrow_if_decided(context.kernels, dtype, values, estimate.error, result, count, misses);
  const std::uint64_t nan_bits = undecided == 0 ? 0 : encode_float(not_a_number, dtype);
  const std::uint64_t overflow_bits = undecided == 0 ? 0 : encode_float(infinity, dtype);
  const double threshold = overflow_threshold(function);
  const std::size_t size = size_of(dtype);
  std::size_t missed = 0;
  for (const std::uint32_t i : std::span(misses, undecided)) {
    if (outside(domain, *x.at(i))) {
      store_bits(element(result, dtype, i), size, nan_bits);
    } else if (*x.at(i) > threshold) {
      store_bits(element(result, dtype, i), size, overflow_bits);
    } else {
      misses[missed++] = i;
    }
  }
  add_to(&TierCounts::first, count - missed, context);
  if (missed == 0) return;
  if (missed == count) return round_function_precisely(function, x, dtype, result, count, context);

  alignas(64) std::byte redone[chunk * sizeof(float)];
  for (std::size_t k = 0; k < padded(missed); ++k) values[k] = *x.at(misses[std::min(k, missed - 1)]);
  round_function_precisely(function, {values}, dtype, redone, missed, context);
  for (std::size_t k = 0; k < missed; ++k) {
    store_bits(element(result, dtype, misses[k]), size, load_bits(element(redone, dtype, k), size));
  }
}

}  // namespace

void round_function(Unary function, Source x, DType dtype, void* result, std::size_t count,
                    const Context& context) {
  for (std::size_t done = 0; done < count; done += chunk) {
    round_chunk(function, from(x, done), dtype, element(result, dtype, done), std::min(chunk, count - done),
                context);
  }
}

void round_function(primitive::Binary function, Source a, Source b, DType dtype, void* result,
                    std::size_t count, const Context& context) {
  const Kernel precise = precise_kernel(context.kernels, function);
  const bool is_power = function == primitive::Binary::pow;
  if (count == 1) b = Source::repeating(b.data);
  // The square of a narrower float is exact in f64, and often a tie, which no rounding test could settle.
  const bool exact = is_power && dtype != f64 && b.repeats() && *b.at(0) == 2;
  Latest latest;
  for (std::size_t done = 0; done < count; done += chunk) {
    const Source operands[] = {from(a, done), from(b, done)};
    const std::size_t length = std::min(chunk, count - done);
    if (exact) {
      alignas(64) double squares[chunk];
      precise(operands, squares, length);
      narrow(context.kernels, dtype, squares, element(result, dtype, done), length);
      continue;
    }
    const auto is_nan = [&](std::size_t i) {
      const double x = *operands[0].at(i);
      const double y = *operands[1].at(i);
      return is_power && ((std::isnan(x) && y != 0) || (x < 0 && std::isfinite(x) && y != std::trunc(y)));
    };
    round_precisely(precise, operands, dtype, element(result, dtype, done), length, context, is_nan,
                    [&](std::size_t i) {
                      const double x = *operands[0].at(i);
                      const double y = *operands[1].at(i);
                      return latest.of(x, y, [&] { return spec::binary(function, x, y, dtype); });
                    });
  }
}

}  // namespace halfulp::kernels::elementwise
