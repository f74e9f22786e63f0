#pragma once

#include <string>
#include <vector>

#include "check/subject.hpp"

namespace halfulp::checking {

/// What was asked for and not compared, each as a sentence with its remedy. Any of them rules out a pass.
/// `has_numbers` says of each claim whether a finite element of it was judged.
std::vector<std::string> coverage_gaps(const Subject& subject, const CheckOptions& options,
                                       const Report& report, const std::vector<bool>& has_numbers);

}  // namespace halfulp::checking
