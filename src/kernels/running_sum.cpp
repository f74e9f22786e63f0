#include "kernels/running_sum.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/elementwise/convert.hpp"
#include "kernels/sums/long_accumulator.hpp"
#include "kernels/sums/reduce/totals.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "tensor/storage.hpp"

namespace halfulp::kernels {
namespace {

using namespace sums;
using std::int64_t;

constexpr int64_t width = Totals::capacity;
constexpr int64_t tiles_of_task = 32;

std::shared_ptr<std::byte> copy_of(const double* values) {
  std::shared_ptr<std::byte> row = allocate_storage(width * sizeof(double));
  std::memcpy(row.get(), values, width * sizeof(double));
  return row;
}

/// Terms below this cannot overflow a sum, however many of them a graph holds.
bool is_huge(double term) { return std::abs(term) > 0x1p960 && std::isfinite(term); }

}  // namespace

RunningSum::RunningSum(TensorType type, const Context& context)
    : type_(std::move(type)),
      context_{context.kernels, false, context.tiers},
      tiles_(ceil_div(element_count(type_.shape), width)) {}

void RunningSum::add(const Tensor& term) {
  const Tensor dense = term.contiguous();
  const auto carry_into = loops(context_.kernels).carry_into;
  parallel_for(std::ssize(tiles_), tiles_of_task, [&](int64_t begin, int64_t end) {
    alignas(64) double carry[width] = {};
    for (int64_t i = begin; i < end; ++i) {
      const int64_t count = std::min(width, dense.size() - i * width);
      elementwise::widen(context_.kernels, type_.dtype, dense.data() + i * width * size_of(type_.dtype),
                         carry, count);
      Tile& tile = tiles_[i];
      if (type_.dtype == f64 && std::any_of(carry, carry + count, is_huge)) {
        tile.huge.push_back(copy_of(carry));
        continue;
      }
      const auto absorbs = [&](const std::shared_ptr<std::byte>& row) {
        return !carry_into(reinterpret_cast<double*>(row.get()), carry, count);
      };
      if (std::ranges::none_of(tile.rows, absorbs)) tile.rows.push_back(copy_of(carry));
    }
  });
}

Tensor RunningSum::total() const {
  TensorBuffer result(type_);
  const Reducer reducer{Reduction::sum, type_.dtype, context_};
  const std::size_t size = size_of(type_.dtype);
  parallel_for(std::ssize(tiles_), tiles_of_task, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::vector<const std::byte*> rows;
      for (const auto& row : tiles_[i].rows) rows.push_back(row.get());
      for (const auto& row : tiles_[i].huge) rows.push_back(row.get());
      const auto last_tier = [&](int64_t j) {
        LongAccumulator exact;
        for (const std::byte* row : rows) exact.add(reinterpret_cast<const double*>(row)[j]);
        return exact.rounded(type_.dtype);
      };
      const int64_t count = std::min(width, result.size() - i * width);
      Totals totals;
      loops(context_.kernels).doubles.add_rows({rows.data(), std::ssize(rows), count, 0}, totals);
      alignas(64) std::byte rounded[width * sizeof(double)];
      reducer.finish(totals, count, std::cref(last_tier), rounded);
      std::memcpy(result.data() + i * width * size, rounded, count * size);
    }
  });
  return std::move(result).finish();
}

}  // namespace halfulp::kernels
