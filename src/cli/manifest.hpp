#pragma once

#include <string>
#include <vector>

#include "cli/shared_options.hpp"
#include "io/json.hpp"

namespace halfulp::cli {

/// The arguments of `run` that decide its results.
struct RunOptions {
  ModelOptions model;
  GradientOptions gradient;
  std::vector<std::string> keep;
  bool keep_all = false;
  std::string route = "scan";
  std::string numerics = "exact";
  std::string arithmetic;
  std::int64_t max_bits = Ideal().max_bits;

  void declare(Options& options);
  io::Request request() const;
};

/// A tensor's name, dtype, shape and SHA-256.
io::JsonObject digest_of(std::string_view name, const Tensor& tensor);

/// The lists of a manifest, in the order in which a difference would spread.
inline constexpr const char* digest_lists[] = {"inputs", "parameters", "results"};

/// What was run, and the digests of all that went in and came out. Its paths start from the folder of `path`,
/// or are absolute if that is a stream.
io::Json manifest_of(const std::string& path, const RunOptions& options, const std::string& model_sha256,
                     const Model::Bound& bound, const io::Results& results);
RunOptions options_from(const std::string& path, const io::Json& manifest);

}  // namespace halfulp::cli
