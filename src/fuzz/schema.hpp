#pragma once

#include <halfulp/fuzz.hpp>

#include "io/schema.hpp"

namespace halfulp {

HALFULP_FIELDS(FuzzFailure, property, message, number, occurrences, operations, listing, folder, cause,
               smallest)
template <>
inline constexpr const char* io::json_key<&FuzzFailure::number> = "case";
HALFULP_FIELDS(FuzzReport::Coverage, operation, cases, orders)
HALFULP_FIELDS(FuzzReport, cases, unsupported, failures, coverage, inconclusive, conventions)

}  // namespace halfulp
