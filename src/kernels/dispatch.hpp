#pragma once

#include <halfulp/numerics.hpp>

/// The version of a per-target Highway function that `kernels` names. Highway's own dispatch has one choice
/// for the whole process, and runs on different instruction sets may be in flight together.
#define HALFULP_DISPATCH(kernels, function)                                                     \
  ::halfulp::kernels::choose<decltype(&HWY_STATIC_DISPATCH(function))>(                         \
      kernels, HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_NEON(function), \
      HWY_CHOOSE_FALLBACK(function))

namespace halfulp::kernels {

template <class Function>
Function choose(Kernels kernels, Function avx512, Function avx2, Function neon, Function scalar) {
  switch (kernels) {
    case Kernels::avx512: return avx512;
    case Kernels::avx2: return avx2;
    case Kernels::neon: return neon;
    default: return scalar;
  }
}

}  // namespace halfulp::kernels
