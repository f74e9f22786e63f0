#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace halfulp::render {

using Rows = std::vector<std::vector<std::string>>;

/// Rows of `printable` text as lines, with their columns aligned as a terminal shows them. Each 'r' in
/// `alignment` aligns that column to the right.
std::string table(const Rows& rows, std::string_view indent = "", std::string_view alignment = "");

}  // namespace halfulp::render
