#pragma once

#include <string_view>

#include <halfulp/recipe.hpp>

namespace halfulp {

/// Records any operation by its name, as in `apply("elu", {x}, {{"alpha", 0.5}})`. docs/operations.md lists
/// the names, with their operands and the defaults of their attributes.
Value apply(std::string_view name, const Values& operands, const Attributes& attributes = {});
/// The same for an operation with any number of results, such as `split`.
Values apply_all(std::string_view name, const Values& operands, const Attributes& attributes = {});

}  // namespace halfulp
