#include <bit>
#include <cmath>

#include "kernels/sums/contract/block.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

/// Loops of this fixed count are vectorised by the compiler.
template <class Element>
constexpr int64_t group = 64 / sizeof(Element);

template <class Element>
bool has_nan(const Element* row, int64_t count) {
  Element squares[group<Element>] = {};
  int64_t j = 0;
  for (; j + group<Element> <= count; j += group<Element>) {
    for (int64_t v = 0; v < group<Element>; ++v) squares[v] += row[j + v] * row[j + v];
  }
  const auto is_nan = [](Element x) { return std::isnan(x); };
  return std::any_of(squares, squares + group<Element>, is_nan) || std::any_of(row + j, row + count, is_nan);
}

template <class Element>
void add_row(const Element* __restrict addend, Element* __restrict row, int64_t count) {
  for (int64_t j = 0; j < count; j += group<Element>) {
    for (int64_t v = 0; v < group<Element>; ++v) row[j + v] += addend[j + v];
  }
}

template <class Element>
bool compute_floats(Block<Element>& block) {
  if (block.depth == 0) std::fill_n(block.sums.data(), block.rows * block.pitch, 0);
  for (int64_t begin = 0; begin < block.depth; begin += block.step) {
    block.multiply_chunk(begin, block.sums.data(), begin == 0);
  }
  for (int64_t i = 0; i < block.rows; ++i) {
    Element* row = &block.sums[i * block.pitch];
    if (block.of.presence && has_nan(row, block.columns)) return false;
    if (const Element* addend = block.addend_row(i)) add_row(addend, row, block.columns);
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

bool compute_plainly(const BlockJob& job) {
  if (job.dtype == f32) {
    Block<float> block(job);
    return compute_floats(block);
  }
  Block<double> block(job);
  if (job.dtype == f64) return compute_floats(block);
  compute_integers(block);
  return true;
}

}  // namespace halfulp::kernels::sums
