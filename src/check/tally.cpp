#include "check/tally.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

namespace halfulp::checking {
namespace {

/// A block of each tensor.
struct Samples {
  std::int64_t first, count;
  const double *got, *centre, *exact, *uncut, *worst, *sigma;
};

struct Sample {
  double got, centre, exact, worst, sigma;
};

bool is_finite(double x) { return std::abs(x) < infinity; }
bool are_same(double a, double b) {
  return (std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b)) | ((a != a) & (b != b));
}

class ElementJudge {
 public:
  explicit ElementJudge(const Evidence& evidence)
      : format_(evidence.claim.dtype),
        least_sigma_(typical_rounding * evidence.state.assumptions.stored(evidence.claim.dtype).unit()),
        deep_(evidence.deep),
        is_gradient_(evidence.claim.is_gradient),
        excuses_nan_(evidence.state.assumptions.one_pass_variance),
        // Past a near tie, `exact` and the reference may each be right, and a mixture of them wrong.
        trusts_exact_(evidence.state.effort != Effort::quick && !evidence.state.fused &&
                      evidence.estimate.jumps != Jumps::followed) {}

  /// Writes each element's error, and its expected error. That is infinite if the element is not judged. A
  /// NaN error is a special value on one side only.
  void add(const Samples& x, Tally& tally, double* errors, double* sigmas) const {
    Work at;
    on_vectors([&] {
      measure(x, at, errors, sigmas);
      add_counts(x, at, tally);
      add_sizes(x, at, tally);
    });
    if (at.numbers == x.count) return;
    for (std::int64_t i = 0; i < x.count; ++i) {
      if (is_finite(x.got[i] - x.centre[i])) continue;
      errors[i] =
          add_special({x.got[i], x.centre[i], x.exact[i], x.worst[i], x.sigma[i]}, x.first + i, tally);
    }
  }

 private:
  /// Of each element. All is zero, and `used` negative, where the error is no number.
  struct Work {
    Block centre, error, size, worst, sigma, ulps;
    /// Of an element that has a budget.
    Block used;
    /// Of one that is not zero on both sides either: 1, and two of its sizes.
    Block counts, per_sigma, rounding;
    std::int64_t numbers;
  };

  void measure(const Samples& x, Work& at, double* errors, double* sigmas) const {
    const NumberFormat format = format_;
    const double least_sigma = least_sigma_, least_worst = deep_ ? infinity : 0;
    for_lanes(x.count, [=, &at](std::int64_t i) {
      const double centre = x.centre[i], error = x.got[i] - centre;
      const double sigma = std::max(+x.sigma[i], least_sigma * std::abs(centre));
      const double worst = std::max(x.worst[i] * (1 + 0x1p-20), +least_worst);
      const bool is_number = is_finite(error);
      at.centre[i] = is_number ? centre : 0;
      at.error[i] = is_number ? error : 0;
      at.size[i] = is_number ? std::abs(error) : 0;
      at.sigma[i] = is_number ? sigma : infinity;
      at.worst[i] = is_number ? worst : infinity;
    });
    // What `exact` gives is honest, however far an overflow on the way has taken it.
    for (std::int64_t i = 0; trusts_exact_ && i < x.count; ++i) {
      if (are_same(x.got[i], x.exact[i]) && at.size[i] > std::min(at.worst[i], rms_z_limit * at.sigma[i]))
        at.size[i] = std::min(at.worst[i], at.sigma[i]);
    }
    for_lanes(x.count, [=, &at](std::int64_t i) {
      const double size = at.size[i], sigma = at.sigma[i], worst = at.worst[i],
                   ulp = format.ulp(at.centre[i]);
      const double budget = std::min(+worst, z_limit * sigma);
      const bool is_judged = budget < infinity, is_counted = is_judged & ((size != 0) | (at.centre[i] != 0));
      // One honest rounding can fill its worst case, so that counts only once it is exceeded.
      const double share = size / (size > worst ? budget : z_limit * sigma), used = size == 0 ? 0 : share;
      const double per_sigma = 1 / std::max(+sigma, 0x1p-1022), error = std::copysign(size, at.error[i]);
      at.ulps[i] = size / ulp;
      at.used[i] = is_judged ? used : -1;
      at.counts[i] = is_counted ? 1 : 0;
      at.per_sigma[i] = is_counted ? per_sigma : 0;
      at.rounding[i] = is_counted ? ulp * (std::numbers::inv_sqrt3 / 2) : 0;
      errors[i] = is_counted ? error : 0;
      sigmas[i] = is_judged ? sigma : infinity;
    });
  }

