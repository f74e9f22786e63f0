#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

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
  std::int64_t start = 0, spacing = 1;  ///< of the sums among the result's elements
  /// As along a row of a matrix product: only the first sum is listed, and sum k has its factors k steps on.
  std::optional<spec::Factors> step;
  std::array<std::vector<spec::Factors>, most_listed> terms;
  std::array<Noise, most> noise;
  Totals starts{};  ///< of the chain that has the first term
  Totals scratch{};

  std::int64_t position(int k) const { return start + k * spacing; }
  std::int64_t length() const { return std::ssize(terms[0]); }
  spec::Factors factors(int k, std::int64_t term) const {
    if (!step) return terms[k][term];
    return {terms[0][term].first + k * step->first, terms[0][term].second + k * step->second};
  }

  /// One term of every sum: for sum k it is `scale * values[k]`.
  struct Products {
    double scale;
    const double* values;
  };
  Products products(std::int64_t term, const double* first, const double* second) {
    const spec::Factors at = terms[0][term];
    if (!step) {
      for (int k = 0; k < width; ++k)
        scratch[k] = first[terms[k][term].first] * second[terms[k][term].second];
    } else if (step->first == 0 && step->second == 1) {
      return {first[at.first], second + at.second};
    } else {
      for (int k = 0; k < width; ++k)
        scratch[k] = first[at.first + k * step->first] * second[at.second + k * step->second];
    }
    return {1, scratch.data()};
  }
};

/// Visits the sums that make up `primitive`'s result, in parallel.
void each_batch(const Primitive& primitive, const Shape& result, const spec::Contracted& sums,
                const std::function<void(Batch&)>& visit);

}  // namespace halfulp::emulated
