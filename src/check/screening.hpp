#pragma once

#include "check/sweep.hpp"

// Most of a large model is products of a supplied tensor with a weight, and most backends round those once.
// Such a tensor passes without `exact`, a worst case or an ensemble, which are four fifths of the work.
//
// The errors of a supplied tensor are independent, so one product gives the spread that the ensemble would
// estimate. The usual tests are made against that, each as strict or stricter: the worst case gives way to a
// lower bound, and no member widens the limit of a part. The error must also be that of one rounding, which
// has no room for a direction. Any other tensor is judged in full, so a screening fails nothing.
namespace halfulp::checking {

/// Whether all the claims are of one such product.
bool may_screen(const Regions& regions, const CheckOptions& options);

}  // namespace halfulp::checking
