#pragma once

#include <halfulp/ops.hpp>
#include <halfulp/run.hpp>

namespace halfulp {

/// Arithmetic on tensors under `exact`. Even scalars go through it, so that neither libm nor the host's
/// rounding mode can show.
class Formula {
 public:
  /// Widened to f64.
  Value operator()(const Tensor& tensor) { return cast(tape_.constant(tensor), f64); }
  Value operator()(double number) { return tape_.constant(Tensor::scalar(number, f64)); }

  std::vector<Tensor> evaluate(const Values& results, const Execution& execution = {}) && {
    if (results.empty()) return {};
    const Network network = std::move(tape_).seal();
    const Entry entry{.roots = Symbols(results.begin(), results.end())};
    const Run run = network.plan(entry).run(network.parameters(), {}, execution);
    std::vector<Tensor> tensors;
    for (const Value& result : results) tensors.push_back(run.of(result));
    return tensors;
  }

 private:
  Tape tape_;
};

}  // namespace halfulp
