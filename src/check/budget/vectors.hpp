#pragma once

namespace halfulp::checking {

#if defined(__x86_64__)
template <class Loops>
[[gnu::target("avx512f,avx512dq,avx512bw,avx512vl"), gnu::flatten]] void on_avx512(const Loops& loops) {
  loops();
}
template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void on_avx2(const Loops& loops) {
  loops();
}
#endif

/// Runs plain loops as compiled for this processor's widest vectors. Nothing is fused or reordered, so the
/// results are the same on all.
template <class Loops>
void on_vectors(const Loops& loops) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    return on_avx512(loops);
  }
  if (__builtin_cpu_supports("avx2")) return on_avx2(loops);
#endif
  loops();
}

}  // namespace halfulp::checking
