#pragma once

#include <compare>
#include <mutex>
#include <vector>

#include "kernels/attention/matrix.hpp"

namespace halfulp::kernels::attention {

struct Element {
  int64_t row, column;
  auto operator<=>(const Element&) const = default;
};

/// Some of 64 neighbouring elements of a row: bit i stands for column `first` + i.
struct Elements {
  static constexpr int64_t most = 64;
  int64_t row, first;
  std::uint64_t bits;
};

/// One head's part of an output, with its rows in the order of a `Matrix`. Threads may round distinct rows.
class Result {
 public:
  Result(const Problem& problem, std::byte* output, int64_t head, int64_t group, int64_t rows,
         int64_t columns);

  /// Writes the elements of a row that are decided by lying within `errors` of `high` + `low`, and lists the
  /// others. `low` may be null, and then the errors have u·|high| to spare. Reads whole vectors.
  void round(int64_t row, const double* high, const double* low, const double* errors);
  void round(Element element, double high, double low, double error);
  void write_zeros(Elements elements, bool negative) const;
  void doubt(Elements elements);
  void doubt_all();

  /// In the whole output.
  int64_t position_of(Element element) const;

  const int64_t rows, columns;
  std::vector<Element> doubts;
  /// Below 2^-800, so +0 unless they are a sum of negative zeros.
  std::vector<Elements> zeros;

 private:
  void round(Element first, int64_t count, const double* high, const double* low, const double* errors);
  std::byte* place_of(Element element) const { return output_ + position_of(element) * size_; }

  Context context_;
  DType dtype_;
  int64_t size_;
  std::byte* output_;
  int64_t head_, group_, positions_;
  std::mutex mutex_;
};

}  // namespace halfulp::kernels::attention
