#include "kernels/attention/product.hpp"

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/lanes-inl.hpp"
#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

/// Six rows of this many vectors fill the registers, which number 32 or 16.
constexpr int64_t tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

template <int64_t Rows, int64_t Vectors>
HWY_NOINLINE void multiply_tile(const Product& product, int64_t row, int64_t column) {
  const int64_t row_step = product.row_step, depth_step = product.depth_step;
  const int64_t right_pitch = product.right_pitch, out_pitch = product.out_pitch;
  double* out = product.out + row * out_pitch + column;
  V tile[Rows][Vectors];
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      __builtin_prefetch(out + i * out_pitch + j * lanes);
      tile[i][j] = all(0);
    }
  }
  const double* left = product.left + row * row_step;
  const double* right = product.right + column;
  const double* next_tile = left + Rows * row_step;
  for (int64_t t = product.depth; t > 0;
       --t, left += depth_step, right += right_pitch, next_tile += Rows + 1) {
    __builtin_prefetch(next_tile);
    V columns[Vectors];
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) columns[j] = load(right + j * lanes);
    HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
      const V factor = all(left[i * row_step]);
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
        tile[i][j] = hn::MulAdd(factor, columns[j], tile[i][j]);
      }
    }
  }
  const bool adds = product.adds;
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i, out += out_pitch) {
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      store(adds ? tile[i][j] + load(out + j * lanes) : tile[i][j], out + j * lanes);
    }
  }
}

/// The columns from `column` on, in strips of `Vectors` and then in narrower ones.
template <int64_t Vectors>
void multiply_strips(const Product& product, int64_t column) {
  for (; column + (Vectors - 1) * lanes < product.columns; column += Vectors * lanes) {
    int64_t row = 0;
    // Eight rows are quicker as two fours than as a six and a two.
    for (; row + 6 <= product.rows && row + 8 != product.rows; row += 6)
      multiply_tile<6, Vectors>(product, row, column);
    for (; row + 4 <= product.rows; row += 4) multiply_tile<4, Vectors>(product, row, column);
    for (; row + 2 <= product.rows; row += 2) multiply_tile<2, Vectors>(product, row, column);
    if (row < product.rows) multiply_tile<1, Vectors>(product, row, column);
  }
  if constexpr (Vectors > 1) multiply_strips<Vectors / 2>(product, column);
}

void multiply_all(const Product& product) { multiply_strips<tile_vectors>(product, 0); }

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

void multiply(Kernels kernels, const Product& product) { HALFULP_DISPATCH(kernels, multiply_all)(product); }

}  // namespace halfulp::kernels::attention
#endif
