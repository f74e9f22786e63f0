#pragma once

#include <optional>

#include <halfulp/tensor.hpp>

namespace halfulp {

/// Strides that give `to` the row-major order of an array that is not empty, if there are any.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& from_strides, const Shape& to);

}  // namespace halfulp
