#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <halfulp/graph.hpp>

namespace halfulp {

/// Whether a composite has so many steps, as an unrolled LSTM does, that flattening and fusing it would cost
/// far more time and memory than running it. It then runs in f64 whatever its dtype: each step of a long
/// chain widens an enclosure, so that to round it correctly would take MPFR throughout.
bool is_long(const Composite& composite);

/// Runs long composites node by node, step by step in f64. The rules for the operands of one repeat
/// the long composites inside them, so the results of those are kept for the next. It serves one thread.
class LongRecipes {
 public:
  /// For primitives and the other composites.
  using Compute = std::function<Tensor(const Operation&, std::span<const Tensor>, const TensorType&)>;

  Tensor evaluate(const Composite& composite, std::span<const Tensor> operands, const Compute& compute);
  void clear() { calls_.clear(); }

 private:
  struct Call {
    std::shared_ptr<const Operation> operation;
    std::vector<Tensor> operands;
    Tensor result;
  };
  std::vector<Call> calls_;
};

}  // namespace halfulp
