#pragma once

#include <map>
#include <vector>

#include "check/measure.hpp"
#include "check/subject.hpp"

namespace halfulp::checking {

/// What one sweep assumes of the backend.
struct Trial {
  Assumptions arithmetic;
  Care care = Care::quick;
  /// The least share of its budget that any of the claims used before. Above 1, it spares hopeless work.
  double closest_miss = 0;

  /// Cuts and leaves that the backend is taken to have rounded before it read them.
  struct Narrowing {
    std::vector<NodeId> nodes;
    NumberFormat precision;
    bool truncates;
  };
  std::optional<Narrowing> narrowing;

  /// Whether to compute the uncut reference too, for the inherited and total errors.
  bool with_history = true;
};

/// Positions in `Subject::claims`, ascending.
using Claims = std::vector<std::size_t>;

struct Sweep {
  std::map<std::size_t, Measurement> measurements;
  bool untracked_flips = false;
};

/// Judges the claims, which have the right shapes, in one pass that frees each value after its last use.
Sweep sweep(const Subject& subject, const Claims& claims, const Trial& trial, const CheckOptions& options);

}  // namespace halfulp::checking
