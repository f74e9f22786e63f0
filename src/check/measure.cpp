// Holds one tensor against its budget.
#include "check/measure.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "check/discrete.hpp"
#include "check/ties.hpp"
#include "check/yardstick.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

/// The ensemble has no worst case. This far past the limit, an error is taken to be beyond it.
constexpr double gross = 256;
constexpr std::size_t histogram_bins = 24;

/// A sum of squares that cannot overflow.
class Norm {
 public:
  void add(double x) {
    if (std::abs(x) <= 0x1p400) [[likely]] {
      plain_ += square(x);
    } else {
      large_ += square(x * 0x1p-600);
    }
  }
  void add(const Norm& other) {
    plain_ += other.plain_;
    large_ += other.large_;
  }
  double over(const Norm& whole) const {
    const double part = root();
    return part == 0 ? 0 : part / whole.root();
  }

 private:
  static double square(double x) { return x * x; }
  double root() const { return large_ > 0 ? std::sqrt(large_) * 0x1p600 : std::sqrt(plain_); }
  double plain_ = 0, large_ = 0;
};

struct Tally {
  std::int64_t numbers = 0, counted = 0, unjudged = 0, beyond = 0, specials = 0;
  bool same_as_exact = true, all_rounded_right = true, has_nan = false;
  /// Sums over the counted elements of z and of the reference r, both in units of the expected error.
  double zz = 0, zr = 0, rr = 0, uncut_rr = 0, signed_z = 0;
  Norm size, local, inherited, total;
  double largest_value = 0, largest_error = 0;
  std::array<std::int64_t, histogram_bins> histogram{};
  double most_used = -1, its_budget = 0;
  std::int64_t its_position = 0;

  void add(const Tally& other) {
    counted += other.counted, unjudged += other.unjudged, beyond += other.beyond, specials += other.specials;
    numbers += other.numbers;
    largest_value = std::max(largest_value, other.largest_value);
    largest_error = std::max(largest_error, other.largest_error);
    has_nan = has_nan || other.has_nan;
    same_as_exact = same_as_exact && other.same_as_exact;
    all_rounded_right = all_rounded_right && other.all_rounded_right;
    zz += other.zz, zr += other.zr, rr += other.rr, uncut_rr += other.uncut_rr, signed_z += other.signed_z;
    size.add(other.size), local.add(other.local), inherited.add(other.inherited), total.add(other.total);
    for (std::size_t bin = 0; bin < histogram_bins; ++bin) histogram[bin] += other.histogram[bin];
    note(other.most_used, other.its_budget, other.its_position);
  }
  void note(double used, double budget, std::int64_t position) {
    if (used <= most_used) return;
    most_used = used;
    its_budget = budget;
    its_position = position;
  }
};

struct Sample {
  double got, centre, exact, uncut, worst, sigma;
};

class Judge {
 public:
  explicit Judge(const Evidence& evidence)
      : precision_(evidence.dtype),
        largest_(format_of(evidence.dtype).largest),
        least_sigma_(typical_rounding * evidence.pass.arithmetic.stored(evidence.dtype).unit()),
        deep_(evidence.deep),
        is_gradient_(evidence.is_gradient),
        excuses_nan_(evidence.pass.arithmetic.one_pass_variance),
        // Past a near tie, `exact` and the reference may each be right, and a mixture of them wrong.
        trusts_exact_(evidence.pass.care != Care::quick && evidence.estimate.jumps != Jumps::followed) {}

