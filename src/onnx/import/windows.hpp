#pragma once

#include "onnx/import/site.hpp"

namespace halfulp::onnx {

/// The window of this size that the node's strides, dilations, pads and auto_pad slide over `image`.
Window window_of(const Site& site, const Shape& image, const Shape& size);
/// `Conv`, with the node's attributes, of other operands than its own.
Value convolve(const Site& site, const Value& x, const Value& filter, const OptionalValue& bias);

}  // namespace halfulp::onnx
