#pragma once

#include <optional>
#include <string>

#include "fuzz/case.hpp"

namespace halfulp::fuzzing {

/// What went wrong, or nothing if the property holds or does not apply.
using Complaint = std::optional<std::string>;

// Bits that must not change. See bits.cpp.
Complaint routes_agree(const Case& tested);
Complaint kernels_equal_the_specification(const Case& tested);
Complaint saving_changes_nothing(const Case& tested);
Complaint arrangement_changes_nothing(const Case& tested, const Differentiator& differentiator);

// Derivatives against differences of the forward definitions, in real arithmetic. See differences.cpp.
struct Probe {
  enum class Way : std::uint8_t {
    reverse,  ///< the differentiator under test
    forward,  ///< `jvp`, which makes <g, Jv> meet the same number as <J'g, v>
    recipe,   ///< through the decomposed graph, which uses no closed form
  };
  Way way;
  int order;
  /// For a case of one node, whose operands are taken as they are: on zeros and ties too. In a longer graph a
  /// kink can hide behind another, so the inputs are first moved off any.
  bool at_the_point;
};
struct Comparison {
  Complaint complaint;
  /// False if the graph is not smooth there, or too steep for the differences.
  bool judged = false;
};
Comparison derivatives_match(const Case& tested, const Differentiator& differentiator, const Probe& probe);

/// Whether the case is one node, each element of which depends on that element of its operands alone.
bool is_elementwise(const Case& tested);
// These hold at once for any other case.
Complaint slopes_are_accurate(const Case& tested, const Differentiator& differentiator);
Complaint unselected_operands_get_nothing(const Case& tested, const Differentiator& differentiator);

}  // namespace halfulp::fuzzing
