#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <boost/container/small_vector.hpp>

#include "kernels/elementwise/chunk_loader.hpp"
#include "kernels/fused/region.hpp"
#include "kernels/sums/scratch.hpp"

namespace halfulp::kernels::fused {

/// Asks for the next tile's memory a few lines at a time, so that it arrives while this tile is computed.
class Prefetcher {
 public:
  /// The tile at `row` is `row_bytes` times that from `start`.
  void add(const std::byte* start, std::int64_t row_bytes) { streams_.push_back({start, row_bytes}); }
  void aim(std::int64_t row, std::int64_t rows, std::int64_t steps);
  void step();

 private:
  struct Stream {
    const std::byte* start;
    std::int64_t row_bytes;
    const std::byte *next = nullptr, *end = nullptr;
    std::int64_t stride = 0;
  };
  boost::container::small_vector<Stream, 4> streams_;
};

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

  void execute(std::int64_t first_row, std::int64_t rows, Prefetcher& prefetcher);
  /// How many of its nodes work on every element.
  std::int64_t passes() const { return passes_; }

  elementwise::Source value(NodeId id) const { return values_[id]; }
  /// Changes no value: a node that repeats has its slot to spare.
  const double* consecutive(NodeId id, std::size_t count) const;

 private:
  struct Instruction {
    /// Null unless the node is one call of an elementwise kernel.
    elementwise::Kernel kernel;
    double* slot;
  };

  void run_other(NodeId id, const elementwise::Source* operands, std::int64_t first_row, std::size_t rows,
                 std::size_t count, double* place);
  /// Where a value that is the same throughout the tile stands, so that it is never overwritten in place.
  double* block_of(NodeId id) const { return blocks_.data() + id * elementwise::block; }

  const Code& code_;
  std::int64_t columns_, slot_size_, row_slot_size_, passes_ = 0;
  Inputs& inputs_;
  const Context& context_;
  sums::Scratch<double> slots_, blocks_;  // the first slot is for temporaries
  boost::container::small_vector<Instruction, 64> instructions_;
  boost::container::small_vector<elementwise::Source, 64> values_;
};

}  // namespace halfulp::kernels::fused
