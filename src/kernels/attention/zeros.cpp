#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/attention/tiers.hpp"

// Each output is a matrix product, of the weights or the shares with an operand. An element that is known to
// be below 2^-800 is -0 if all its terms are, and otherwise +0. So the search is for a term that is not -0,
// and on ordinary data a few terms settle a whole row.
namespace halfulp::kernels::attention {
namespace {

using std::uint64_t;

/// What is known of a weight or a share.
enum class Sign : std::uint8_t { plus_zero, minus_zero, positive, negative, not_minus_zero, unknown };

/// The sign bits and the zeros of a matrix, 64 columns at a time, found as they are asked for.
class SignBits {
 public:
  struct Word {
    uint64_t negative = 0, zero = 0;
  };

  explicit SignBits(const Matrix& matrix)
      : matrix_(matrix), words_(matrix.rows * ceil_div(matrix.columns, Elements::most)) {}

  Word at(int64_t row, int64_t first) {
    std::optional<Word>& known = words_[first / Elements::most * matrix_.rows + row];
    if (known) return *known;
    Word word;
    const double* x = matrix_.row(row) + first;
    for (int64_t t = 0; t < std::min(Elements::most, matrix_.columns - first); ++t) {
      word.negative |= static_cast<uint64_t>(std::signbit(x[t])) << t;
      word.zero |= static_cast<uint64_t>(x[t] == 0) << t;
    }
    return known.emplace(word);
  }

 private:
  const Matrix& matrix_;
  std::vector<std::optional<Word>> words_;
};

/// The columns in which the product is surely not -0.
uint64_t witnesses(Sign left, SignBits::Word right) {
  switch (left) {
    case Sign::plus_zero: return ~right.negative;
    case Sign::minus_zero: return right.negative;
    case Sign::positive: return ~right.negative | ~right.zero;
    case Sign::negative: return right.negative | ~right.zero;
    case Sign::not_minus_zero: return ~right.negative & ~right.zero;
    case Sign::unknown: break;
  }
  return 0;
}

/// `sign_of` is given the row of the result and the row of `right`.
template <class SignOf>
void settle(Result* result, const Matrix& right, const SignOf& sign_of) {
  if (result == nullptr || result->zeros.empty()) return;
  SignBits bits(right);
  for (const Elements zeros : std::exchange(result->zeros, {})) {
    uint64_t open = zeros.bits;
    bool knows_all = true;
    for (int64_t t = 0; t < right.rows && open != 0; ++t) {
      const Sign sign = sign_of(zeros.row, t);
      open &= ~witnesses(sign, bits.at(t, zeros.first));
      knows_all = knows_all && sign != Sign::not_minus_zero && sign != Sign::unknown;
    }
    result->write_zeros({zeros.row, zeros.first, zeros.bits & ~open}, false);
    if (open == 0) continue;
    knows_all ? result->write_zeros({zeros.row, zeros.first, open}, true)
              : result->doubt({zeros.row, zeros.first, open});
  }
}

Sign sign_of_weight(const Head& head, int64_t row, int64_t key) {
  return head.sight(row, key) == Head::Sight::seen ? Sign::positive : Sign::plus_zero;
}

bool slope_is_minus_zero(const Head& head, int64_t row, int64_t key) {
  const double* cotangent = head.cotangent.row(row);
  return std::equal(cotangent, cotangent + head.v.columns, head.v.row(key),
                    [](double a, double b) { return a * b == 0 && std::signbit(a * b); });
}

/// Whether dP_ij is exactly D_i.
bool slope_is_the_mean(const Head& head, int64_t row, int64_t key) {
  const View& view = head.views[row];
  if (head.cotangent.norms[row] == 0) return true;
  return view.drops() ? head.v.is_constant(0, head.v.rows)
                      : head.v.is_constant(std::min(view.begin, key), std::max(view.end, key + 1));
}

/// A choice passes on +0. Otherwise the share is P_ij·(dP_ij - D_i), and a difference is -0 only if its first
/// operand is.
Sign sign_of_share(const Head& head, const std::vector<MeanSlope>& means, int64_t row, int64_t key) {
  const Head::Sight sight = head.sight(row, key);
  if (sight == Head::Sight::deselected) return Sign::plus_zero;
  if (slope_is_minus_zero(head, row, key)) return Sign::unknown;
  if (slope_is_the_mean(head, row, key)) return Sign::plus_zero;

  const bool seen = sight == Head::Sight::seen;
  if (!means.empty()) {
    double slope = 0;
    for (int64_t t = 0; t < head.v.columns; ++t) slope += head.cotangent.row(row)[t] * head.v.row(key)[t];
    if (slope - means[row].value > means[row].error) return seen ? Sign::positive : Sign::plus_zero;
    if (means[row].value - slope > means[row].error) return seen ? Sign::negative : Sign::minus_zero;
  }
  return seen ? Sign::not_minus_zero : Sign::unknown;
}

}  // namespace

void settle_zeros(const Head& head, const std::vector<MeanSlope>& means, const Results& results) {
  settle(results.values, head.v, [&](int64_t row, int64_t key) { return sign_of_weight(head, row, key); });
  settle(results.value_gradient, head.cotangent,
         [&](int64_t key, int64_t row) { return sign_of_weight(head, row, key); });
  settle(results.query_gradient, head.k,
         [&](int64_t row, int64_t key) { return sign_of_share(head, means, row, key); });
  settle(results.key_gradient, head.q,
         [&](int64_t key, int64_t row) { return sign_of_share(head, means, row, key); });
}

}  // namespace halfulp::kernels::attention
