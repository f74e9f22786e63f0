#pragma once

#include <string>
#include <vector>

#include <halfulp/io.hpp>

#include "cli/command.hpp"
#include "io/job.hpp"

// The groups of arguments that several commands take.
namespace halfulp::cli {

/// MODEL, --inputs, --dim, --round-inputs, --kinks and --zero-annihilates.
struct ModelOptions {
  std::string path;
  std::string inputs_path;
  std::vector<std::string> dimensions;
  std::string kinks;  ///< empty if it was not given
  bool zero_annihilates = false;
  bool round_inputs = false;

  void declare(Options& options, const char* argument = "MODEL",
               const char* help = "An ONNX, StableHLO or .halfulp file");
  BindOptions bind_options() const;
  NamedTensors read_inputs(const Model& model) const;
  /// Also refuses a convention that a .halfulp file contradicts.
  Model::Bound bind(const Model& model, const NamedTensors& inputs) const;

  struct Loaded {
    Model model;
    NamedTensors inputs;
    Model::Bound bound;
  };
  /// Ready to run: refuses inputs that are missing. It can give the digest of the model file as it was read.
  Loaded load(std::string* model_sha256 = nullptr) const;
};

/// --grad, --wrt and --cotangent.
struct GradientOptions {
  std::string grad;
  std::vector<std::string> wrt;
  std::string cotangent;

  void declare(Options& options);
  io::Request request() const;
};

/// --kernels and --threads.
struct ExecutionOptions {
  std::string kernels = "best";
  std::int64_t threads = 0;

  void declare(Options& options);
  Execution execution() const;
};

/// The two parts of NAME=N. N may end in K, M, G or T, for powers of 1024.
std::pair<std::string, std::int64_t> parse_setting(const char* flag, const std::string& setting);

}  // namespace halfulp::cli
