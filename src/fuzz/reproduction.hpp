#pragma once

#include "fuzz/case.hpp"

namespace halfulp::fuzzing {

/// Fills `failure.folder` with the case, its cotangent, what went wrong, and two short programs that run it.
void save_failure(const FuzzFailure& failure, std::uint64_t seed);

}  // namespace halfulp::fuzzing
