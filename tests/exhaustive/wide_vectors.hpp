#pragma once

/// Compiles a function's plain loops for the widest vectors of the processor that runs it.
#if defined(__x86_64__)
#define ON_WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define ON_WIDE_VECTORS
#endif
