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
static_assert(heavy > 2 * most_depth && heavy * heavy * most_depth < 0x1p24);

bool is_finite_at(const Panel<double>& panel, int64_t k) {
  const double* row = panel.data + k * panel.pitch;
  return std::all_of(row, row + panel.lines, [](double x) { return std::isfinite(x); });
}

/// One side's factors for both products, at the depths that were set, laid out for `Multiply`.
class Factors {
 public:
  Factors(int64_t lines, bool is_left)
      : is_left_(is_left),
        size_(round_up(lines, is_left ? 8 : strip_lines<float>) * line_size()),
        memory_(2 * size_) {
    std::fill_n(memory_.data(), 2 * size_, 0);
  }

  /// From `line`, at which a strip begins.
  float* signs(int64_t line) const { return &memory_[line * line_size()]; }
  float* weights(int64_t line) const { return signs(line) + size_; }

  /// Puts depth `k` of the panel at `depth`. Padding has the weight 0, since it is no term.
  void set(int64_t depth, const Panel<double>& panel, int64_t k, const double* presence) const {
    for (int64_t j = 0, at = k * panel.pitch; j < panel.lines; ++j, ++at) {
      const int64_t lane = j % strip_lines<float>;
      float* sign = is_left_ ? signs(j) + depth : signs(j - lane) + depth * strip_lines<float> + lane;
      const double x = panel.data[at];
      sign[size_] = presence != nullptr && presence[at] == 0 ? 0 : std::isfinite(x) ? 1 : heavy;
      *sign = sign[size_] * static_cast<float>(static_cast<int>(x > 0) - static_cast<int>(x < 0));
    }
  }

 private:
  int64_t line_size() const { return is_left_ ? row_step<float> : most_depth; }

  bool is_left_;
  int64_t size_;
  Scratch<float> memory_;
};

}  // namespace

void find_infinities(Block<double>& block, Infinities* kinds) {
  std::fill_n(kinds, block.rows * block.columns, Infinities{});
  const Factors left(block.rows, true);
  const Factors right(block.columns, false);
  const int64_t pitch = pitch_for(block.columns, sizeof(float));
  const Scratch<float> signs(round_up(block.rows, 8) * pitch);
  const Scratch<float> weights(round_up(block.rows, 8) * pitch);
  std::optional<PackedOperand<double>> presence;
  if (block.of.presence)
    presence.emplace(*block.of.presence, block.batch, block.first_column, block.columns, block.step);

  block.each_chunk([&](int64_t begin) {
    const int64_t depth = block.left.panel.depth;
    if (presence) presence->pack(block.pack, begin, depth);
    int64_t kept = 0;
    for (int64_t k = 0; k < depth; ++k) {
      if (is_finite_at(block.left.panel, k) && is_finite_at(block.right.panel, k)) continue;
      left.set(kept, block.left.panel, k, nullptr);
      right.set(kept++, block.right.panel, k, presence ? presence->panel.data : nullptr);
    }
    if (kept == 0) return;
    const auto multiply = [&](float* rows, float* strip, int64_t lines, float* to) {
      Prefetches none;
      block.loops.multiply_floats({rows, block.rows, kept, 1, row_step<float>},
                                  {strip, lines, kept, strip_lines<float>}, to, pitch, true, none);
    };
    for (int64_t j = 0; j < block.columns; j += strip_lines<float>) {
      const int64_t lines = std::min(strip_lines<float>, block.columns - j);
      multiply(left.signs(0), right.signs(j), lines, &signs[j]);
      multiply(left.weights(0), right.weights(j), lines, &weights[j]);
    }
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