  static void add_counts(const Samples& x, Work& at, Tally& tally) {
    const auto count = [&](const auto& holds) { return count_of(x.count, holds); };
    at.numbers = count([&](auto i) { return is_finite(x.got[i] - x.centre[i]); });
    const std::int64_t judged = count([&](auto i) { return at.used[i] >= 0; });
    tally.numbers += judged;
    tally.unjudged += at.numbers - judged;
    tally.counted += count([&](auto i) { return at.counts[i] > 0; });
    tally.beyond += count([&](auto i) { return at.size[i] > at.worst[i]; });
    tally.same_as_exact =
        tally.same_as_exact && count([&](auto i) { return are_same(x.got[i], x.exact[i]); }) == x.count;
    tally.all_rounded_right =
        tally.all_rounded_right && count([&](auto i) {
                                     return (!are_same(x.got[i], x.exact[i])) &
                                            ((at.ulps[i] > 0.5) | ((x.got[i] == 0) & (at.size[i] != 0)));
                                   }) == 0;
    std::int64_t left = at.numbers;
    double most = 0.5;
    for (std::size_t bin = 0; left > 0; ++bin, most *= 2) {
      const std::int64_t above =
          bin + 1 < tally.histogram.size() ? count([&](auto i) { return at.ulps[i] > most; }) : 0;
      tally.histogram[bin] += std::exchange(left, above) - above;
    }
    const double most_used = largest_of(x.count, [&](auto i) { return at.used[i]; });
    if (judged == 0 || most_used <= tally.most_used) return;
    const std::int64_t i = std::find(at.used.begin(), at.used.begin() + x.count, most_used) - at.used.begin();
    tally.note(most_used, std::min(at.worst[i], z_limit * at.sigma[i]), x.first + i);
  }

  static void add_sizes(const Samples& x, const Work& at, Tally& tally) {
    const auto raise = [&](double& most, const auto& term) {
      most = std::max(most, largest_of(x.count, term));
    };
    raise(tally.largest_value, [&](auto i) { return std::abs(at.centre[i]); });
    raise(tally.largest_error, [&](auto i) { return at.size[i]; });
    raise(tally.past_half_ulp,
          [&](auto i) { return (at.size[i] - std::numbers::sqrt3 * at.rounding[i]) * at.per_sigma[i]; });
    Block inherited, total, uncut;
    for_lanes(x.count, [&](std::int64_t i) {
      const double from = x.uncut[i], to_centre = x.centre[i] - from, to_got = x.got[i] - from;
      const bool is_known = is_finite(from) & is_finite(x.got[i] - x.centre[i]);
      inherited[i] = is_known ? to_centre : 0;
      total[i] = is_known ? to_got : 0;
      uncut[i] = at.counts[i] > 0 ? from : 0;
    });
    const auto add = [&](Norm& norm, const Block& values) { norm.add(std::span(values).first(x.count)); };
    add(tally.size, at.centre);
    add(tally.local, at.error);
    add(tally.inherited, inherited);
    add(tally.total, total);
    add(tally.one_rounding, at.rounding);
    const auto squares = [&](const auto& term) {
      return sum_of(x.count,
                    [&](auto i) { return (term(i) * at.per_sigma[i]) * (term(i) * at.per_sigma[i]); });
    };
    tally.error_squares += squares([&](auto i) { return at.size[i]; });
    tally.value_squares += squares([&](auto i) { return at.centre[i]; });
    tally.uncut_squares += squares([&](auto i) { return uncut[i]; });
    tally.unit_squares += squares([&](auto) { return 1.0; });
    tally.rounding_squares += squares([&](auto i) { return at.rounding[i]; });
  }

  double add_special(const Sample& x, std::int64_t position, Tally& tally) const {
    const double reach = std::abs(x.centre) + (deep_ ? z_limit * x.sigma : x.worst);
    const bool overflows = !std::isfinite(x.got) && std::isfinite(x.centre) && reach > format_.largest &&
                           reach < infinity &&
                           (std::isnan(x.got) ? std::isnan(x.exact) : (x.got > 0) == (x.centre > 0));
    tally.has_nan = tally.has_nan || std::isnan(x.got);
    if (are_same(x.got, x.exact) || overflows || x.got == x.centre ||
        (std::isnan(x.got) && std::isnan(x.centre))) {
      ++tally.histogram[0];
      tally.note(0, 0, position);
      return 0;
    }
    tally.all_rounded_right = false;
    // Where the chain rule gives no number, a backend may know better.
    if ((is_gradient_ && std::isnan(x.centre)) ||
        (excuses_nan_ && reach == infinity && std::isfinite(x.centre))) {
      ++tally.unjudged;
      return 0;
    }
    ++tally.specials;
    ++tally.histogram.back();
    tally.note(infinity, std::isfinite(x.centre) ? reach - std::abs(x.centre) : 0, position);
    return std::nan("");
  }

