#pragma once

#include <algorithm>
#include <span>

#include "tensor/views.hpp"

namespace halfulp::checking {

/// Whether every element of a boolean tensor is `value`.
inline bool is_everywhere(const Tensor& flags, bool value) {
  const Tensor distinct = unrepeated(flags).contiguous();
  return std::ranges::all_of(std::span(distinct.data(), distinct.size()),
                             [value](std::byte flag) { return (flag != std::byte{0}) == value; });
}

}  // namespace halfulp::checking
