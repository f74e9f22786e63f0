#pragma once

#include <memory>
#include <vector>

#include "kernels/kernels.hpp"

namespace halfulp::kernels {

/// The `AddAll` of floating-point terms that come one at a time and are not kept. Nothing is rounded before
/// the end, so their order cannot show. It takes as many doubles for an element as its exact sum spans:
/// mostly two, and for f32 and narrower at most about eight.
class RunningSum {
 public:
  RunningSum(TensorType type, const Context& context);

  void add(const Tensor& term);
  /// At least one term must have been added.
  Tensor total() const;

 private:
  /// The sums of some neighbouring elements, each spread over rows of doubles.
  struct Tile {
    std::vector<std::shared_ptr<std::byte>> rows;  ///< each holds what the additions to the one before lost
    std::vector<std::shared_ptr<std::byte>> huge;  ///< terms that could make those overflow
  };

  TensorType type_;
  Context context_;
  std::vector<Tile> tiles_;
};

}  // namespace halfulp::kernels
