#pragma once

#include <halfulp/dtype.hpp>
#include <halfulp/numerics.hpp>

#include "kernels/sums/reduce/compensated_sum.hpp"
#include "kernels/sums/undecided.hpp"

// The vector loops of reductions.
namespace halfulp::kernels::sums {

/// Many results side by side. Sums are `CompensatedSum`s; an extreme is in `high`, and its index in `low`.
struct Totals {
  static constexpr std::int64_t capacity = 512;
  alignas(64) double high[capacity], low[capacity], error[capacity], shrunk[capacity];
};

/// `count` rows of `width` terms, each a term for every total.
struct Rows {
  const std::byte* const* starts;
  std::int64_t count, width;
  std::int64_t before;  ///< how many rows the totals hold already
};

/// For one element type, f32 or f64.
struct ElementLoops {
  static constexpr std::int64_t longest_run = 2048;

  CompensatedSum (*sum_run)(const std::byte* run, std::int64_t count);
  double (*sum_run_fast)(const std::byte* run, std::int64_t count);
  /// The `maximum` of the elements times `sign`, which is 1 or -1.
  double (*largest_in_run)(const std::byte* run, std::int64_t count, double sign);

  void (*add_rows)(const Rows& rows, Totals& totals);
  void (*add_rows_fast)(const Rows& rows, Totals& totals);
  void (*largest_in_rows)(const Rows& rows, double sign, Totals& totals);
};

struct Loops {
  ElementLoops floats, doubles;
  /// Rounds each total over `divisor`. Where `plain`, the totals are `high` alone and nothing stays
  /// undecided.
  Undecided (*round)(const Totals& totals, std::int64_t count, double divisor, bool plain, DType dtype,
                     std::byte* out);
  /// Adds `carry` to `sums`, and leaves in it exactly what that lost, or -0. Returns whether anything was
  /// lost. No sum may overflow, and both have room for whole vectors.
  bool (*carry_into)(double* sums, double* carry, std::int64_t count);

  const ElementLoops& of(bool wide) const { return wide ? doubles : floats; }
};

const Loops& loops(Kernels kernels);

}  // namespace halfulp::kernels::sums
