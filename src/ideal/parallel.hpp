#pragma once

#include <cstdint>

#include "spec/multiprecision.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::ideal {

/// Calls `visit(i)` for each i below `count`, in parallel, inside an `MpfrScope`.
template <class Visit>
void for_each_index(std::int64_t count, std::int64_t grain, const Visit& visit) {
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    const spec::MpfrScope scope;
    for (std::int64_t i = begin; i < end; ++i) visit(i);
  });
}

}  // namespace halfulp::ideal
