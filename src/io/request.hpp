#pragma once

#include <optional>
#include <string>
#include <vector>

#include <halfulp/network.hpp>

// Values and gradients that are asked for by name, as on the command line.
namespace halfulp::io {

inline constexpr std::string_view gradient_prefix = "grad/";

/// How gradients are computed: by a reverse scan of the run, or as nodes that are added to the network.
enum class Route : std::uint8_t { scan, recorded };

struct Request {
  /// Values to give besides the outputs.
  std::vector<std::string> keep;
  /// Every named value that an operation computes.
  bool keep_all = false;
  /// The value to differentiate; none if empty. It has one element, or else a `cotangent`.
  std::string grad;
  /// If empty, each floating-point parameter and input.
  std::vector<std::string> wrt;
  /// Of the type of `grad`, or of rank 0 to stand for each element.
  std::optional<Tensor> cotangent;
  Route route = Route::scan;
  Numerics numerics;
};

/// The outputs, then the kept values, each once.
std::vector<std::string> value_names(const Graph& graph, const Request& request);
/// The names that `request` differentiates by, each once.
std::vector<std::string> wrt_names(const Network& network, const Request& request);
/// grad/<wrt>. Refuses a name that the graph has already.
std::string gradient_name(const Graph& graph, const std::string& wrt);
/// The cotangent of `request.grad`, at its type.
Tensor seed_of(const Network& network, const Request& request);
/// A reopening whose outputs go on with the kept values and the recorded gradients, as grad/<name>.
Network with_requested_outputs(const Network& network, const Request& request);

}  // namespace halfulp::io