  void add(const Sample& x, std::int64_t position, Tally& tally) const {
    const bool same = std::bit_cast<std::uint64_t>(x.got) == std::bit_cast<std::uint64_t>(x.exact) ||
                      (std::isnan(x.got) && std::isnan(x.exact));
    tally.same_as_exact = tally.same_as_exact && same;
    const double error = x.got - x.centre;
    if (!std::isfinite(error)) return add_special(x, same, position, tally);

    const double sigma = std::max(x.sigma, least_sigma_ * std::abs(x.centre));
    const double worst = deep_ ? infinity : x.worst * (1 + 0x1p-20);
    const double budget = std::min(worst, z_limit * sigma);
    double size = std::abs(error);
    // What `exact` gives is honest, however far an overflow on the way has taken it.
    if (same && trusts_exact_ && size > std::min(worst, rms_z_limit * sigma)) size = std::min(worst, sigma);
    const double ulps = size / precision_.ulp(x.centre);
    const int exponent = static_cast<int>((std::bit_cast<std::uint64_t>(ulps) - 1) >> 52) - 1021;
    ++tally.histogram[ulps <= 0.5 ? 0 : std::min<std::size_t>(exponent, histogram_bins - 1)];
    tally.all_rounded_right = tally.all_rounded_right && (same || (ulps <= 0.5 && (x.got != 0 || size == 0)));
    tally.largest_value = std::max(tally.largest_value, std::abs(x.centre));
    tally.largest_error = std::max(tally.largest_error, size);
    tally.size.add(x.centre);
    tally.local.add(error);
    if (std::isfinite(x.uncut)) {
      tally.inherited.add(x.centre - x.uncut);
      tally.total.add(x.got - x.uncut);
    }
    if (budget == infinity) {
      ++tally.unjudged;
      return;
    }
    ++tally.numbers;
    tally.beyond += size > worst ? 1 : 0;
    // One honest rounding can fill its worst case, so that counts only once it is exceeded.
    tally.note(size == 0 ? 0 : size / (size > worst ? budget : z_limit * sigma), budget, position);
    if (size == 0 && x.centre == 0) return;
    const double per_sigma = 1 / std::max(sigma, 0x1p-1022), z = std::copysign(size * per_sigma, error);
    const double r = x.centre * per_sigma, uncut_r = x.uncut * per_sigma;
    ++tally.counted;
    tally.zz += z * z;
    tally.zr += z * r;
    tally.rr += r * r;
    tally.uncut_rr += uncut_r * uncut_r;
    tally.signed_z += x.centre < 0 ? -z : z;
  }

 private:
  void add_special(const Sample& x, bool same, std::int64_t position, Tally& tally) const {
    const double reach = std::abs(x.centre) + (deep_ ? z_limit * x.sigma : x.worst);
    const bool overflows = !std::isfinite(x.got) && std::isfinite(x.centre) && reach > largest_ &&
                           reach < infinity &&
                           (std::isnan(x.got) ? std::isnan(x.exact) : (x.got > 0) == (x.centre > 0));
    tally.has_nan = tally.has_nan || std::isnan(x.got);
    if (same || overflows || x.got == x.centre || (std::isnan(x.got) && std::isnan(x.centre))) {
      ++tally.histogram[0];
      return tally.note(0, 0, position);
    }
    tally.all_rounded_right = false;
    // Where the chain rule gives no number, a backend may know better.
    if ((is_gradient_ && std::isnan(x.centre)) ||
        (excuses_nan_ && reach == infinity && std::isfinite(x.centre))) {
      ++tally.unjudged;
      return;
    }
    ++tally.specials;
    ++tally.histogram.back();
    tally.note(infinity, std::isfinite(x.centre) ? reach - std::abs(x.centre) : 0, position);
  }

  NumberFormat precision_;
  double largest_, least_sigma_;
  bool deep_, is_gradient_, excuses_nan_, trusts_exact_;
};

Tally tally_of(const Evidence& evidence, const Tensor& got, const Yardstick& stick, const Tensor& uncut) {
  const std::array<Reader, 6> readers{
      Reader(got),   Reader(stick.centre), Reader(evidence.pass.arrays.wide(evidence.exact)),
      Reader(uncut), Reader(stick.worst),  Reader(stick.sigma)};
  const Judge judge(evidence);
  // Fixed parts, added in order, so that the threads change nothing.
  constexpr std::int64_t part_size = 32 * block_size;
  std::vector<Tally> parts((got.size() + part_size - 1) / part_size);
  parallel_for(static_cast<std::int64_t>(parts.size()), 1, [&](std::int64_t begin, std::int64_t end) {
    std::array<Block, 6> spare;
    std::array<const double*, 6> x{};
    for (std::int64_t part = begin; part < end; ++part) {
      Tally tally;
      const std::int64_t last = std::min(got.size(), (part + 1) * part_size);
      for (std::int64_t first = part * part_size; first < last; first += block_size) {
        const std::int64_t count = std::min(block_size, last - first);
        for (std::size_t k = 0; k < x.size(); ++k) x[k] = readers[k].read(first, count, spare[k]);
        for (std::int64_t i = 0; i < count; ++i) {
          judge.add({x[0][i], x[1][i], x[2][i], x[3][i], x[4][i], x[5][i]}, first + i, tally);
        }
      }
      parts[part] = tally;
    }
  });
  Tally whole;
  for (const Tally& part : parts) whole.add(part);
  return whole;
}

