#pragma once

#include <cstdint>

#include "emulated/batch.hpp"
#include "emulated/lanes.hpp"

namespace halfulp::emulated {

/// Adds up the products first[i] * second[j] in an arithmetic's order and accumulator.
class Accumulator {
 public:
  /// `narrow` says that every product is a double. `second` needs `lane_padding` more elements.
  Accumulator(const Emulated& arithmetic, DType native, Kernels kernels, const double* first,
              const double* second, bool narrow);

  Batch::Totals totals(Batch& batch) const;
  double add(double x, double y, Noise& noise) const { return rounder_.add(x, y, draw(noise, y)); }
  double held(double x, Noise& noise) const { return rounder_.round(x, draw(noise, x)); }
  std::uint64_t draw(Noise& noise, double seen) const { return stochastic_ ? noise.next(seen) : 0; }

 private:
  /// totals[k] += a * b[k], where the products are doubles.
  void add_all(Batch& batch, Batch::Totals& totals, double a, const double* b) const;
  void add_products(Batch& batch, Batch::Totals& totals, std::int64_t term) const;
  Batch::Totals chain(Batch& batch, std::int64_t begin, std::int64_t end, std::int64_t step) const;
  Batch::Totals part(Batch& batch, std::int64_t begin, std::int64_t end) const;
  template <class Leaf>
  Batch::Totals tree(Batch& batch, std::int64_t begin, std::int64_t end, const Leaf& leaf) const;

  Emulated arithmetic_;
  Rounder rounder_;
  AddLanes add_lanes_;
  const double *first_, *second_;
  bool narrow_, stochastic_;
};

}  // namespace halfulp::emulated
