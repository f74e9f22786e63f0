#pragma once

#include "kernels/sums/contract/tiles.hpp"
#include "kernels/sums/matrix.hpp"
#include "kernels/sums/scratch.hpp"

namespace halfulp::kernels::sums {

/// The cache lines that a block will need after the chunk that it is about to multiply.
class Lookahead {
 public:
  Lookahead(std::int64_t tiles, std::int64_t depth)
      : tiles_(tiles), capacity_(tiles * ceil_div(depth, Prefetches::depth_between)), lines_(capacity_) {}

  /// The elements of `size` bytes at each sum of an offset of `a` and one of `b`, as far as there is room.
  /// Nothing, if they are scattered.
  void add(const std::byte* start, std::int64_t size, const OffsetList& a, const OffsetList& b);

  /// Spread evenly over the tiles. They last as long as this object.
  Prefetches prefetches() const { return {lines_.data(), lines_.data() + count_, ceil_div(count_, tiles_)}; }

 private:
  std::int64_t tiles_, capacity_, count_ = 0;
  Scratch<const std::byte*> lines_;
};

}  // namespace halfulp::kernels::sums
