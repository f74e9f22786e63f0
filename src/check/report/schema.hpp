#pragma once

#include <halfulp/check.hpp>

#include "io/schema.hpp"

namespace halfulp {

HALFULP_FIELDS(Finding::Element, index, got, expected, error_ulps, budget_ulps, inherited_ulps)
HALFULP_FIELDS(Finding::Explanation, hypothesis, description, figure, share)
HALFULP_FIELDS(Finding::Map, rows_per_cell, columns_per_cell, cells)
HALFULP_FIELDS(Finding, name, node, operation, type, verdict, reason, statistical, region_size, worst,
               budget_used, rms_z, local_error, inherited_error, total_error, smallest_visible, histogram,
               explanations, is_diagnosed, same_function, precision, fused_error, eager_error, where, map,
               sharpened_by)
HALFULP_FIELDS(Report, verdict, first_bad, findings, unchecked, unknown, warnings, profile, failing_region)
template <>
inline constexpr const char* io::json_key<&Report::findings> = "tensors";

}  // namespace halfulp
