#include "check/shape/outliers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/budget/arrays.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::checking {
namespace {

/// A part may be this many times as far out as the furthest part of any member. The margin is for backends
/// that round at only some of the members' steps, and so spread their errors otherwise.
constexpr double margin = 2;
/// No member's furthest part counts as less than this. One rounding alone can be sqrt(3) times its mean.
constexpr double least_spread = 1.3;
constexpr std::int64_t run_length = 16, tile_side = 8;

double square(double x) { return x * x; }

/// One way to cut a tensor into parts.
struct Parts {
  /// Each `run` of elements goes to the next of `count` parts, and after the last to the first again.
  std::int64_t run, count;
  /// If not zero, the parts are instead the tiles of a matrix of so many columns.
  std::int64_t tiled_columns = 0;

  static Parts runs_of(std::int64_t length, std::int64_t size) {
    return {length, (size + length - 1) / length};
  }
  static Parts tiles_of(std::int64_t columns, std::int64_t size) {
    return {tile_side, runs_of(tile_side, columns).count * runs_of(tile_side, size / columns).count, columns};
  }

  /// Of the `term` of each position and its weight.
  template <class Term>
  Elements sums(const Errors& errors, const Term& term) const {
    const std::int64_t size = std::ssize(errors.weight);
    const auto from = [term, weight = errors.weight.data()](std::int64_t first) {
      return [=](std::int64_t i) { return term(first + i, weight[first + i]); };
    };
    const auto add_row = [&](Elements& totals, std::int64_t first) {
      for_lanes(std::ssize(totals),
                [to = totals.data(), of = from(first)](std::int64_t i) { to[i] += of(i); });
    };
    Elements totals(count), band(tiled_columns);
    on_vectors([&] {
      if (tiled_columns > 0) {
        for (std::int64_t first = 0, part = 0; first < size;) {
          std::ranges::fill(band, 0);
          for (std::int64_t row = 0; row < tile_side && first < size; ++row, first += tiled_columns)
            add_row(band, first);
          for (std::int64_t j = 0; j < tiled_columns; j += tile_side, ++part)
            totals[part] = std::accumulate(&band[j], &band[j] + std::min(tile_side, tiled_columns - j), 0.0);
        }
      } else if (run == 1) {
        for (std::int64_t first = 0; first < size; first += count) add_row(totals, first);
      } else {
        for (std::int64_t first = 0, part = 0; first < size;
             first += run, part = part + 1 < count ? part + 1 : 0)
          totals[part] += sum_of(std::min(run, size - first), from(first));
      }
    });
    return totals;
  }
  [[gnu::noinline]] Elements squares(const Errors& errors, std::span<const double> x) const {
    return sums(errors, [x = x.data()](std::int64_t i, double weight) { return square(x[i] * weight); });
  }
  Elements variances(const Errors& errors, std::span<const double> x) const {
    return sums(errors, [x = x.data()](std::int64_t i, double weight) { return x[i] * square(weight); });
  }
  bool operator==(const Parts&) const = default;
};

/// Rows without any error were copied or are zero, and tell nothing of the arithmetic.
double median_level(const Errors& errors, const Parts& rows) {
  const Elements got = rows.squares(errors, errors.error),
                 expected = rows.squares(errors, doubles_of(*errors.spread));
  Elements levels;
  for (std::int64_t row = 0; row < rows.count; ++row) {
    if (got[row] > 0 && expected[row] > 0) levels.push_back(got[row] / expected[row]);
  }
  if (levels.size() < 4) return 1;
  const auto middle = levels.begin() + std::ssize(levels) / 2;
  std::nth_element(levels.begin(), middle, levels.end());
  return std::sqrt(*middle);
}

Elements variances_of(const Errors& errors, const NumberFormat& format, double level, double least_share) {
  const std::int64_t size = std::ssize(errors.error),
                     columns = errors.shape.empty() ? 1 : errors.shape.back();
  Elements variances = errors.doubt ? elements_in(*errors.doubt) : Elements(size);
  parallel_for(size / columns, 1 + part_size / columns, [&](std::int64_t begin, std::int64_t end) {
    on_vectors([&] {
      for (std::int64_t first = begin * columns; first < end * columns; first += columns) {
        const double *spread = &doubles_of(*errors.spread)[first], *weight = &errors.weight[first];
        const double of_row =
            sum_of(columns, [=](std::int64_t i) { return square(spread[i]); }) / static_cast<double>(columns);
        for_lanes(columns, [=, centre = &errors.centre[first], out = &variances[first]](std::int64_t i) {
          // Small elements may have the noise of typical ones, but no more than eager code makes in their own
          // row: else a row of small values could be anything.
          const double typical = 1 / square(weight[i]), doubt = out[i];
          const double eager =
              std::max(std::max(square(spread[i]), std::min(4 * of_row, +typical)), typical * least_share);
          const double own = std::min(square(level) * typical, square(std::max(+level, 1.0)) * eager);
          const double variance =
              std::max(+own, square(format.ulp(centre[i])) * (1.0 / 12)) + 2 * square(doubt);
          out[i] = weight[i] == 0 ? 0 : variance;
        });
      }
    });
  });
  return variances;
}

/// How far one way of cutting makes a part stand out.
struct Standing {
  Parts parts;
  Elements allowed;
  /// The squares of that, for the backend and for the furthest member.
  double worst = 0, furthest = square(least_spread);

