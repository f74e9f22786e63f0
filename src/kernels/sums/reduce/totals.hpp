#pragma once

#include <functional>
#include <span>

#include "kernels/sums/pack.hpp"
#include "kernels/sums/reduce/loops.hpp"
#include "kernels/sums/sums.hpp"

// Two ways to gather results for the vector rounding test: side by side, and one after another.
namespace halfulp::kernels::sums {

using primitive::Reduction;

/// The factor that turns the search for an extreme into one for the largest.
constexpr double sign_of(Reduction kind) {
  return kind == Reduction::min || kind == Reduction::argmin ? -1 : 1;
}

/// Computes one result exactly, by the id that the caller gave it, and returns its bits.
using LastTier = std::function<std::uint64_t(std::int64_t)>;

/// A reduction other than a product, and the dtype of its operand.
struct Reducer {
  Reduction kind;
  DType dtype;
  const Context& context;
  std::int64_t divisor = 1;

  /// Rounds `count` totals to `out`, which has room for whole vectors.
  void finish(const Totals& totals, std::int64_t count, const LastTier& last_tier, std::byte* out) const;
};

/// Up to `Totals::capacity` results that each get one term from every row.
class Columns {
 public:
  Columns(const Reducer& reducer, std::int64_t width)
      : reducer_(reducer), loops_(loops(reducer.context.kernels).of(reducer.dtype == f64)), width_(width) {}

  /// Rows of consecutive elements in the working dtype.
  void add(std::span<const std::byte* const> rows);
  void add(const Matrix& matrix, std::int64_t offset, const OffsetList& lines, const OffsetList& depth);

  /// The results, which are i64 for argmax and argmin. They last as long as this object.
  const std::byte* finish(const LastTier& last_tier);

 private:
  const Reducer& reducer_;
  const ElementLoops& loops_;
  std::int64_t width_;
  std::int64_t rows_ = 0;
  Totals totals_;
  alignas(64) std::byte results_[Totals::capacity * 8];
};

/// Results that arrive one at a time, in any order. `last_tier` sees the ids in the order of arrival.
class ResultQueue {
 public:
  ResultQueue(const Reducer& reducer, std::byte* result, LastTier last_tier)
      : reducer_(reducer), result_(result), last_tier_(std::move(last_tier)) {}

  void push(const CompensatedSum& total, std::int64_t offset, std::int64_t id) {
    totals_.high[count_] = total.high;
    totals_.low[count_] = total.low;
    totals_.error[count_] = total.error;
    totals_.shrunk[count_] = total.shrunk;
    offsets_[count_] = offset;
    ids_[count_] = id;
    if (++count_ == Totals::capacity) flush();
  }
  void flush();

 private:
  const Reducer& reducer_;
  std::byte* result_;
  LastTier last_tier_;
  std::int64_t count_ = 0;
  Totals totals_;
  std::int64_t offsets_[Totals::capacity], ids_[Totals::capacity];
};

/// The bits of a sum, product, maximum or minimum, with no approximate tier for a sum.
std::uint64_t combine(Reduction kind, std::span<const double> terms, DType dtype, Kernels kernels);
/// Folds one more term into a wrapping integer sum or product, or an extreme.
std::int64_t combine(Reduction kind, std::int64_t total, std::int64_t term, DType dtype);

/// Reduces each line of a matrix of floats, and writes the results in order.
void reduce_lines(const Reducer& reducer, const Matrix& matrix, std::byte* result);

}  // namespace halfulp::kernels::sums
