#pragma once

#include <optional>

#include <halfulp/primitive.hpp>

#include "kernels/sums/matrix.hpp"

namespace halfulp::kernels::sums {

/// What a window reads along one axis: tap t of position p is element first[t] + p * stride, which may lie
/// outside the image.
struct AxisTaps {
  std::int64_t positions, stride;
  std::vector<std::int64_t> first;
};

/// `positions` is the shape [n, c, ...] of the window's result.
std::vector<AxisTaps> axis_taps_of(const primitive::Window& window, const Shape& positions);

/// An image [n, c, ...] in which every tap of every position has a place.
struct PaddedImage {
  Tensor tensor;
  std::vector<AxisTaps> axis_taps;
  /// Where there is padding, f32 of the same shape: 1 on the image and 0 on the padding.
  std::optional<Tensor> presence;

  /// `of` is `tensor` or `presence`.
  void append_positions(const Tensor& of, OffsetMap& index) const;
  void append_taps(const Tensor& of, OffsetMap& index) const;
};

/// If any tap lies outside `image`, whose dtype a `Matrix` reads, copies it with `fill` around it.
/// The copy is at most as large as all the taps together, and neighbouring positions are neighbours in it.
PaddedImage with_padding(const Tensor& image, std::vector<AxisTaps> axis_taps, double fill);

}  // namespace halfulp::kernels::sums
