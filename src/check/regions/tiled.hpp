#pragma once

#include <map>
#include <vector>

#include "check/regions/regions.hpp"

namespace halfulp::checking {

/// All the regions of a subject, in which no computed value is large unless a step needs it whole.
struct TiledSubject {
  /// A box of one of the subject's claims.
  struct Place {
    std::size_t claim;
    Box box;
  };

  Regions regions;
  /// For each of the regions' claims, and for each leaf that is a cut.
  std::vector<Place> claims;
  std::map<NodeId, Place> cuts;
};

/// It leaves out the claims of the wrong shape. The subject must outlive it.
TiledSubject tiled(const Subject& subject, const CheckOptions& options);

}  // namespace halfulp::checking
