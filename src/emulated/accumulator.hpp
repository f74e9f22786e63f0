#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "emulated/lanes.hpp"
#include "emulated/rounder.hpp"
#include "spec/structure.hpp"

namespace halfulp::emulated {

/// The random bits for one result element. They depend on the seed, the element's position and the numbers
/// that it has met, and on nothing else: not on the thread, nor on where its node is in a graph.
class Noise {
 public:
  Noise() = default;
  Noise(std::uint64_t seed, std::int64_t position) {
    stir(seed);
    stir(position);
  }

  std::uint64_t next(double seen) {
    stir(std::isnan(seen) ? 0 : std::bit_cast<std::uint64_t>(seen));
    return state_ >> (64 - random_bits);
  }

 private:
  void stir(std::uint64_t bits) {  // SplitMix64's step
    state_ = (state_ ^ bits) + 0x9e3779b97f4a7c15;
    state_ = (state_ ^ state_ >> 30) * 0xbf58476d1ce4e5b9;
    state_ = (state_ ^ state_ >> 27) * 0x94d049bb133111eb;
    state_ ^= state_ >> 31;
  }
  std::uint64_t state_ = 0;
};

/// Sums of equal length, taken side by side because each alone is one long chain of dependent steps.
struct Batch {
  static constexpr int most = 64;
  /// With a list of terms for each sum, more would crowd the cache.
  static constexpr int most_listed = 16;
  using Totals = std::array<double, most>;

  int width = 0;
  /// As along a row of a matrix product: only the first sum is listed, and sum k has its second factors k
  /// further on.
  bool adjacent = false;
  std::array<std::vector<spec::Factors>, most_listed> terms;
  std::array<Noise, most> noise;
  Totals products{};  ///< scratch space
};

/// Adds up the products first[i] * second[j] in an arithmetic's order and accumulator.
class Accumulator {
 public:
  /// `narrow` says that every product is a double. For adjacent sums, `second` needs `lane_padding` more
  /// elements.
  Accumulator(const Emulated& arithmetic, DType native, Kernels kernels, const double* first,
              const double* second, bool narrow);

  Batch::Totals totals(Batch& batch) const;
  double add(double x, double y, Noise& noise) const { return rounder_.add(x, y, draw(noise, y)); }
  std::uint64_t draw(Noise& noise, double seen) const { return stochastic_ ? noise.next(seen) : 0; }

 private:
  /// totals[k] += a * b[k], where the products are doubles.
  void add_all(Batch& batch, Batch::Totals& totals, double a, const double* b) const;
  void add_products(Batch& batch, Batch::Totals& totals, std::int64_t term) const;
  Batch::Totals chain(Batch& batch, std::int64_t begin, std::int64_t end, std::int64_t step) const;
  template <class Leaf>
  Batch::Totals tree(Batch& batch, std::int64_t begin, std::int64_t end, const Leaf& leaf) const;

  Emulated arithmetic_;
  Rounder rounder_;
  AddLanes add_lanes_;
  const double *first_, *second_;
  bool narrow_, stochastic_;
};

}  // namespace halfulp::emulated
