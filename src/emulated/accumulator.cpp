#include "emulated/accumulator.hpp"

#include <algorithm>

namespace halfulp::emulated {

using std::int64_t;

Accumulator::Accumulator(const Emulated& arithmetic, DType native, std::span<const double> first,
                         std::span<const double> second, bool narrow)
    : arithmetic_(arithmetic),
      rounder_(format_named(arithmetic.accumulator, native), arithmetic.rounding,
               arithmetic.flush_subnormals),
      first_(first),
      second_(second),
      narrow_(narrow),
      stochastic_(arithmetic.rounding == Emulated::Rounding::stochastic) {}

/// The loop `total = 0; total += a * b` over every `step`-th term.
Batch::Totals Accumulator::chain(Batch& batch, int64_t begin, int64_t end, int64_t step) const {
  Batch::Totals totals{};
  const Rounder rounder = rounder_;  // a copy that stores to `batch` cannot alias
  const auto each_term = [&](const auto& update) {
    for (int64_t i = begin; i < end; i += step) {
      for (int k = 0; k < batch.width; ++k) {
        const spec::Factors at = batch.terms[k][i];
        totals[k] = update(totals[k], first_[at.first], second_[at.second], batch.noise[k]);
      }
    }
  };
  if (arithmetic_.fma && narrow_ && !stochastic_) {
    each_term([&](double total, double a, double b, Noise&) { return rounder.add(total, a * b, 0); });
    return totals;
  }
  each_term([&](double total, double a, double b, Noise& noise) {
    const std::uint64_t bits = draw(noise, a * b);
    if (arithmetic_.fma) return narrow_ ? rounder.add(total, a * b, bits) : rounder.fuse(a, b, total, bits);
    const double product = narrow_ ? rounder.round(a * b, bits) : rounder.fuse(a, b, -0.0, bits);
    return rounder.add(total, product, draw(noise, product));
  });
  return totals;
}

Batch::Totals Accumulator::join(Batch& batch, Batch::Totals left, const Batch::Totals& right) const {
  for (int k = 0; k < batch.width; ++k) left[k] = add(left[k], right[k], batch.noise[k]);
  return left;
}

template <class Leaf>
Batch::Totals Accumulator::tree(Batch& batch, int64_t begin, int64_t end, const Leaf& leaf) const {
  if (end - begin == 1) return leaf(begin);
  const int64_t middle = begin + (end - begin) / 2;
  const Batch::Totals left = tree(batch, begin, middle, leaf);
  return join(batch, left, tree(batch, middle, end, leaf));
}

Batch::Totals Accumulator::totals(Batch& batch) const {
  const int64_t count = std::ssize(batch.terms[0]);
  if (count == 0) return {};
  const int64_t ways = std::min<int64_t>(arithmetic_.ways, count);
  switch (arithmetic_.order) {
    case Emulated::Order::sequential: return chain(batch, 0, count, 1);
    case Emulated::Order::pairwise:
      return tree(batch, 0, count, [&](int64_t i) { return chain(batch, i, i + 1, 1); });
    case Emulated::Order::lanes:
      return tree(batch, 0, ways, [&](int64_t lane) { return chain(batch, lane, count, ways); });
    default: break;
  }
  const int64_t part = (count + ways - 1) / ways;
  Batch::Totals totals = chain(batch, 0, part, 1);
  for (int64_t begin = part; begin < count; begin += part) {
    totals = join(batch, totals, chain(batch, begin, std::min(begin + part, count), 1));
  }
  return totals;
}

}  // namespace halfulp::emulated
