#pragma once

#include <halfulp/recipe.hpp>

#include "formula.hpp"

namespace halfulp::tools {

/// One formula, as it was recorded for one call.
struct Example {
  Outline outline;
  Attributes attributes;
  Shape operand, result;
};

/// What to write for each constant of the first example: itself if all examples of that form agree on it, and
/// otherwise the name of what it follows.
std::vector<std::string> symbols_of(std::vector<Example> examples);

}  // namespace halfulp::tools
