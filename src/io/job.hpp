#pragma once

#include <optional>
#include <string>
#include <vector>

#include <halfulp/io.hpp>
#include <halfulp/run.hpp>

#include "io/request.hpp"

namespace halfulp::io {

struct Result {
  std::string name;
  Tensor tensor;
  std::optional<Enclosure> enclosure;  ///< under `ideal`, if some elements are uncertified
};
using Results = std::vector<Result>;
NamedTensors tensors_of(const Results& results);
/// The same, with uncertified/<name>, lower/<name> and upper/<name> for each that has an enclosure.
NamedTensors with_enclosures(const Results& results);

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

}  // namespace halfulp::io
