#include "check/tally.hpp"

#include <algorithm>

#include "tensor/parallel.hpp"

namespace halfulp::checking {
namespace {

struct Sample {
  double got, centre, exact, uncut, worst, sigma;
};

/// An element's error and its expected error. A NaN error is a special value on one side only.
struct Judged {
  double error = 0, sigma = infinity;
};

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

  Judged add(const Sample& x, std::int64_t position, Tally& tally) const {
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
    const double ulp = format_.ulp(x.centre), ulps = size / ulp;
    const int exponent = static_cast<int>((std::bit_cast<std::uint64_t>(ulps) - 1) >> 52) - 1021;
    ++tally.histogram[ulps <= 0.5 ? 0 : std::min<std::size_t>(exponent, tally.histogram.size() - 1)];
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
      return {};
    }
    ++tally.numbers;
    tally.beyond += size > worst ? 1 : 0;
    // One honest rounding can fill its worst case, so that counts only once it is exceeded.
    tally.note(size == 0 ? 0 : size / (size > worst ? budget : z_limit * sigma), budget, position);
    if (size == 0 && x.centre == 0) return {0, sigma};
    const double per_sigma = 1 / std::max(sigma, 0x1p-1022), rounding = ulp / std::sqrt(12.0);
    const auto squared = [per_sigma](double a) { return (a * per_sigma) * (a * per_sigma); };
    ++tally.counted;
    tally.one_rounding.add(rounding);
    tally.error_squares += squared(size);
    tally.value_squares += squared(x.centre);
    tally.uncut_squares += squared(x.uncut);
    tally.unit_squares += squared(1);
    tally.rounding_squares += squared(rounding);
    return {std::copysign(size, error), sigma};
  }

 private:
  Judged add_special(const Sample& x, bool same, std::int64_t position, Tally& tally) const {
    const double reach = std::abs(x.centre) + (deep_ ? z_limit * x.sigma : x.worst);
    const bool overflows = !std::isfinite(x.got) && std::isfinite(x.centre) && reach > format_.largest &&
                           reach < infinity &&
                           (std::isnan(x.got) ? std::isnan(x.exact) : (x.got > 0) == (x.centre > 0));
    tally.has_nan = tally.has_nan || std::isnan(x.got);
    if (same || overflows || x.got == x.centre || (std::isnan(x.got) && std::isnan(x.centre))) {
      ++tally.histogram[0];
      tally.note(0, 0, position);
      return {};
    }
    tally.all_rounded_right = false;
    // Where the chain rule gives no number, a backend may know better.
    if ((is_gradient_ && std::isnan(x.centre)) ||
        (excuses_nan_ && reach == infinity && std::isfinite(x.centre))) {
      ++tally.unjudged;
      return {};
    }
    ++tally.specials;
    ++tally.histogram.back();
    tally.note(infinity, std::isfinite(x.centre) ? reach - std::abs(x.centre) : 0, position);
    return {std::nan("")};
  }

  NumberFormat format_;
  double least_sigma_;
  bool deep_, is_gradient_, excuses_nan_, trusts_exact_;
};

/// `errors` holds each element's expected error in the place of its weight.
void finish(const Tolerance& tolerance, Errors& errors) {
  const double typical = typical_sigma(Tensor::of(errors.shape, errors.weight, f64), 0);
  errors.centre = tolerance.centre.values();
  errors.members = tolerance.members;
  errors.doubt = tolerance.doubt;
  for (std::size_t i = 0; i < errors.error.size(); ++i) {
    const double sigma = std::max(errors.weight[i], typical);
    errors.weight[i] = sigma > 0 ? 1 / sigma : 1;
    if (std::isnan(errors.error[i])) errors.specials.push_back(static_cast<std::int64_t>(i));
    if (errors.weight[i] == 0) errors.error[i] = errors.centre[i] = 0;
  }
}

}  // namespace

void Tally::add(const Tally& other) {
  numbers += other.numbers, counted += other.counted, unjudged += other.unjudged;
  beyond += other.beyond, specials += other.specials;
  largest_value = std::max(largest_value, other.largest_value);
  largest_error = std::max(largest_error, other.largest_error);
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
  if (used <= most_used) return;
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
      BlockReader(arrays.wide(arrays.converted(evidence.exact, evidence.claim.dtype))),
      BlockReader(uncut),
      BlockReader(tolerance.worst),
      BlockReader(tolerance.sigma)};
  if (errors != nullptr)
    *errors = {.shape = got.shape(), .error = Elements(got.size()), .weight = Elements(got.size())};
  const ElementJudge judge(evidence);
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
          const Judged one =
              judge.add({x[0][i], x[1][i], x[2][i], x[3][i], x[4][i], x[5][i]}, first + i, tally);
          if (errors != nullptr) errors->error[first + i] = one.error, errors->weight[first + i] = one.sigma;
        }
      }
      parts[part] = tally;
    }
  });
  if (errors != nullptr) finish(tolerance, *errors);
  Tally whole;
  for (const Tally& part : parts) whole.add(part);
  return whole;
}

}  // namespace halfulp::checking
