#pragma once

#include <string>

#include "ops/signature.hpp"

namespace halfulp::tools {

/// As Python would declare it.
std::string call_of(const Definition& definition, bool typed);

}  // namespace halfulp::tools
