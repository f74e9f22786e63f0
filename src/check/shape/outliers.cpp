#include "check/shape/outliers.hpp"

#include <algorithm>
#include <cmath>

namespace halfulp::checking {
namespace {

/// A part may be this many times as far out as the furthest part of any member. The margin is for backends
/// that round at only some of the members' steps, and so spread their errors otherwise.
constexpr double margin = 2;
/// No member's furthest part counts as less than this. One rounding alone can be sqrt(3) times its mean.
constexpr double least_spread = 1.3;
constexpr std::int64_t run_length = 16, tile_side = 8;

double square(double x) { return x * x; }

/// One way to cut a tensor into parts: the part of each element.
struct Parts {
  std::vector<std::uint32_t> of;
  std::size_t count = 0;

  template <class PartOf>
  Parts(std::size_t size, const PartOf& part_of) : of(size) {
    for (std::size_t i = 0; i < size; ++i) {
      of[i] = static_cast<std::uint32_t>(part_of(static_cast<std::int64_t>(i)));
      count = std::max<std::size_t>(count, of[i] + 1);
    }
  }

  template <class Term>
  Elements sums(const Term& term) const {
    Elements totals(count);
    for (std::size_t i = 0; i < of.size(); ++i) totals[of[i]] += term(i);
    return totals;
  }
  Elements squares(const Errors& errors, std::span<const double> x) const {
    return sums([&](std::size_t i) { return square(x[i] * errors.weight[i]); });
  }
};

/// Rows without any error were copied or are zero, and tell nothing of the arithmetic.
double median_level(const Errors& errors, const Elements& spread, const Parts& rows) {
  const Elements got = rows.squares(errors, errors.error);
  const Elements expected = rows.sums([&](std::size_t i) { return spread[i] * square(errors.weight[i]); });
  Elements levels;
  for (std::size_t row = 0; row < rows.count; ++row) {
    if (got[row] > 0 && expected[row] > 0) levels.push_back(got[row] / expected[row]);
  }
  if (levels.size() < 4) return 1;
  const auto middle = levels.begin() + std::ssize(levels) / 2;
  std::nth_element(levels.begin(), middle, levels.end());
  return std::sqrt(*middle);
}

/// How far the members' own parts stand out. Each is left out of the variance that it is held to.
double furthest_member(const Errors& errors, const Parts& parts, const Elements& allowed, double level) {
  const auto members = static_cast<double>(errors.members.size());
  double furthest = square(least_spread);
  for (std::size_t m = 0; m < errors.members.size(); ++m) {
    const Elements squares = parts.squares(errors, errors.member(m));
    for (std::size_t part = 0; part < parts.count; ++part) {
      const double own = square(level) * squares[part];
      if (own > 0)
        furthest = std::max(furthest, own / std::max(allowed[part] - own / members, allowed[part] / 4));
    }
  }
  return std::sqrt(furthest);
}

void examine(const Errors& errors, std::span<const double> from_exact, const Parts& parts, double level,
             Outliers& outliers) {
  if (parts.count < 2) return;
  Elements got = parts.squares(errors, errors.error);
  if (!from_exact.empty()) {
    std::ranges::transform(got, parts.squares(errors, from_exact), got.begin(),
                           [](double a, double b) { return std::min(a, b); });
  }
  const Elements allowed =
      parts.sums([&](std::size_t i) { return outliers.variance[i] * square(errors.weight[i]); });
  double worst = 0;
  for (std::size_t part = 0; part < parts.count; ++part) {
    if (got[part] > 0) worst = std::max(worst, std::sqrt(got[part] / allowed[part]));
  }
  double limit = margin * least_spread;
  if (worst > limit) limit = margin * furthest_member(errors, parts, allowed, level);
  if (worst * outliers.limit > outliers.worst * limit) outliers.worst = worst, outliers.limit = limit;
}

}  // namespace

Outliers outliers_in(const Errors& errors, const NumberFormat& format, bool is_gradient,
                     std::span<const double> from_exact) {
  const std::size_t size = errors.error.size();
  Elements spread(size);
  for (std::size_t m = 0; m < errors.members.size(); ++m) {
    const std::span<const double> member = errors.member(m);
    for (std::size_t i = 0; i < size; ++i)
      spread[i] += square(member[i]) / static_cast<double>(errors.members.size());
  }
  const std::int64_t columns = errors.shape.empty() ? 1 : errors.shape.back();
  const Parts rows(size, [&](std::int64_t i) { return i / columns; });
  const Parts runs(size, [](std::int64_t i) { return i / run_length; });

  Outliers outliers;
  outliers.own_level = median_level(errors, spread, rows.count >= 8 && columns >= 8 ? rows : runs);
  outliers.variance.resize(size);
  const Elements doubt = errors.doubt ? errors.doubt->values() : Elements(size);
  // A fused backward reads a rounded output. Where its terms cancel, it errs about as eager code does, and in
  // rows of small values as in others.
  const double level = std::max(outliers.own_level, is_gradient ? 0.4 : 0),
               least_share = is_gradient ? 1.0 / 16 : 0x1p-24;
  const Elements row_spread =
      rows.sums([&](std::size_t i) { return spread[i] / static_cast<double>(columns); });
  for (std::size_t i = 0; i < size; ++i) {
    if (errors.weight[i] == 0) continue;
    // Small elements may have the noise of typical ones, but no more than eager code makes in their own row:
    // else a row of small values could be anything.
    const double typical = 1 / square(errors.weight[i]);
    const double eager =
        std::max({spread[i], std::min(4 * row_spread[rows.of[i]], typical), typical * least_share});
    const double own = std::min(square(level) * typical, square(std::max(level, 1.0)) * eager);
    outliers.variance[i] = std::max(own, square(format.ulp(errors.centre[i])) / 12) + 2 * square(doubt[i]);
  }

  examine(errors, from_exact, rows, level, outliers);
  examine(errors, from_exact, runs, level, outliers);
  const std::int64_t across = (columns + tile_side - 1) / tile_side;
  const auto tile_of = [&](std::int64_t i) {
    return i / columns / tile_side * across + i % columns / tile_side;
  };
  examine(errors, from_exact, Parts(size, tile_of), level, outliers);
  auto stride = static_cast<std::int64_t>(size);
  for (const std::int64_t extent : errors.shape) {
    stride /= extent;
    if (extent > 1 && extent < static_cast<std::int64_t>(size))
      examine(errors, from_exact, Parts(size, [&](std::int64_t i) { return i / stride % extent; }), level,
              outliers);
  }
  return outliers;
}

}  // namespace halfulp::checking
