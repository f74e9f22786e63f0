#pragma once

#include "check/measure.hpp"

namespace halfulp::checking {

/// Integers and booleans are right or wrong, except at a tie.
Judgement measure_discrete(const Evidence& evidence);

}  // namespace halfulp::checking
