#pragma once

#include <map>
#include <optional>
#include <vector>

#include "check/budget/arrays.hpp"
#include "check/regions/tiled.hpp"

namespace halfulp::checking {

/// The reference from the model's own inputs, with no cuts. It gives the inherited and the total errors. This
/// is the only work that goes from one region to the next.
class History {
 public:
  History(const TiledSubject& subject, const Execution& execution);

  /// At one of the regions' claims, which are asked for in order. Empty if no cut lies before the claim,
  /// since its region's own reference is then this one.
  std::optional<Tensor> at(std::size_t claim);

 private:
  Tensor compute(NodeId id) const;
  Tensor at_cut(const TiledSubject::Place& cut) const;

  const TiledSubject& subject_;
  Arrays arrays_;
  /// For each of the subject's claims, the regions' claims that are its parts.
  std::map<std::size_t, std::vector<std::size_t>> parts_;
  std::vector<bool> follows_cut_;
  std::vector<ScheduledStep> order_;
  std::size_t done_ = 0;
  Slots values_;
};

}  // namespace halfulp::checking
