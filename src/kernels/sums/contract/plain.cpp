#include <bit>

#include "kernels/sums/contract/block.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

template <class Element>
bool compute_floats(Block<Element>& block, FinishRow<Element> finish) {
  if (block.depth == 0) std::fill_n(block.sums.data(), block.rows * block.pitch, 0);
  for (int64_t begin = 0; begin < block.depth; begin += block.step) {
    block.multiply_chunk(begin, block.sums.data(), begin == 0);
  }
  const bool in_place = block.result_columns.runs == 1;
  for (int64_t i = 0; i < block.rows; ++i) {
    Element* row = &block.sums[i * block.pitch];
    Element* out = in_place ? reinterpret_cast<Element*>(block.result_at(i, 0)) : row;
    if (finish(row, block.addend_row(i), block.columns, out) && block.of.presence) return false;
    if (in_place) continue;
    write_places(reinterpret_cast<const std::byte*>(row), block.size, block.result_columns,
                 block.result_row(i));
  }
  return true;
}

/// Integers travel as the bits of doubles, and wrap.
void compute_integers(Block<double>& block) {
  const auto add_multiple = [&](int64_t i, uint64_t factor, const double* terms) {
    double* sums = &block.sums[i * block.pitch];
    for (int64_t j = 0, end = block.columns; j < end; ++j) {
      sums[j] = std::bit_cast<double>(std::bit_cast<uint64_t>(sums[j]) +
                                      factor * std::bit_cast<uint64_t>(terms[j]));
    }
  };
  std::fill_n(block.sums.data(), block.rows * block.pitch, 0);
  block.each_chunk([&](int64_t /*begin*/) {
    const Panel<double>& left = block.left.panel;
    for (int64_t i = 0; i < block.rows; ++i) {
      for (int64_t k = 0; k < left.depth; ++k) {
        add_multiple(i, std::bit_cast<uint64_t>(left.data[k * left.pitch + i]),
                     block.right.panel.data + k * block.pitch);
      }
    }
  });
  for (int64_t i = 0; i < block.rows; ++i) {
    if (const double* addend = block.addend_row(i)) add_multiple(i, 1, addend);
    write_places(reinterpret_cast<const std::byte*>(&block.sums[i * block.pitch]), block.size,
                 block.result_columns, block.result_row(i));
  }
}

}  // namespace

int64_t plain_roundings(int64_t depth) {
  return std::min(depth, most_depth) + ceil_div(depth, most_depth) + 2;
}

bool compute_plainly(const BlockJob& job) {
  if (job.dtype == f32) {
    Block<float> block(job);
    return compute_floats(block, block.loops.finish_floats);
  }
  Block<double> block(job);
  if (job.dtype == f64) return compute_floats(block, block.loops.finish);
  compute_integers(block);
  return true;
}

}  // namespace halfulp::kernels::sums
