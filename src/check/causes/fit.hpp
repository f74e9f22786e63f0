#pragma once

#include <optional>

#include <halfulp/check.hpp>

#include "check/causes/suspects.hpp"

// Rounding noise is nearly orthogonal to any fixed direction, and a fault is not. So the error is projected
// on the error that each suspect would make.
namespace halfulp::checking {

/// The error as `amount` times a suspect's `direction`, and a rest.
struct Fit {
  const Suspect* suspect;
  Elements direction;
  double amount = 0;
  /// Of the squared error.
  double share = 0;

  Fit(const Suspect& tried, const Errors& errors);
  /// Fits the same direction to the error as it is now.
  void update(const Errors& errors);
  /// Whether a suspect with nothing to fit, or with the fitted factor, is what the error looks like.
  bool predicts(const Errors& errors) const;
  Finding::Explanation explanation() const;
};

/// Those that come first and take no more than `most_work` together.
void keep_affordable(Suspects& suspects, double work_of_run, double most_work);

struct Direction {
  Finding::Explanation explanation;
  /// The fitted amount over the most that would pass.
  double excess;
};

/// The suspect whose fit neither a rounding in `storage` nor a factor of up to 1 + `bias` could have made, if
/// there is one. What those explain is taken off the errors, whether there is or not. `probe` is that of the
/// suspects' steps.
std::optional<Direction> fault_among(const Suspects& suspects, const NumberFormat& storage, double bias,
                                     const std::optional<Box>& probe, Errors& errors);

/// An honest backend may make a factor of 1 + this many units of its storage, by rounding one number.
inline constexpr double rounded_number = 1.1;

}  // namespace halfulp::checking
