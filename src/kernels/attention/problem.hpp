#pragma once

#include "kernels/attention/attention.hpp"

// The notation of this folder. For one head of keys, with the scale c:
//   scores      x_ij = c·q_i·k_j + mask_ij      weights     P_ij = exp(x_ij) / Σ_j exp(x_ij)
//   values      O = P·V                         slopes      dP = dO·Vᵀ, for the cotangent dO
//   means       D_i = Σ_j P_ij·dP_ij            shares      dS_ij = P_ij·(dP_ij - D_i)
//   gradients   dQ = c·dS·K, dK = c·dSᵀ·Q, dV = Pᵀ·dO
// Errors are given to first order in u = 2^-53. A tier is used only where its relative errors are below
// `largest_error`, so `margin` covers the higher orders and the roundings in the bounds themselves.
namespace halfulp::kernels::attention {

using std::int64_t;

inline constexpr double u = 0x1p-53;
inline constexpr double largest_error = 0x1p-20;
inline constexpr double margin = 1.01;

/// A key whose score is this far below its row's top gets the weight 0, which keeps subnormals out of the
/// sums.
inline constexpr double farthest_score = 620;
/// More than the true weight of such a key, and than what an underflow loses.
inline constexpr double dropped_weight = 0x1p-890;

/// The definition takes a value to be +0 if it underflows and 511 bits do not show its sign. A mask as large
/// as 2^128 uses up some of those bits. So where the program cancels and this kernel does not, a negative
/// value must exceed this share of the program's terms.
inline constexpr double unresolved = 0x1p-340;

/// The most lanes of doubles on any instruction set.
inline constexpr int64_t most_lanes = 8;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t whole_vectors(int64_t count) { return ceil_div(count, most_lanes) * most_lanes; }

/// One call. With a cotangent it asks for the gradients, and then without `v` only for dV.
struct Problem {
  /// Empty if the kernel does not cover these shapes or this scale.
  static std::optional<Problem> of(const Form& form, std::span<const Tensor> operands, const Context& context,
                                   const Blocks& blocks);
  /// Whether the outputs of this include those of `other`.
  bool includes(const Problem& other) const;

  Settings settings;
  Tensor q, k;
  std::optional<Tensor> v, cotangent;
  std::optional<Tensor> mask;  ///< broadcast to the scores
  Context context;
  Blocks blocks;

  int64_t heads;  ///< of keys, in the whole batch
  int64_t group;  ///< heads of queries for each
  int64_t queries, keys;
  double scale, scale_low;  ///< c to u, and with its low part to 2^-101

  /// Into how many parts to split a head whose parts each need sums of their own, to keep the threads busy.
  int64_t parts_for(int64_t pieces) const;
};

/// Where a row of x[..., rows, columns] starts. `head` counts over all the leading axes.
const std::byte* row_of(const Tensor& x, int64_t head, int64_t row);

/// Exactly, `count` elements of such a row from `first` on.
void widen_row(Kernels kernels, const Tensor& x, const std::byte* row, int64_t first, int64_t count,
               double* to);

}  // namespace halfulp::kernels::attention
