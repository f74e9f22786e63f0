#pragma once

#include <cstdint>

#include "spec/heartbeat.hpp"

namespace halfulp::ideal {

/// Calls `visit(i)` for each i below `count`, in parallel, inside an `MpfrScope`.
template <class Visit>
void for_each_index(std::int64_t count, std::int64_t grain, const Visit& visit) {
  spec::Heartbeat::share_out(count, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      spec::Heartbeat::step();
      visit(i);
    }
  });
}

}  // namespace halfulp::ideal
