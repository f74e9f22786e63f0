#pragma once

#include <map>
#include <vector>

#include "check/measure.hpp"
#include "check/regions/regions.hpp"

namespace halfulp::checking {

/// Gives a claim's reference from the model's own inputs, unless no cut lies before it.
using Uncut = std::function<std::optional<Tensor>(std::size_t claim)>;

/// What one sweep assumes of the backend.
struct Trial {
  Assumptions assumptions;
  Effort effort = Effort::quick;
  /// The least share of its budget that any of the claims used before. Above 1, it spares hopeless work.
  double closest_miss = 0;

  /// As in `SweepState`.
  bool fused = false;
  Midpoints midpoints = Midpoints::as_branches;
  bool screens = false;
  /// Whether to fit the errors of narrow tensors to the directions of faults.
  bool fits = true;
  /// Keeps the errors as they are, with nothing fitted.
  bool for_diagnosis = false;
  /// For the inherited and total errors. Without it, `ideal` is not tried either.
  Uncut uncut;
};

/// Positions in `Regions::claims`, ascending.
using Claims = std::vector<std::size_t>;

struct Sweep {
  std::map<std::size_t, Judgement> judgements;
  bool untracked_flips = false;
  /// Of the claims that may be judged again.
  std::map<std::size_t, Tensor> uncut;
};

/// Judges the claims in one pass that frees each value after its last use.
Sweep sweep(const Regions& regions, const Claims& claims, const Trial& trial, const CheckOptions& options);

}  // namespace halfulp::checking
