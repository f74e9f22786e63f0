#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace halfulp::io {

/// Rows as lines, with their columns aligned.
std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "");

}  // namespace halfulp::io
