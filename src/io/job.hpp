#pragma once

#include <optional>
#include <string>
#include <vector>

#include <halfulp/io.hpp>
#include <halfulp/run.hpp>

// Running a model by names, as the command line does.
namespace halfulp::io {

inline constexpr std::string_view gradient_prefix = "grad/";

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

struct Result {
  std::string name;
  Tensor tensor;
  std::optional<Enclosure> enclosure;  ///< under `ideal`, if some elements are uncertified
};
using Results = std::vector<Result>;
NamedTensors tensors_of(const Results& results);

/// A request, checked and planned once, to run any number of times.
class Job {
 public:
  Job(const Model::Bound& bound, const Request& request);

  /// The outputs, then the kept values, then grad/<name> for each `wrt`.
  Results run(const Execution& execution = {}) const;
  const Plan& plan() const { return *plan_; }

 private:
  struct Named {
    std::string name;
    Symbol symbol;
  };
  Network network_;
  Feeds feeds_;
  std::vector<Named> values_;
  std::vector<Named> scanned_;
  std::optional<Binding> seeded_target_;
  std::optional<Plan> plan_;
};

/// The names that `request` differentiates by, each once.
std::vector<std::string> wrt_names(const Network& network, const Request& request);
/// The seed of the scan from `request.grad`.
Tensor seed_of(const Network& network, const Request& request);
/// A reopening whose outputs go on with the kept values and the recorded gradients, as grad/<name>.
Network with_requested_outputs(const Network& network, const Request& request);

}  // namespace halfulp::io
