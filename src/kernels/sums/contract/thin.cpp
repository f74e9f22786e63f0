#include "kernels/sums/contract/thin.hpp"

#include <algorithm>
#include <array>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/contract/thin.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

template <class From>
struct Strip {
  const Panel<double>& left;
  const OffsetList& depth;
  int64_t ahead, pitch;

  /// Of the first vector, the lanes before `skipped` are left as they are.
  template <int64_t Rows, int64_t Vectors>
  HWY_INLINE void multiply(const From* right, int64_t skipped, double* sums, double* squares) const {
    Reals tile[Rows + 1][Vectors];
    HALFULP_UNROLLED for (int64_t i = 0; i <= Rows; ++i) {
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) tile[i][j] = all(-0.0);
    }
    const double* rows = left.data;
    for (int64_t k = 0; k < depth.count; ++k, rows += left.pitch) {
      const From* from = right + depth.offsets[k];
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
        if (j * lanes * sizeof(From) % 64 == 0) __builtin_prefetch(from + ahead + j * lanes, 0, 2);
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
  void multiply_run(const From* right, int64_t count, double* sums, double* squares) const {
    int64_t j = 0;
    for (; j + Vectors * lanes <= count; j += Vectors * lanes) {
      multiply<Rows, Vectors>(right + j, 0, sums + j, squares + j);
    }
    for (; j < count; j += lanes) {
      const int64_t start = std::min(j, count - lanes);
      multiply<Rows, 1>(right + start, j - start, sums + start, squares + start);
    }
  }

  void multiply_column(const From* right, double* sums, double& squares) const {
    for (int64_t i = 0; i < left.lines; ++i) {
      double sum = -0.0;
      for (int64_t k = 0; k < depth.count; ++k)
        sum += left.data[k * left.pitch + i] * value_of(right[depth.offsets[k]]);
      sums[i * pitch] += sum;
    }
    for (int64_t k = 0; k < depth.count; ++k) {
      const double x = value_of(right[depth.offsets[k]]);
      squares += x * x;
    }
  }
};

template <class From>
void multiply_across(const Panel<double>& left, const std::byte* right, const OffsetList& columns,
                     const OffsetList& depth, int64_t ahead, double* sums, int64_t pitch, double* squares) {
  const Strip<From> strip{left, depth, ahead, pitch};
  for (int64_t run = 0, begin = 0; run < columns.runs; begin = columns.run_ends[run++]) {
    const From* from = reinterpret_cast<const From*>(right) + columns.offsets[begin];
    const int64_t count = columns.run_ends[run] - begin;
    if (count < lanes) {
      for (int64_t j = 0; j < count; ++j)
        strip.multiply_column(from + j, sums + begin + j, squares[begin + j]);
    } else if (left.lines == 1) {
      strip.template multiply_run<1, 4>(from, count, sums + begin, squares + begin);
    } else {
      strip.template multiply_run<ThinLoops::most_rows, 2>(from, count, sums + begin, squares + begin);
    }
  }
}

/// Columns that are read together. With four rows they fill the registers, which number 32 or 16.
constexpr int64_t at_once = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 6 : 3;

template <class From>
struct Along {
  const From* from[at_once];
  int64_t columns, depth, line_step, pitch;
  /// In bytes. Each pass over these columns prefetches a part of the next ones, so that memory is never idle.
  int64_t ahead, ahead_step;

  template <int64_t Rows, bool Squares>
  HWY_NOINLINE void multiply(const double* rows, double* sums, double* squares) {
    constexpr int64_t lines = Rows + (Squares ? 1 : 0);
    Reals tile[lines][at_once];
    HALFULP_UNROLLED for (int64_t i = 0; i < lines; ++i) {
      HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) tile[i][j] = all(-0.0);
    }
    Reals x[at_once];
    int64_t k = 0;
    int64_t fetched = ahead;
    for (; k + lanes <= depth; k += lanes, fetched += ahead_step) {
      HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(from[j]) + fetched, 0, 2);
        x[j] = load_as(reals, from[j] + k);
      }
      HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) add(load(rows + i * line_step + k), x, tile[i]);
      if (Squares) add_squares(x, tile[lines - 1]);
    }
    ahead = fetched;
    if (k < depth) {
      HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) x[j] =
          load_some(reals, from[j] + k, depth - k, From{});
      HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
        add(load_some(reals, rows + i * line_step + k, depth - k, -0.0), x, tile[i]);
      }
      if (Squares) add_squares(x, tile[lines - 1]);
    }
    HALFULP_UNROLLED for (int64_t i = 0; i < lines; ++i) {
      double* to = i < Rows ? sums + i * pitch : squares;
      HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) {
        if (j < columns) to[j] += total_of(tile[i][j]);
      }
    }
  }

  HWY_INLINE static void add(Reals row, const Reals* x, Reals* sums) {
    HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) sums[j] = hn::MulAdd(row, x[j], sums[j]);
  }
  HWY_INLINE static void add_squares(const Reals* x, Reals* sums) {
    HALFULP_UNROLLED for (int64_t j = 0; j < at_once; ++j) sums[j] = hn::MulAdd(x[j], x[j], sums[j]);
  }
};

template <class From>
void multiply_along(const Panel<double>& left, const std::byte* right, const OffsetList& columns,
                    double* sums, int64_t pitch, double* squares) {
  using Pass = Along<From>;
  constexpr std::array with_squares{&Pass::template multiply<0, true>, &Pass::template multiply<1, true>,
                                    &Pass::template multiply<2, true>, &Pass::template multiply<3, true>};
  constexpr auto bytes = static_cast<int64_t>(sizeof(From));
  const auto offset = [&](int64_t j) { return columns.offsets[std::min(j, columns.count - 1)]; };
  for (int64_t first = 0; first < columns.count; first += at_once) {
    Pass along{.from = {},
               .columns = columns.count - first,
               .depth = left.depth,
               .line_step = left.line_step,
               .pitch = pitch,
               .ahead = (offset(first + at_once) - offset(first)) * bytes,
               .ahead_step = ceil_div(lanes * bytes, left.lines / 4 + 1)};
    for (int64_t j = 0; j < at_once; ++j)
      along.from[j] = reinterpret_cast<const From*>(right) + offset(first + j);
    (along.*with_squares[left.lines % 4])(left.data, sums + first, squares + first);
    for (int64_t i = left.lines % 4; i < left.lines; i += 4) {
      along.template multiply<4, false>(left.data + i * left.line_step, sums + i * pitch + first, nullptr);
    }
  }
}

}  // namespace

ThinLoops thin_loops_of(DType dtype) {
  return with_element(dtype, []<class From>(From) -> ThinLoops {
    if constexpr (sizeof(From) < 8) return {lanes, multiply_across<From>, multiply_along<From>};
    return {};
  });
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

ThinLoops thin_loops(Kernels kernels, DType dtype) { return HALFULP_DISPATCH(kernels, thin_loops_of)(dtype); }

}  // namespace halfulp::kernels::sums
#endif
