#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "check/sweep.hpp"

namespace halfulp {
namespace checking {

/// A way in which backends are known to depart from the model's arithmetic.
struct Hypothesis {
  std::string_view name;
  std::string_view description;
  /// It changes the reference, so a fit is strong evidence. The others only widen the budget.
  bool is_sharp;
  /// Whether it could touch a region that has this primitive.
  bool (*touches)(const Primitive& primitive);
  void (*assume)(Assumptions& arithmetic);
};

std::span<const Hypothesis> hypotheses();

/// What would make a failed claim pass, the best fit first.
std::vector<Finding::Explanation> diagnose(const Subject& subject, std::size_t claim,
                                           const Measurement& failure, const CheckOptions& options);

}  // namespace checking

struct Profile::Data {
  std::string name;
  checking::Assumptions arithmetic;
  /// A tensor that fails is tried again under these, and passes if they explain it.
  std::vector<const checking::Hypothesis*> accepted;
};

}  // namespace halfulp
