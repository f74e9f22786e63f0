#pragma once

#include "autodiff/sweep.hpp"
#include "engine/evaluator.hpp"
#include "engine/pass.hpp"

namespace halfulp {

struct Run::State {
  Network network;
  Numerics numerics;
  Provenance provenance;
  Results readable;
  // Of a training run.
  Slots saved;  ///< what the rules read
  Wrt wrt;      ///< the gradients that it was planned for
};

struct Gradients::State {
  Network network;
  Results results;
  std::optional<std::vector<bool>> kept;  ///< if a wrt list was given

  /// Views that a loop made again for each read. Their gradients are computed when they are asked for.
  struct Postponed {
    std::map<NodeId, std::vector<NodeId>> reads;  ///< of each view
    Slots indices;                                ///< of those that are gathers
    Numerics numerics;
    Execution execution;
  };
  Postponed postponed;

  /// Empty for a node that the scan did not reach or keep.
  std::optional<Tensor> gradient(NodeId id) const;
};

/// The roots and the observed values.
std::vector<NodeId> wanted_by(const Graph& graph, const Entry& entry);

/// Computes nodes one by one into `slots`, from the slots of their operands.
class Pass {
 public:
  Pass(const Graph& graph, Slots& slots, const Numerics& numerics, const Execution& execution,
       std::int64_t total);
  void compute(NodeId id);
  /// May add a computed value to the `AddAll` that is its only use, and empty its slot.
  void add_early(NodeId term, NodeId sum);

 private:
  const Graph& graph_;
  Slots& slots_;
  Evaluator evaluator_;
  Evaluator::Cache cache_;
  const Execution& execution_;
  std::int64_t done_ = 0, total_;
  std::vector<Tensor> operands_;
  std::map<NodeId, kernels::RunningSum> begun_;
};

}  // namespace halfulp