  void find_worst(const Errors& errors, std::span<const double> variance,
                  std::span<const double> from_exact) {
    Elements got = parts.squares(errors, errors.error);
    if (!from_exact.empty()) {
      std::ranges::transform(got, parts.squares(errors, from_exact), got.begin(),
                             [](double a, double b) { return std::min(a, b); });
    }
    allowed = parts.variances(errors, variance);
    for (std::int64_t part = 0; part < parts.count; ++part) {
      if (got[part] > 0) worst = std::max(worst, got[part] / allowed[part]);
    }
  }
  bool needs_members() const { return worst > square(margin * least_spread); }

  /// A member is left out of the variance that it is held to.
  void add_member(const Errors& errors, std::span<const double> member, double level) {
    const auto members = static_cast<double>(errors.members.size());
    const Elements squares = parts.squares(errors, member);
    for (std::int64_t part = 0; part < parts.count; ++part) {
      const double own = square(level) * squares[part];
      if (own > 0)
        furthest = std::max(furthest, own / std::max(allowed[part] - own / members, allowed[part] / 4));
    }
  }
};

}  // namespace

Outliers outliers_in(const Errors& errors, const NumberFormat& format, bool is_gradient,
                     std::span<const double> from_exact) {
  const std::int64_t size = std::ssize(errors.error),
                     columns = errors.shape.empty() ? 1 : errors.shape.back();
  const Parts rows = Parts::runs_of(columns, size), runs = Parts::runs_of(run_length, size);
  Outliers outliers;
  outliers.own_level = median_level(errors, rows.count >= 8 && columns >= 8 ? rows : runs);
  // A fused backward reads a rounded output. Where its terms cancel, it errs about as eager code does, and in
  // rows of small values as in others.
  const double level = std::max(outliers.own_level, is_gradient ? 0.4 : 0);
  outliers.variance = variances_of(errors, format, level, is_gradient ? 1.0 / 16 : 0x1p-24);

  std::vector<Standing> ways;
  const auto add = [&](const Parts& parts) {
    if (parts.count > 1 && std::ranges::find(ways, parts, &Standing::parts) == ways.end())
      ways.push_back({parts});
  };
  add(rows);
  add(runs);
  add(Parts::tiles_of(columns, size));
  std::int64_t stride = size;
  for (const std::int64_t extent : errors.shape) {
    stride /= extent;
    if (extent < size) add({stride, extent});
  }
  const auto for_ways = [&](const auto& visit) {
    parallel_for(std::ssize(ways), size > part_size ? 1 : std::ssize(ways),
                 [&](std::int64_t begin, std::int64_t end) {
                   std::for_each(ways.begin() + begin, ways.begin() + end, visit);
                 });
  };
  for_ways([&](Standing& way) { way.find_worst(errors, outliers.variance, from_exact); });
  for (std::size_t m = 0; m < errors.members.size() && std::ranges::any_of(ways, &Standing::needs_members);
       ++m) {
    const Elements member = errors.member(m);
    for_ways([&](Standing& way) {
      if (way.needs_members()) way.add_member(errors, member, level);
    });
  }
  for (const Standing& way : ways) {
    const double worst = std::sqrt(way.worst), limit = margin * std::sqrt(way.furthest);
    if (worst * outliers.limit > outliers.worst * limit) outliers.worst = worst, outliers.limit = limit;
  }
  return outliers;
}

}  // namespace halfulp::checking
