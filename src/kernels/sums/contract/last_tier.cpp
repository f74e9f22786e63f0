#include <new>
#include <span>
#include <utility>

#include "kernels/sums/contract/block.hpp"
#include "kernels/sums/long_accumulator.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

constexpr int64_t chunk = LongAccumulator::most_terms;

struct Element {
  int64_t row, column;
};

/// Remembers the latest of the lines with each remainder modulo 8, so a square of 8 by 8 reads 16 lines.
class LineCache {
 public:
  explicit LineCache(const PackedOperand<double>& side) : side_(side) {}

  const double* read(int64_t line, int64_t begin, int64_t count) {
    double* values = &values_[line % 8 * chunk];
    const std::pair wanted(line + 1, begin);
    if (std::exchange(held_[line % 8], wanted) != wanted) side_.read(line, begin, count, values);
    return values;
  }

 private:
  const PackedOperand<double>& side_;
  Scratch<double> values_{8 * chunk};
  std::pair<int64_t, int64_t> held_[8] = {};
};

/// All elements advance through the depth together, since lines that lie side by side share cache lines.
void accumulate(Block<double>& block, std::span<const Element> elements) {
  const Scratch<LongAccumulator> totals(std::ssize(elements));
  for (std::size_t n = 0; n < elements.size(); ++n) new (&totals[n]) LongAccumulator;
  const Matrix& presence = block.of.presence ? *block.of.presence : block.of.right;
  const PackedOperand<double> present(presence, block.batch, block.first_column, block.columns, 0);
  LineCache rows(block.left);
  LineCache columns(block.right);
  LineCache presences(present);
  for (int64_t begin = 0; begin < block.depth; begin += chunk) {
    const int64_t length = std::min(chunk, block.depth - begin);
    for (std::size_t n = 0; n < elements.size(); ++n) {
      if (totals[n].is_nan()) continue;
      const double* a = rows.read(elements[n].row, begin, length);
      const double* b = columns.read(elements[n].column, begin, length);
      int64_t count = length;
      double kept[2][chunk];
      if (block.of.presence) {
        const double* is_term = presences.read(elements[n].column, begin, length);
        count = 0;
        for (int64_t k = 0; k < length; ++k) {
          kept[0][count] = a[k];
          kept[1][count] = b[k];
          count += is_term[k] != 0 ? 1 : 0;
        }
        a = kept[0];
        b = kept[1];
      }
      totals[n].add_products(block.context.kernels, a, b, count, block.dtype != f64);
    }
  }
  for (std::size_t n = 0; n < elements.size(); ++n) {
    const auto [row, column] = elements[n];
    if (const double* addend = block.addend_row(row)) totals[n].add(addend[column]);
    store_bits(block.result_at(row, column), block.size, totals[n].rounded(block.dtype));
  }
}

}  // namespace

void accumulate_undecided(Block<double>& block, const Undecided* open) {
  constexpr std::size_t at_once = 128;
  Element elements[at_once];
  std::size_t count = 0;
  for (int64_t first = 0; first < block.rows; first += 8) {
    const int64_t last = std::min(first + 8, block.rows);
    if (std::all_of(open + first, open + last, [](const Undecided& row) { return row.empty(); })) continue;
    for (int64_t j = 0; j < block.columns; j += 8) {
      for (int64_t i = first; i < last; ++i) {
        for (std::uint64_t bits = open[i].bits_at(j, 8); bits != 0; bits &= bits - 1) {
          elements[count++] = {i, j + std::countr_zero(bits)};
          if (count == at_once) accumulate(block, {elements, std::exchange(count, 0)});
        }
      }
    }
  }
  if (count > 0) accumulate(block, {elements, count});
}

}  // namespace halfulp::kernels::sums
