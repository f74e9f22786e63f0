#pragma once

#include <halfulp/value.hpp>

namespace halfulp {

/// Each byte of the last axis as its 8 / `bits` levels, the lowest bits first.
Value unpacked_levels(const Value& bytes, std::int64_t bits);

}  // namespace halfulp
