#pragma once

#include <map>
#include <vector>

#include "check/measure.hpp"
#include "check/subject.hpp"

namespace halfulp::checking {

/// What one sweep assumes of the backend.
struct Trial {
  Assumptions assumptions;
  Effort effort = Effort::quick;
  /// The least share of its budget that any of the claims used before. Above 1, it spares hopeless work.
  double closest_miss = 0;

  /// As in `SweepState`.
  bool fused = false;
  /// Whether to fit the errors of narrow tensors to the directions of faults.
  bool fits = true;
  /// Keeps the errors as they are, with nothing fitted.
  bool for_diagnosis = false;
  /// Whether to compute the uncut reference too, for the inherited and total errors.
  bool with_history = true;
};

/// Positions in `Subject::claims`, ascending.
using Claims = std::vector<std::size_t>;

struct Sweep {
  std::map<std::size_t, Judgement> judgements;
  bool untracked_flips = false;
};

/// Judges the claims, which have the right shapes, in one pass that frees each value after its last use.
Sweep sweep(const Subject& subject, const Claims& claims, const Trial& trial, const CheckOptions& options);

}  // namespace halfulp::checking
