#pragma once

#include <halfulp/train.hpp>

// A `Training` by names alone. Symbols do not outlive a process, so this is what Python's holds and pickles.
namespace halfulp::train {

struct State {
  NamedTensors parameters;
  /// Under their names in a checkpoint.
  NamedTensors moments;
  std::int64_t steps = 0;
};

/// `gradients` has the name and the type of each parameter.
State stepped(const State& state, const Optimizer& optimizer, const NamedTensors& gradients,
              const Execution& execution);

void save_checkpoint(const std::string& path, const State& state);
State load_checkpoint(const std::string& path, const Network& network);

std::string digest(const NamedTensors& parameters);

}  // namespace halfulp::train
