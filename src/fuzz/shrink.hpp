#pragma once

#include <functional>

#include "fuzz/case.hpp"

namespace halfulp::fuzzing {

/// A case that still fails, and none of whose simplifications does.
Case shrunk(const Case& failing, const std::function<bool(const Case&)>& fails);

}  // namespace halfulp::fuzzing
