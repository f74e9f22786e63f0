#pragma once

#include <vector>

#include "check/measure.hpp"
#include "tensor/tiles/box.hpp"

namespace halfulp::checking {

/// One box of a supplied tensor, as it was judged.
struct JudgedPart {
  Box box;
  Judgement judgement;
};

/// The position of the part that speaks for the tensor: the worst.
std::size_t leading_part(const std::vector<JudgedPart>& parts);
/// The finding on the whole tensor, with the location of a fault.
Finding merged(const Shape& shape, const std::vector<JudgedPart>& parts);

}  // namespace halfulp::checking