/// The most that rounding in the reference leaves of a zero, in units of the backend's expected error.
double residue_of_zero(const Evidence& evidence) {
  // f64 has 29 bits more than the f32 in which sums are made. The other 9 are a margin.
  if (evidence.dtype != f64) return 0x1p-20;
  return evidence.ideal ? 0x1p-100 : 1;
}

void decide(const Evidence& evidence, const Tally& tally, double limit, Measurement& result) {
  Finding& finding = result.finding;
  const auto give = [&](Verdict verdict, std::string reason) {
    finding.verdict = verdict;
    finding.reason = std::move(reason);
  };
  const std::int64_t size = evidence.got.size();
  const auto count = static_cast<double>(std::max<std::int64_t>(tally.counted, 1));
  // A value that is zero in real arithmetic has no size to be held against, only its terms.
  const double residue = count * residue_of_zero(evidence) * residue_of_zero(evidence);
  const bool is_zero = std::min(tally.rr, tally.uncut_rr) < residue;

  if (tally.same_as_exact) return give(Verdict::exact, "");
  if (tally.specials > 0) {
    return give(Verdict::wrong, count_text(tally.specials, size) + " NaN or infinite on one side only");
  }
  if (tally.beyond > 0) {
    return give(Verdict::wrong, count_text(tally.beyond, size) + " outside the worst case of any rounding");
  }
  if (finding.budget_used > 1) {
    const bool far = evidence.deep && (finding.budget_used > gross || finding.local_error > 0.25);
    const bool spread = finding.rms_z > limit;
    return give(
        far ? Verdict::wrong : Verdict::imprecise,
        fmt::format("the error{} is {:.3g} times the expected rounding error, and {:.2g} times is allowed",
                    spread ? "" : " of one element", spread ? finding.rms_z : tally.most_used * z_limit,
                    spread ? limit : z_limit));
  }
  // Noise that stands for a jump excuses any error of that size, and not only the jump.
  if (evidence.pass.care == Care::loose && !evidence.is_gradient &&
      tally.largest_error > tally.largest_value / 10) {
    return give(Verdict::inconclusive, std::string(unfollowed_branch));
  }
  if (2 * tally.unjudged > size) {
    return give(Verdict::inconclusive,
                count_text(tally.unjudged, size) + " without a finite budget, or without a derivative");
  }
  if (finding.smallest_visible >= 1 && !is_zero && !tally.all_rounded_right) {
    return give(
        Verdict::inconclusive,
        fmt::format(
            "rounding alone may exceed the values: an error would show only at {:.3g} times their size; "
            "supply more intermediates, or choose inputs that cancel less",
            finding.smallest_visible));
  }
  result.passes_as_zero =
      tally.rr < residue && result.flips + result.kinks == 0 && evidence.pass.care != Care::loose;
  give(Verdict::ok, tally.unjudged > 0 ? count_text(tally.unjudged, size) + " not judged" : "");
}

/// Moves the centre to the candidates that the backend took. Empty if they cannot be listed.
std::optional<TieFit> follow_ties(const Evidence& evidence, const Tensor& got, Yardstick& stick) {
  if (!evidence.estimate.candidates) return {};
  // Under `loose` the budget holds the jumps, so the candidates' own ranges must do.
  const bool is_strict =
      evidence.pass.care == Care::loose || evidence.estimate.is_noiseless(evidence.pass.members);
  const std::optional<TieFit> fit = fit_ties(evidence.estimate, got, evidence.exact, [&](std::int64_t i) {
    return is_strict ? 0 : std::min(stick.worst ? stick.worst->at(i) : infinity, z_limit * stick.sigma.at(i));
  });
  if (!fit || fit->taken.empty()) return fit;
  std::vector<double> centre = stick.centre.values();
  for (const auto& [position, value] : fit->taken) centre[position] = static_cast<double>(value);
  stick.centre = Tensor::of(got.shape(), centre, f64);
  return fit;
}

