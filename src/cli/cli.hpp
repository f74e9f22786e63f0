#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/io.hpp>

namespace halfulp::cli {

/// What `check --backend` asks of a framework.
struct BackendJob {
  std::string backend;
  std::string model_path;
  BindOptions options;
  /// If there are none, the backend makes them from the seed, and leaves them here.
  std::optional<NamedTensors> inputs;
  std::uint64_t seed = 0;
  std::optional<std::string> grad;
  std::optional<Tensor> cotangent;
};

/// The frameworks that a host such as Python can run a model on.
struct Backends {
  std::vector<std::string> names;
  std::function<NamedTensors(BackendJob&)> run;
};

/// The whole command line. Returns the exit status, and throws nothing.
int main(int argc, const char* const* argv, const Backends& backends = {});

}  // namespace halfulp::cli