  NumberFormat format_;
  double least_sigma_;
  bool deep_, is_gradient_, excuses_nan_, trusts_exact_;
};

/// `errors` holds each element's expected error in the place of its weight.
void finish(const Tolerance& tolerance, bool has_specials, Errors& errors) {
  errors.centre = elements_in(tolerance.centre);
  errors.members = tolerance.members;
  errors.spread = tolerance.spread;
  errors.doubt = tolerance.doubt;
  for (std::int64_t i = 0; has_specials && i < std::ssize(errors.error); ++i) {
    if (std::isnan(errors.error[i])) errors.specials.push_back(i);
  }
  for_elements(std::ssize(errors.error),
               [typical = typical_sigma(errors.weight, 0), weight = errors.weight.data(),
                error = errors.error.data(), centre = errors.centre.data()](std::int64_t i) {
                 const double sigma = std::max(+weight[i], +typical), own = 1 / (sigma > 0 ? sigma : 1);
                 const double its_error = error[i], its_centre = centre[i];
                 weight[i] = own;
                 error[i] = own == 0 ? 0 : its_error;
                 centre[i] = own == 0 ? 0 : its_centre;
               });
  if (errors.spread)
    errors.expected_squares = errors.dot(doubles_of(*errors.spread), doubles_of(*errors.spread));
}

}  // namespace

void Norm::add(std::span<const double> values) {
  double squares = 0;
  on_vectors(
      [&] { squares = sum_of(std::ssize(values), [x = values.data()](auto i) { return x[i] * x[i]; }); });
  if (squares <= 0x1p800) {
    plain_ += squares;
  } else {
    for (const double x : values) add(x);
  }
}

void Tally::add(const Tally& other) {
  numbers += other.numbers, counted += other.counted, unjudged += other.unjudged;
  beyond += other.beyond, specials += other.specials;
  largest_value = std::max(largest_value, other.largest_value);
  largest_error = std::max(largest_error, other.largest_error);
  past_half_ulp = std::max(past_half_ulp, other.past_half_ulp);
  has_nan = has_nan || other.has_nan;
  same_as_exact = same_as_exact && other.same_as_exact;
  all_rounded_right = all_rounded_right && other.all_rounded_right;
  error_squares += other.error_squares, value_squares += other.value_squares;
  uncut_squares += other.uncut_squares, unit_squares += other.unit_squares;
  rounding_squares += other.rounding_squares;
  size.add(other.size), local.add(other.local), inherited.add(other.inherited), total.add(other.total);
  one_rounding.add(other.one_rounding);
  for (std::size_t bin = 0; bin < histogram.size(); ++bin) histogram[bin] += other.histogram[bin];
  note(other.most_used, other.its_budget, other.its_position);
}

void Tally::note(double used, double budget, std::int64_t position) {
  if (used < most_used || (used == most_used && position > its_position)) return;
  most_used = used;
  its_budget = budget;
  its_position = position;
}

Tally tally_of(const Evidence& evidence, const Tensor& got, const Tolerance& tolerance, const Tensor& uncut,
               Errors* errors) {
  const Arrays& arrays = evidence.state.arrays;
  const std::array<BlockReader, 6> readers{
      BlockReader(got),
      BlockReader(tolerance.centre),
      BlockReader(arrays.readable(arrays.converted(evidence.exact, evidence.claim.dtype))),
      BlockReader(uncut),
      BlockReader(tolerance.worst),
      BlockReader(tolerance.sigma)};
  if (errors != nullptr)
    *errors = {.shape = got.shape(), .error = Elements(got.size()), .weight = Elements(got.size())};
  const ElementJudge judge(evidence);
  std::vector<Tally> parts(parts_in(got.size()));
  for_parts(got.size(), [&](std::int64_t begin, std::int64_t size) {
    std::array<Block, 8> spare;
    Tally tally;
    for (std::int64_t first = begin; first < begin + size; first += block_size) {
      const std::int64_t count = std::min(block_size, begin + size - first);
      const auto read = [&](std::size_t k) { return readers[k].read(first, count, spare[k]); };
      judge.add({first, count, read(0), read(1), read(2), read(3), read(4), read(5)}, tally,
                errors != nullptr ? &errors->error[first] : spare[6].data(),
                errors != nullptr ? &errors->weight[first] : spare[7].data());
    }
    parts[begin / part_size] = tally;
  });
  Tally whole;
  for (const Tally& part : parts) whole.add(part);
  if (errors != nullptr) finish(tolerance, whole.specials > 0, *errors);
  return whole;
}

}  // namespace halfulp::checking
