#pragma once

#include <cstdint>

// What the records of spec/unary.hpp and spec/binary.hpp have in common.
namespace halfulp {

/// The dtypes that an operand may have.
enum class Domain : std::uint8_t { floats, integers, numbers, bits, booleans, any };

namespace spec {

/// Which kernels an elementwise function has. The bits are the same with any. The tables of
/// kernels/elementwise compile only if they agree.
enum class Speed : std::uint8_t {
  basic,      ///< at most one IEEE operation, in basic.cpp
  estimated,  ///< plain doubles in estimates.cpp, and then as `precise`
  precise,    ///< double-double in precise.cpp, and then as `no_kernel`
  no_kernel,  ///< the definition, one element at a time
};

/// The error that `check` allows a backend's function.
struct Allowance {
  double ulps;
  double absolute = 0;  ///< in units of the roundoff u
};

/// Whether each of `count` enumerators has its record, at its own place and filled to the last field.
constexpr bool has_each_in_order(const auto& records, int count) {
  int place = 0;
  for (const auto& record : records) {
    if (static_cast<int>(record.function) != place++ || record.summary.empty()) return false;
  }
  return place == count;
}

}  // namespace spec
}  // namespace halfulp
