#pragma once

#include <span>

#include <halfulp/graph.hpp>
#include <halfulp/numerics.hpp>

#include "kernels/kernels.hpp"

namespace halfulp {

/// Computes one operation on tensors, under any numerics but `ideal`. Use it inside `with_threads`.
class Evaluator {
 public:
  explicit Evaluator(const Numerics& numerics = Exact{}, const Execution& execution = {});

  Tensor operator()(const Operation& operation, std::span<const Tensor> operands,
                    const TensorType& result) const;

 private:
  Numerics numerics_;
  kernels::Context context_;
  bool trap_;
};

}  // namespace halfulp
