#pragma once

#include "ideal/real_tensor.hpp"

namespace halfulp::ideal {

/// As `evaluate`, for when no higher precision will follow. What cannot be told apart is taken to be equal:
/// two operands that overlap, in a comparison or a ranking, and a narrow interval and the zero, tie or whole
/// number in it. Every integer and bool is decided. Each element depends only on those that it is made from.
RealTensor evaluate_at_cap(const Primitive& primitive, std::span<const RealTensor> operands,
                           const TensorType& result, int bits);

}  // namespace halfulp::ideal
