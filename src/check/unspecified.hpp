#pragma once

#include "check/subject.hpp"

namespace halfulp::checking {

/// The claim's tensor, with zeros at the elements that the operation `unspecified` leaves to the backend.
TensorFile::Entry without_unspecified(const Subject& subject, const Claim& claim);

}  // namespace halfulp::checking
