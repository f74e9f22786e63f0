#include "emulated/accumulator.hpp"

#include <algorithm>

namespace halfulp::emulated {

using std::int64_t;

Accumulator::Accumulator(const Emulated& arithmetic, DType native, Kernels kernels, const double* first,
                         const double* second, bool narrow)
    : arithmetic_(arithmetic),
      rounder_(arithmetic.accumulator.value_or(native), arithmetic.rounding, arithmetic.flush_subnormals),
      // The vector code keeps the sign of every zero.
      add_lanes_(rounder_.bit_rounding().dropped > 0 &&
                         arithmetic.accumulator.value_or(native).has_negative_zero
                     ? add_lanes_for(kernels)
                     : nullptr),
      first_(first),
      second_(second),
      narrow_(narrow),
      stochastic_(arithmetic.rounding == Emulated::Rounding::stochastic) {}

void Accumulator::add_all(Batch& batch, Batch::Totals& totals, double a, const double* b) const {
  std::array<std::uint64_t, Batch::most> noise;
  if (stochastic_) {
    noise = {};
    for (int k = 0; k < batch.width; ++k) noise[k] = batch.noise[k].next(a * b[k]);
  }
  std::uint64_t left = ~std::uint64_t{0} >> (64 - batch.width);
  if (add_lanes_ != nullptr) {
    left &= add_lanes_(rounder_.bit_rounding(), totals.data(), a, b, stochastic_ ? noise.data() : nullptr,
                       batch.width);
  }
  for (; left != 0; left &= left - 1) {
    const int k = std::countr_zero(left);
    totals[k] = rounder_.add(totals[k], a * b[k], stochastic_ ? noise[k] : 0);
  }
}

void Accumulator::add_products(Batch& batch, Batch::Totals& totals, int64_t term) const {
  if (narrow_) {
    const auto [scale, values] = batch.products(term, first_, second_);
    return add_all(batch, totals, scale, values);
  }
  for (int k = 0; k < batch.width; ++k) {
    const spec::Factors at = batch.factors(k, term);
    const double a = first_[at.first], b = second_[at.second];
    totals[k] = rounder_.fuse(a, b, totals[k], draw(batch.noise[k], a * b));
  }
}

/// The loop `total = 0; total += a * b` over every `step`-th term.
Batch::Totals Accumulator::chain(Batch& batch, int64_t begin, int64_t end, int64_t step) const {
  Batch::Totals totals = begin == 0 ? batch.starts : Batch::Totals{};
  for (int64_t term = begin; term < end; term += step) {
    if (arithmetic_.fma) {
      add_products(batch, totals, term);
      continue;
    }
    // Adding to -0 only rounds.
    Batch::Totals rounded;
    rounded.fill(-0.0);
    add_products(batch, rounded, term);
    add_all(batch, totals, 1, rounded.data());
  }
  return totals;
}

/// One chain of a split, as it is held until the parts are added.
Batch::Totals Accumulator::part(Batch& batch, int64_t begin, int64_t end) const {
  Batch::Totals totals = chain(batch, begin, end, 1);
  if (!arithmetic_.partials) return totals;
  const Rounder holding(*arithmetic_.partials, arithmetic_.rounding, arithmetic_.flush_subnormals);
  for (int k = 0; k < batch.width; ++k) totals[k] = holding.round(totals[k], draw(batch.noise[k], totals[k]));
  return totals;
}

template <class Leaf>
Batch::Totals Accumulator::tree(Batch& batch, int64_t begin, int64_t end, const Leaf& leaf) const {
  const int64_t middle = begin + (end - begin) / 2;
  Batch::Totals totals = middle == begin ? leaf(begin) : tree(batch, begin, middle, leaf);
  if (middle != begin) add_all(batch, totals, 1, tree(batch, middle, end, leaf).data());
  return totals;
}

Batch::Totals Accumulator::totals(Batch& batch) const {
  const int64_t count = batch.length();
  if (count == 0) return arithmetic_.order == Emulated::Order::split_k ? part(batch, 0, 0) : batch.starts;
  const int64_t ways = std::min<int64_t>(arithmetic_.ways, count);
  switch (arithmetic_.order) {
    case Emulated::Order::sequential: return chain(batch, 0, count, 1);
    case Emulated::Order::pairwise:
      return tree(batch, 0, count, [&](int64_t i) { return chain(batch, i, i + 1, 1); });
    case Emulated::Order::lanes:
      return tree(batch, 0, ways, [&](int64_t lane) { return chain(batch, lane, count, ways); });
    case Emulated::Order::split_k: break;
  }
  const int64_t length = (count + ways - 1) / ways;
  Batch::Totals totals = part(batch, 0, length);
  for (int64_t begin = length; begin < count; begin += length) {
    add_all(batch, totals, 1, part(batch, begin, std::min(begin + length, count)).data());
  }
  return totals;
}

}  // namespace halfulp::emulated
