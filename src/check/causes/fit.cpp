#include "check/causes/fit.hpp"

#include <algorithm>
#include <cmath>

#include "check/budget/arithmetic.hpp"

namespace halfulp::checking {
namespace {

/// Small enough for a slope, and large enough for f64.
constexpr double probing_amount = 0x1p-16;
/// In units of the storage: a factor that no number accounts for. Approximate functions have such a bias.
constexpr double unexplained_factor = 0.5;
/// How many standard errors make a fitted amount real.
constexpr double significant = 6;
/// How far from 1 the amount of a fault of logic may be.
constexpr double logic_misfit = 0.15;
constexpr double many_elements = 1024;
constexpr double least_share_of_fault = 0.15, least_share_kept = 0.02;
constexpr std::size_t most_kept = 16, fewest_suspects = 8;

/// The number of elements of equal size that would spread as these do.
double effective_count(const Errors& errors) {
  const auto sum = [&](const auto& of) {
    return sum_over(std::ssize(errors.error),
                    [of, error = errors.error.data(), weight = errors.weight.data()](std::int64_t i) {
                      return of(error[i] * weight[i]);
                    });
  };
  const double squares = sum([](double z) { return z * z; }),
               fourths = sum([](double z) { return z * z * z * z; }),
               count = sum([](double z) { return z != 0 ? 1.0 : 0.0; });
  return std::min(count, 3 * squares * squares / fourths);
}

/// The standard error of a fit's amount: how the members, whose errors are as correlated as honest ones, fit
/// the same direction. A backend that shows less noise than they do is held to less, though to no less than
/// one rounding that is common to the whole tensor could reach.
double standard_error(const Fit& fit, const Errors& errors) {
  const double length = errors.dot(fit.direction, fit.direction);
  double squares = 0;
  for (std::size_t m = 0; m < errors.members.size(); ++m)
    squares += std::pow(errors.dot(errors.member(m), fit.direction) / length, 2);
  const double of_members = std::sqrt(squares / static_cast<double>(errors.members.size()));
  const double own = errors.level_of(plus(errors.error, -fit.amount, fit.direction));
  const bool shows_own = effective_count(errors) >= 32;
  return std::max(of_members, 0.5 / std::sqrt(length)) * (shows_own ? std::max(own, 0.4) : 1);
}

/// By how much a backend that rounds a number, or its reciprocal, is off.
double rounding_of(double number, const NumberFormat& storage) {
  if (number == 0) return 0;
  const auto error_of = [&](double x) { return std::abs(rounded_to(storage, x, false) / x - 1); };
  return std::max(error_of(number), std::min(error_of(1 / number), storage.unit()));
}

/// The factor that rounding alone may put on a suspect's step.
double allowed_factor(const Suspect& suspect, const NumberFormat& storage, double bias) {
  if (suspect.kind != Suspect::Kind::factor) return 0;
  return bias + storage.unit() * (suspect.number != 0 ? rounded_number : unexplained_factor);
}

double excess_of(const Fit& fit, const NumberFormat& storage, double bias, const Errors& errors) {
  const double chance = significant * standard_error(fit, errors),
               allowed = allowed_factor(*fit.suspect, storage, bias);
  // The allowance is a worst case, and a large tensor's amount is nearly normal: it does not take both in
  // full.
  const bool is_large = effective_count(errors) >= many_elements;
  return std::abs(fit.amount) / (is_large ? std::max(chance, allowed + chance / 2) : allowed + chance);
}

/// No amount exceeds the size of the error over that of the direction (Cauchy and Schwarz). So a fault of
/// logic that would make too large an error in a part alone cannot predict the whole.
class Refuter {
 public:
  Refuter(const Errors& errors, const std::optional<Box>& probe) {
    if (!probe) return;
    most_squares_ = errors.dot(errors.error, errors.error) / std::pow(0.99 * (1 - logic_misfit), 2);
    for (std::int64_t i = 0, size = element_count(probe->shape); i < size; i += probe->shape.back()) {
      const auto row = errors.weight.begin() + probe->position_in(errors.shape, i);
      part_.weight.insert(part_.weight.end(), row, row + probe->shape.back());
    }
  }

  bool refutes(const Suspect& suspect) const {
    if (part_.weight.empty() || !suspect.predict_probe) return false;
    const Elements change = suspect.predict_probe();
    return part_.dot(change, change) > most_squares_;
  }

