#include <algorithm>

#include "kernels/sums/contract/contraction.hpp"
#include "kernels/sums/padded_image.hpp"
#include "tensor/shape.hpp"

// Each group of a convolution is a batch of a contraction, whose right operand is read through the window.
namespace halfulp::kernels::sums {
namespace {

using primitive::Conv;
using std::int64_t;

/// With the right operand laid out for a depth of (channel, tap) and lines of (n, position), or the reverse.
Contraction through_window(const Tensor& left, const PaddedImage& padded, int64_t groups,
                           bool taps_are_lines) {
  const auto matrix_of = [&](const Tensor& image) {
    Matrix matrix(image);
    const int64_t channels = image.shape()[1] / groups;
    matrix.batch.append(groups, channels * image.strides()[1]);
    matrix.lines.append(image.shape()[0], image.strides()[0]);
    padded.append_positions(image, matrix.lines);
    matrix.depth.append(channels, image.strides()[1]);
    padded.append_taps(image, matrix.depth);
    if (taps_are_lines) std::swap(matrix.lines, matrix.depth);
    return matrix;
  };
  Contraction contraction{Matrix(left), matrix_of(padded.tensor)};
  if (padded.presence) contraction.presence = matrix_of(*padded.presence);
  return contraction;
}

/// Splits axis `channels` of the result into groups and rows. The other axes are the columns, with every
/// steps[axis]-th element.
void lay_out_result(const ContractionOperands& operands, const Shape& shape, const Shape& steps,
                    std::size_t channels, int64_t groups, Contraction& contraction) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t in_result = operands.result_strides[axis] * steps[axis];
    const int64_t in_addend = operands.addend_strides[axis] * steps[axis];
    if (axis == channels) {
      const int64_t rows = shape[axis] / groups;
      contraction.append_batch(groups, rows * in_result, rows * in_addend);
      contraction.append_rows(rows, in_result, in_addend);
    } else {
      contraction.append_columns(shape[axis], in_result, in_addend);
    }
  }
}

/// The response and the filter: `left` has the output channels on axis `outputs`, and its other axes are the
/// depth.
void correlate(const Conv& conv, const ContractionOperands& operands, const Shape& result) {
  const bool to_filter = conv.side == Conv::Side::filter;
  const Tensor& left = operands.second;
  const PaddedImage padded =
      with_padding(operands.first, axis_taps_of(conv.window, to_filter ? left.shape() : result), 0);
  Contraction contraction = through_window(left, padded, conv.groups, to_filter);
  const std::size_t outputs = to_filter ? 1 : 0;
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    const int64_t stride = left.strides()[axis];
    if (axis == outputs) {
      const int64_t rows = left.shape()[axis] / conv.groups;
      contraction.left.batch.append(conv.groups, rows * stride);
      contraction.left.lines.append(rows, stride);
    } else {
      contraction.left.depth.append(left.shape()[axis], stride);
    }
  }
  if (operands.addend) contraction.addend.emplace(*operands.addend);
  lay_out_result(operands, result, Shape(result.size(), 1), 1 - outputs, conv.groups, contraction);
  operands.run(std::move(contraction));
}

/// The image elements whose indices are `phase` modulo the strides all meet the same taps, so they are a
/// convolution of the response with those taps.
void spread_phase(const Conv& conv, const ContractionOperands& operands, Shape result, const Shape& phase) {
  const Tensor& filter = operands.second;
  const primitive::Window& window = conv.window;
  const int64_t outputs = filter.shape()[0] / conv.groups;
  Layout weights;
  weights.batch.append(conv.groups, outputs * filter.strides()[0]);
  weights.lines.append(filter.shape()[1], filter.strides()[1]);
  weights.depth.append(outputs, filter.strides()[0]);

  std::vector<AxisTaps> axis_taps;
  Shape steps(result.size(), 1);
  int64_t result_offset = 0;
  int64_t addend_offset = 0;
  for (std::size_t axis = 0; axis < phase.size(); ++axis) {
    const int64_t stride = window.stride[axis];
    int64_t& extent = result[axis + 2];
    extent = (extent - phase[axis] - 1) / stride + 1;
    if (extent > 1) steps[axis + 2] = stride;
    result_offset += phase[axis] * operands.result_strides[axis + 2];
    addend_offset += phase[axis] * operands.addend_strides[axis + 2];

    AxisTaps reach{extent, 1};
    std::vector<int64_t> taps;
    for (int64_t tap = 0; tap < window.size[axis]; ++tap) {
      const int64_t distance = phase[axis] + window.pad_before[axis] - tap * window.dilation[axis];
      if (distance % stride != 0) continue;
      reach.first.push_back(distance / stride);
      taps.push_back(tap * filter.strides()[axis + 2]);
    }
    axis_taps.push_back(std::move(reach));
    weights.depth.append(std::move(taps));
  }

  const PaddedImage padded = with_padding(operands.first, std::move(axis_taps), 0);
  Contraction contraction = through_window(filter, padded, conv.groups, false);
  static_cast<Layout&>(contraction.left) = std::move(weights);
  if (operands.addend) contraction.addend.emplace(*operands.addend).batch.append({addend_offset});
  lay_out_result(operands, result, steps, 1, conv.groups, contraction);
  operands.run(std::move(contraction), result_offset);
}

}  // namespace

Tensor convolve(const Conv& conv, const KernelCall& call) {
  ContractionOperands operands(call);
  const Shape& result = call.result.shape;
  if (conv.side == Conv::Side::image) {
    Shape phases = conv.window.stride;
    for (std::size_t axis = 0; axis < phases.size(); ++axis) {
      phases[axis] = std::min(phases[axis], result[axis + 2]);
    }
    for (int64_t phase = 0, count = element_count(phases); phase < count; ++phase) {
      spread_phase(conv, operands, result, index_of(phase, phases));
    }
  } else {
    correlate(conv, operands, result);
  }
  return std::move(operands).finish();
}

}  // namespace halfulp::kernels::sums
