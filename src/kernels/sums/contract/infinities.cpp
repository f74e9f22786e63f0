// A sum with an infinite or NaN term depends on those terms alone, and only on their signs. Two products of
// small whole numbers tell them: in one each factor is its sign times a weight, and in the other only that
// weight, which is 1 for a finite factor and `heavy` for the rest. A NaN has the sign 0.
#include <cmath>

#include "kernels/sums/contract/block.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// More than finite terms can add to the difference of the two products, and so small that both are exact.
constexpr float heavy = 300;
static_assert(heavy > 2 * most_depth<double> && heavy * heavy * most_depth<double> < 0x1p24);

bool is_finite_at(const Panel<double>& panel, int64_t k) {
  const double* row = panel.data + k * panel.pitch;
  return std::all_of(row, row + panel.lines, [](double x) { return std::isfinite(x); });
}

/// One side's factors for both products, at the depths that were appended.
class Factors {
 public:
  Factors(int64_t lines, int64_t most)
      : pitch_(pitch_for(lines, sizeof(float))),
        memory_(2 * most * pitch_),
        signs{memory_.data(), lines, 0, pitch_},
        weights{memory_.data() + most * pitch_, lines, 0, pitch_} {
    std::fill_n(memory_.data(), 2 * most * pitch_, 0);
  }

  void clear() { signs.depth = weights.depth = 0; }

  /// Padding has the weight 0, since it is no term.
  void append(const Panel<double>& panel, int64_t k, const double* presence) {
    float* sign = signs.data + signs.depth++ * pitch_;
    float* weight = weights.data + weights.depth++ * pitch_;
    for (int64_t j = 0, at = k * panel.pitch; j < panel.lines; ++j, ++at) {
      const double x = panel.data[at];
      weight[j] = presence != nullptr && presence[at] == 0 ? 0 : std::isfinite(x) ? 1 : heavy;
      sign[j] = weight[j] * static_cast<float>(static_cast<int>(x > 0) - static_cast<int>(x < 0));
    }
  }

 private:
  int64_t pitch_;
  Scratch<float> memory_;

 public:
  Panel<float> signs, weights;
};

}  // namespace

void find_infinities(Block<double>& block, Infinities* kinds) {
  std::fill_n(kinds, block.rows * block.columns, Infinities{});
  Factors left(block.rows, block.step);
  Factors right(block.columns, block.step);
  const int64_t pitch = right.signs.pitch;
  const Scratch<float> signs(round_up(block.rows, 8) * pitch);
  const Scratch<float> weights(round_up(block.rows, 8) * pitch);
  std::optional<PackedOperand<double>> presence;
  if (block.of.presence)
    presence.emplace(*block.of.presence, block.batch, block.first_column, block.columns, block.step);

  block.each_chunk([&](int64_t begin) {
    const int64_t depth = block.left.panel.depth;
    if (presence) presence->pack(block.pack, begin, depth);
    left.clear();
    right.clear();
    for (int64_t k = 0; k < depth; ++k) {
      if (is_finite_at(block.left.panel, k) && is_finite_at(block.right.panel, k)) continue;
      left.append(block.left.panel, k, nullptr);
      right.append(block.right.panel, k, presence ? presence->panel.data : nullptr);
    }
    if (left.signs.depth == 0) return;
    block.loops.multiply_floats(left.signs, right.signs, signs.data(), true);
    block.loops.multiply_floats(left.weights, right.weights, weights.data(), true);
    // A term's weight counts toward both infinities unless its sign says which.
    for (int64_t i = 0; i < block.rows; ++i) {
      Infinities* row = kinds + i * block.columns;
      for (int64_t j = 0, at = i * pitch; j < block.columns; ++j, ++at) {
        row[j].above |= weights[at] + signs[at] >= heavy;
        row[j].below |= weights[at] - signs[at] >= heavy;
      }
    }
  });
}

}  // namespace halfulp::kernels::sums
