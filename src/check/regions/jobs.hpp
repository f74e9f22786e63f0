#pragma once

#include <vector>

#include "check/measure.hpp"
#include "check/regions/tiled.hpp"

namespace halfulp::checking {

/// The total that `progress` is told. The last step is for the report.
inline constexpr std::int64_t progress_steps = 1000;

/// For each of the regions' claims. Group by group, here or by the options' executor, with the same results.
std::vector<Judgement> judge_all(const TiledSubject& subject, const CheckOptions& options);

}  // namespace halfulp::checking
