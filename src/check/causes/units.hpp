#pragma once

#include <optional>

#include "check/subject.hpp"

namespace halfulp::checking {

/// Whether the claim's region is short and has a product, so that a matrix unit could show in its bits.
bool may_show_unit(const Subject& subject, const Claim& claim);
/// Whether that is worth trying for a tensor that passed: it is an f32 result of narrower factors.
bool passes_may_show_unit(const Subject& subject, const Claim& claim, const Profile& profile);

/// The matrix unit that gives the supplied tensor to the bit, if one does and ordinary arithmetic does not.
std::optional<Finding::Explanation> unit_behind(const Subject& subject, const Claim& claim,
                                                const Execution& execution);

}  // namespace halfulp::checking
