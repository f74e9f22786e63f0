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

/// The last tier: the bits of the result that a caller knows by this number.
using Redo = std::function<std::uint64_t(std::int64_t)>;

/// A reduction other than a product, and the dtype of its operand.
struct Reducer {
  Reduction kind;
  DType dtype;
  const Context& context;
  std::int64_t divisor = 1;

  /// Rounds `count` totals to `out`, which has room for whole vectors.
  void finish(const Totals& totals, std::int64_t count, const Redo& redo, std::byte* out) const;
};

/// Up to `Totals::capacity` results that each get one term from every row.
class Columns {
 public:
  Columns(const Reducer& reducer, std::int64_t width)
      : reducer_(reducer), loops_(loops(reducer.context.kernels).of(reducer.dtype == f64)), width_(width) {}

  /// Rows of consecutive elements in the working dtype.
  void add(std::span<const std::byte* const> rows);
  void add(const Matrix& matrix, std::int64_t offset, const Places& lines, const Places& depth);

  /// The results, which are i64 for a place. They last as long as this object.
  const std::byte* finish(const Redo& redo);

 private:
  const Reducer& reducer_;
  const ElementLoops& loops_;
  std::int64_t width_;
  std::int64_t rows_ = 0;
  Totals totals_;
  alignas(64) std::byte results_[Totals::capacity * 8];
};

/// Results that arrive one at a time, in any order. `redo` sees the tickets in the order of arrival.
class Queue {
 public:
  Queue(const Reducer& reducer, std::byte* result, Redo redo)
      : reducer_(reducer), result_(result), redo_(std::move(redo)) {}

  void push(const Enclosure& total, std::int64_t offset, std::int64_t ticket) {
    totals_.high[count_] = total.high;
    totals_.low[count_] = total.low;
    totals_.error[count_] = total.error;
    totals_.shrunk[count_] = total.shrunk;
    offsets_[count_] = offset;
    tickets_[count_] = ticket;
    if (++count_ == Totals::capacity) flush();
  }
  void flush();

 private:
  const Reducer& reducer_;
  std::byte* result_;
  Redo redo_;
  std::int64_t count_ = 0;
  Totals totals_;
  std::int64_t offsets_[Totals::capacity], tickets_[Totals::capacity];
};

/// The bits of a sum, product, maximum or minimum, by the surest route.
std::uint64_t combine(Reduction kind, std::span<const double> terms, DType dtype, Kernels kernels);
/// Folds one more term into a wrapping integer sum or product, or an extreme.
std::int64_t combine(Reduction kind, std::int64_t total, std::int64_t term, DType dtype);

/// Reduces each line of a matrix of floats, and writes the results in order.
void reduce_lines(const Reducer& reducer, const Matrix& matrix, std::byte* result);

}  // namespace halfulp::kernels::sums
