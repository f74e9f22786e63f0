#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <boost/container/small_vector.hpp>

#include "kernels/elementwise/chunk_loader.hpp"
#include "kernels/fused/region.hpp"
#include "kernels/sums/scratch.hpp"

namespace halfulp::kernels::fused {

/// Reads a region's inputs. One that is the same in every tile, as a norm's weight is, is widened only once.
class Inputs {
 public:
  Inputs(std::span<const elementwise::ChunkLoader> readers, std::int64_t tile_size);

  elementwise::Source read(Kernels kernels, std::size_t input, std::int64_t begin, std::size_t count,
                           double* buffer);

 private:
  bool recurs(const elementwise::ChunkLoader& reader) const;

  std::span<const elementwise::ChunkLoader> readers_;
  std::int64_t tile_size_, slot_size_, used_ = 1;
  sums::Scratch<double> memory_;  // the first slot is for temporaries
  boost::container::small_vector<elementwise::Source, 6> held_;
};

/// Runs one `Code` on ranges of rows, in one thread.
class Machine {
 public:
  Machine(const Code& code, std::int64_t columns, std::int64_t tile_rows, Inputs& inputs,
          const Context& context);

  void execute(std::int64_t first_row, std::int64_t rows, std::span<Upcoming> upcoming);
  /// About how many times a tile asks for what is upcoming.
  std::int64_t strips() const { return strips_; }

  elementwise::Source value(NodeId id) const { return {places_[id].data, places_[id].strip_mask}; }
  /// Changes no value: a node that repeats has its slot to spare.
  const double* consecutive(NodeId id, std::size_t count) const;

 private:
  bool repeats(const Listing::Unit& unit) const;
  void run_alone(NodeId id, std::int64_t first_row, std::size_t rows, std::size_t count);
  /// Where a value that is the same throughout the tile stands, so that it is never overwritten in place.
  double* block_of(NodeId id) const { return blocks_.data() + id * elementwise::block; }

  const Code& code_;
  std::int64_t columns_, slot_size_, row_slot_size_, strips_ = 1;
  Inputs& inputs_;
  const Context& context_;
  ChainKernel run_chain_;
  sums::Scratch<double> memory_, blocks_;  // the first slot is for temporaries
  sums::Scratch<double*> slots_;
  sums::Scratch<Place> places_;
};

}  // namespace halfulp::kernels::fused
