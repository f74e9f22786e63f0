#pragma once

#include <vector>

#include "check/sweep.hpp"

namespace halfulp::checking {

struct Diagnosis {
  /// Causes that predict the error, the best first. Empty if none does.
  std::vector<Finding::Explanation> explanations;
  /// Whether the first is another function, or the same one computed less precisely.
  bool is_logic = false;
};

/// Of a claim that failed under `trial`.
Diagnosis diagnose(const Regions& regions, std::size_t claim, Trial trial, const CheckOptions& options);

}  // namespace halfulp::checking
