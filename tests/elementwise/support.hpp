#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "kernels/kernels.hpp"
#include "support/tensors.hpp"

namespace halfulp::test {

using Random = std::mt19937_64;

inline const std::vector<DType> float_dtypes = {f64, f32, f16, bf16, f8e4m3fn, f8e5m2};
inline const std::vector<DType> other_dtypes = {i8, i16, i32, i64, u8, u16, u32, u64, boolean};

/// Checks `property` with rapidcheck, which gives it `cases` seeded generators.
void for_all(int cases, const std::function<::testing::AssertionResult(Random&)>& property);

template <class Value>
Value pick(Random& random, const std::vector<Value>& choices) {
  return choices[random() % choices.size()];
}

/// The instruction sets of this processor.
std::vector<Kernels> instruction_sets();

/// Ordinary values mixed with zeros, infinities, NaNs with payloads, subnormals, the largest values, small
/// integers and halves, powers of two, their neighbours, and random bits.
Tensor awkward(Random& random, DType dtype, const Shape& shape);
/// The same, as a view with gaps, flips, repeats or swapped axes.
Tensor awkward_view(Random& random, DType dtype, const Shape& shape);
Shape some_shape(Random& random);

/// Whether the kernels of every instruction set, on one thread and on three, give the bits of `spec`.
::testing::AssertionResult matches_spec(const Primitive& primitive, const std::vector<Tensor>& operands,
                                        DType result);

}  // namespace halfulp::test