Measurement measure_floats(const Evidence& evidence) {
  const Arrays& arrays = evidence.pass.arrays;
  const Tensor got = arrays.wide(evidence.got);
  Measurement result;
  Yardstick stick = yardstick_of(evidence);
  const Tensor frozen = stick.centre;
  const std::optional<TieFit> ties = follow_ties(evidence, got, stick);
  if (ties) {
    result.flips = std::ssize(ties->taken);
  } else {
    follow_flips(evidence, got, stick, result);
  }
  const Tensor uncut = evidence.uncut ? arrays.wide(*evidence.uncut) : frozen;
  const Tally tally = tally_of(evidence, got, stick, uncut);

  Finding& finding = result.finding;
  const auto count = static_cast<double>(std::max<std::int64_t>(tally.counted, 1));
  const double limit = rms_z_limit * (1 + 1 / std::min(count, stick.freedom));
  finding.statistical = evidence.deep;
  finding.rms_z = std::sqrt(tally.zz / count);
  finding.budget_used = std::max(tally.most_used, finding.rms_z / limit);
  finding.local_error = tally.specials > 0 ? infinity : tally.local.over(tally.size);
  finding.inherited_error = tally.inherited.over(tally.size);
  finding.total_error = tally.specials > 0 ? infinity : tally.total.over(tally.size);
  finding.smallest_visible = tally.rr > 0 ? limit / std::sqrt(tally.rr / count) : 0;
  finding.histogram.assign(tally.histogram.begin(), tally.histogram.end());
  while (!finding.histogram.empty() && finding.histogram.back() == 0) finding.histogram.pop_back();
  result.numbers = tally.numbers;
  result.has_nan = tally.has_nan;
  decide(evidence, tally, limit, result);

  if (tally.most_used >= 0) {
    const std::int64_t at = tally.its_position;
    const double centre = stick.centre.at(at), ulp = format_of(evidence.dtype).ulp(centre);
    const auto in_ulps = [&](double x) {
      return x == 0 || (tally.most_used == 0 && std::isnan(x)) ? 0 : std::abs(x) / ulp;
    };
    finding.worst = {index_of(at, got.shape()),
                     got.at(at),
                     centre,
                     in_ulps(got.at(at) - centre),
                     in_ulps(tally.its_budget),
                     in_ulps(frozen.at(at) - uncut.at(at))};
  }
  if (ties) add_tie_verdict(*ties, got, frozen, finding);
  result.bias = tally.signed_z / count;
  const double left = tally.zz - tally.zr * tally.zr / tally.rr;
  if (tally.counted >= 4 && tally.specials == 0 && left < std::min(count * limit * limit, tally.zz / 16)) {
    result.scale = tally.zr / tally.rr;
  }
  return result;
}

}  // namespace

Measurement measure_exact(const Arrays& arrays, const Tensor& got, const std::optional<Tensor>& uncut) {
  Measurement result;
  Finding& finding = result.finding;
  finding.verdict = Verdict::exact;
  result.numbers = got.size();
  if (!is_floating(got.dtype()) || got.size() == 0) return result;
  finding.histogram = {got.size()};
  const Tensor wide = arrays.wide(got);
  const Reader values(wide), references(uncut ? arrays.wide(*uncut) : wide);
  struct Part {
    Norm size, error;
    std::int64_t specials = 0;
    bool has_nan = false;
  };
  std::vector<Part> parts((got.size() + block_size - 1) / block_size);
  for_blocks(got.size(), [&](std::int64_t first, std::int64_t count) {
    Block spare_x, spare_y;
    const double *x = values.read(first, count, spare_x), *y = references.read(first, count, spare_y);
    Part part;
    for (std::int64_t i = 0; i < count; ++i) {
      if (std::isfinite(x[i] - y[i])) {
        part.size.add(x[i]);
        part.error.add(x[i] - y[i]);
      } else if (!std::isfinite(x[i])) {
        ++part.specials;
        part.has_nan = part.has_nan || std::isnan(x[i]);
      }
    }
    parts[first / block_size] = part;
  });
  Norm size, error;
  for (const Part& part : parts) {
    size.add(part.size);
    error.add(part.error);
    result.numbers -= part.specials;
    result.has_nan = result.has_nan || part.has_nan;
  }
  finding.inherited_error = finding.total_error = error.over(size);
  return result;
}

Measurement measure(const Evidence& evidence) {
  Measurement result = is_floating(evidence.dtype) ? measure_floats(evidence) : measure_discrete(evidence);
  result.has_unfollowed_flips |= evidence.is_gradient || evidence.estimate.jumps == Jumps::entangled;
  result.passes_as_zero &= result.finding.verdict == Verdict::ok;
  return result;
}

std::string count_text(std::int64_t count, std::int64_t of) {
  return of == 1 ? "the value is" : fmt::format("{} of {} elements {}", count, of, count == 1 ? "is" : "are");
}

}  // namespace halfulp::checking
