#pragma once

#include "check/causes/diagnosis.hpp"

namespace halfulp::checking {

/// The fault of a quantiser or of an 8-bit product that predicts the error of the regions' only claim, if
/// there is one. Such a fault moves whole levels, so it is emulated and not fitted by its slope.
Diagnosis quantisation_fault(const Regions& regions, const CheckOptions& options);

}  // namespace halfulp::checking