 private:
  Errors part_;
  double most_squares_ = 0;
};

}  // namespace

Fit::Fit(const Suspect& tried, const Errors& errors)
    : suspect(&tried), direction(tried.predict(probing_amount)) {
  if (tried.kind == Suspect::Kind::factor) {
    for_elements(std::ssize(direction), [x = direction.data()](std::int64_t i) { x[i] /= probing_amount; });
  }
  update(errors);
}

void Fit::update(const Errors& errors) {
  const double along = errors.dot(errors.error, direction);
  amount = along / errors.dot(direction, direction);
  share = amount * along / errors.dot(errors.error, errors.error);
  if (!std::isfinite(share)) amount = share = 0;
}

bool Fit::predicts(const Errors& errors) const {
  // A direction leaves q of the squares of n random elements with a chance of about q^((n - 1) / 2). This is
  // the share that one in 10^5 reaches.
  const double by_chance = 1 - std::pow(1e-5, 2 / std::max(effective_count(errors) - 1, 1.0));
  // Anything fits one or two numbers, but only zeros match them to the last digit.
  if (effective_count(errors) <= 2) return suspect->kind == Suspect::Kind::logic && amount == 1;
  switch (suspect->kind) {
    case Suspect::Kind::factor: return share > std::max(0.5, by_chance);
    case Suspect::Kind::logic: return std::abs(amount - 1) < logic_misfit && share > std::max(0.5, by_chance);
    // Past one rounding that went the other way, the later ones are no longer predicted.
    case Suspect::Kind::rounding: return amount > 0.35 && amount < 1.2 && share > std::max(0.2, by_chance);
    case Suspect::Kind::truncation: return std::abs(amount - 1) < 0.05 && share > std::max(0.95, by_chance);
  }
  return false;
}

Finding::Explanation Fit::explanation() const {
  const bool has_figure = suspect->kind == Suspect::Kind::factor;
  return {suspect->hypothesis, suspect->describe(1 + amount),
          has_figure ? std::optional(1 + amount) : std::nullopt, share};
}

void keep_affordable(Suspects& suspects, double work_of_run, double most_work) {
  std::size_t count = 0;
  for (double work = 0; count < suspects.size(); ++count) {
    work += suspects[count].runs * work_of_run;
    if (work > most_work && count >= fewest_suspects) break;
  }
  suspects.resize(count);
}

std::optional<Direction> fault_among(const Suspects& suspects, const NumberFormat& storage, double bias,
                                     const std::optional<Box>& probe, Errors& errors) {
  const Refuter refuter(errors, probe);
  std::vector<Fit> fits;
  for (const Suspect& suspect : suspects) {
    if (refuter.refutes(suspect)) continue;
    Fit fit(suspect, errors);
    if (fit.share < least_share_kept) continue;
    fits.insert(std::ranges::upper_bound(fits, fit.share, std::greater(), &Fit::share), std::move(fit));
    if (fits.size() > most_kept) fits.pop_back();
  }
  if (fits.empty()) return {};
  Elements whole = errors.error;
  const auto take_off = [&](Fit& fit, double most) {
    if (most == 0) return;
    fit.update(errors);
    errors.error = plus(errors.error, -std::clamp(fit.amount, -most, most), fit.direction);
  };
  for (Fit& fit : fits) take_off(fit, rounding_of(fit.suspect->number, storage));
  for (Fit& fit : fits) fit.update(errors);
  std::erase_if(fits, [&](const Fit& fit) {
    return fit.share < least_share_of_fault ||
           (fit.suspect->kind != Suspect::Kind::factor && !fit.predicts(errors));
  });
  if (fits.empty()) return {};

  // Directions overlap, so what is a large factor on one step may be a rounding of a number at another.
  Fit& best = *std::ranges::max_element(fits, {}, &Fit::share);
  const double nearly = best.suspect->kind == Suspect::Kind::factor ? 0.85 * best.share : best.share;
  for (Fit& fit : fits) {
    if (fit.share < nearly || excess_of(fit, storage, bias, errors) > 1) continue;
    take_off(fit, allowed_factor(*fit.suspect, storage, bias));
    return {};
  }
  const double excess = excess_of(best, storage, bias, errors);
  errors.error = std::move(whole);
  best.update(errors);
  return Direction{best.explanation(), excess};
}

}  // namespace halfulp::checking
