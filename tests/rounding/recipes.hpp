#pragma once

#include <halfulp/fuzz.hpp>

namespace halfulp::rounding {

/// Applies a recipe such as a user might write, of a few random primitives and composites.
Value random_recipe(Draw& draw);
inline constexpr const char* random_recipe_name = "random_recipe";

}  // namespace halfulp::rounding
