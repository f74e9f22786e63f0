#include "kernels/sums/contract/thin.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/contract/thin.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

struct Strip {
  const Panel<double>& left;
  const Places& depth;
  int64_t ahead, pitch;

  /// Of the first vector, the lanes before `skipped` are left as they are.
  template <int64_t Rows, int64_t Vectors>
  HWY_INLINE void multiply(const float* right, int64_t skipped, double* sums, double* squares) const {
    Reals tile[Rows + 1][Vectors];
    HALFULP_UNROLLED for (int64_t i = 0; i <= Rows; ++i) {
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) tile[i][j] = all(-0.0);
    }
    const double* rows = left.data;
    for (int64_t k = 0; k < depth.count; ++k, rows += left.pitch) {
      const float* from = right + depth.offsets[k];
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
        if (j * lanes % 16 == 0) __builtin_prefetch(from + ahead + j * lanes, 0, 2);
        const Reals x = load_as(reals, from + j * lanes);
        HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) tile[i][j] =
            hn::MulAdd(all(rows[i]), x, tile[i][j]);
        tile[Rows][j] = hn::MulAdd(x, x, tile[Rows][j]);
      }
    }
    HALFULP_UNROLLED for (int64_t i = 0; i <= Rows; ++i) {
      tile[i][0] = hn::IfThenElse(hn::FirstN(reals, skipped), all(-0.0), tile[i][0]);
      double* to = i < Rows ? sums + i * pitch : squares;
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j)
          store(load(to + j * lanes) + tile[i][j], to + j * lanes);
    }
  }

  template <int64_t Rows, int64_t Vectors>
  void multiply_run(const float* right, int64_t count, double* sums, double* squares) const {
    int64_t j = 0;
    for (; j + Vectors * lanes <= count; j += Vectors * lanes) {
      multiply<Rows, Vectors>(right + j, 0, sums + j, squares + j);
    }
    for (; j < count; j += lanes) {
      const int64_t start = std::min(j, count - lanes);
      multiply<Rows, 1>(right + start, j - start, sums + start, squares + start);
    }
  }

  void multiply_column(const float* right, double* sums, double& squares) const {
    for (int64_t i = 0; i < left.lines; ++i) {
      double sum = -0.0;
      for (int64_t k = 0; k < depth.count; ++k)
        sum += left.data[k * left.pitch + i] * right[depth.offsets[k]];
      sums[i * pitch] += sum;
    }
    for (int64_t k = 0; k < depth.count; ++k) {
      const double x = right[depth.offsets[k]];
      squares += x * x;
    }
  }
};

void multiply_across(const Panel<double>& left, const float* right, const Places& columns,
                     const Places& depth, int64_t ahead, double* sums, int64_t pitch, double* squares) {
  const Strip strip{left, depth, ahead, pitch};
  for (int64_t run = 0, begin = 0; run < columns.runs; begin = columns.run_ends[run++]) {
    const float* from = right + columns.offsets[begin];
    const int64_t count = columns.run_ends[run] - begin;
    if (count < lanes) {
      for (int64_t j = 0; j < count; ++j)
        strip.multiply_column(from + j, sums + begin + j, squares[begin + j]);
    } else if (left.lines == 1) {
      strip.multiply_run<1, 4>(from, count, sums + begin, squares + begin);
    } else {
      strip.multiply_run<Thin::most_rows, 2>(from, count, sums + begin, squares + begin);
    }
  }
}

void multiply_along(const double* row, const float* right, const Places& columns, int64_t depth, double* sums,
                    double* squares) {
  constexpr int64_t at_once = 4;
  for (int64_t first = 0; first < columns.count; first += at_once) {
    const float* from[at_once];
    Reals sum[at_once], size[at_once];
    HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) {
      from[j] = right + columns.offsets[std::min(first + j, columns.count - 1)];
      sum[j] = size[j] = all(-0.0);
    }
    const int64_t ahead =
        columns.offsets[std::min(first + at_once, columns.count - 1)] - columns.offsets[first];
    for (int64_t k = 0; k < depth; k += lanes) {
      const bool whole = k + lanes <= depth;
      const Reals a = HWY_LIKELY(whole) ? load(row + k) : load_some(reals, row + k, depth - k, -0.0);
      HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) {
        __builtin_prefetch(from[j] + k + ahead, 0, 2);
        const Reals x =
            HWY_LIKELY(whole) ? load_as(reals, from[j] + k) : load_some(reals, from[j] + k, depth - k, 0.0F);
        sum[j] = hn::MulAdd(a, x, sum[j]);
        size[j] = hn::MulAdd(x, x, size[j]);
      }
    }
    HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) {
      if (first + j >= columns.count) break;
      sums[first + j] += total_of(sum[j]);
      squares[first + j] += total_of(size[j]);
    }
  }
}

}  // namespace

const Thin& thin_table() {
  static constexpr Thin table{lanes, multiply_across, multiply_along};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const Thin& thin_loops(Kernels kernels) { return HALFULP_DISPATCH(kernels, thin_table)(); }

}  // namespace halfulp::kernels::sums
#endif
