#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensor/tiles/box.hpp"

// How a box of each primitive's result follows from boxes of its operands. No sum is split, so every element
// keeps its bits under any numerics.
namespace halfulp {

/// Where a rule records the steps of one tile. Each call gives the number of a step.
class TileRecorder {
 public:
  virtual ~TileRecorder() = default;
  virtual std::uint32_t read(std::size_t operand, const Box& box) = 0;
  virtual std::uint32_t add(Primitive primitive, std::vector<std::uint32_t> operands, TensorType type) = 0;
  virtual std::uint32_t constant(Tensor value) = 0;
};

/// Neighbouring axes of a reshape's operand and of its result that hold the same elements.
struct ReshapedAxes {
  std::size_t from_begin, from_end, to_begin, to_end;
};
/// For shapes that are not empty.
std::vector<ReshapedAxes> reshaped_axes(const Shape& from, const Shape& to);

/// The least box around `box` that the primitive can compute by itself. A sort, for one, needs whole lines.
Box computable_box(const Primitive& primitive, std::span<const TensorType> operands, const Shape& result,
                   Box box);

/// Records a `computable_box` of the result, which is not empty.
std::uint32_t record_tile(const Primitive& primitive, std::span<const TensorType> operands, DType dtype,
                          const Shape& result, const Box& box, TileRecorder& recorder);

}  // namespace halfulp
