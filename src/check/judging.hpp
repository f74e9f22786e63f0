#pragma once

#include <vector>

#include "check/sweep.hpp"

namespace halfulp::checking {

/// For each claim: judged quickly, and after a failure with the benefit of every honest doubt. `uncut` is
/// asked for each claim once, in order.
std::vector<Judgement> judge(const Regions& regions, const Uncut& uncut, const CheckOptions& options);

/// Looks for the cause of the `failure` of the only claim, and notes it in `finding`.
void explain(const Regions& given, const Judgement& failure, const CheckOptions& options, Finding& finding);

}  // namespace halfulp::checking
