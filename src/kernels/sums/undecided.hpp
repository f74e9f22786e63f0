#pragma once

#include <bit>
#include <cstdint>

#include <halfulp/numerics.hpp>

#include "kernels/sums/matrix.hpp"

namespace halfulp::kernels::sums {

/// The elements of a row whose rounding is still undecided.
class Undecided {
 public:
  /// `bits` holds those from `position`, and does not cross a multiple of 64.
  void insert(std::int64_t position, std::uint64_t bits) { words_[position >> 6] |= bits << (position & 63); }
  void insert_all(std::int64_t length) {
    for (std::int64_t position = 0; position < length; position += 64) insert(position, ~std::uint64_t{0});
    trim(length);
  }
  /// The 8 or fewer from `position`, which is a multiple of `count`.
  std::uint64_t bits_at(std::int64_t position, std::int64_t count) const {
    return words_[position >> 6] >> (position & 63) & ((std::uint64_t{1} << count) - 1);
  }
  /// Forgets the lanes past the end of the row.
  void trim(std::int64_t length) { words_[length >> 6] &= (std::uint64_t{1} << (length & 63)) - 1; }

  /// Removes those that are not in `other`, and returns them.
  Undecided keep_only(const Undecided& other) {
    Undecided removed;
    for (std::int64_t i = 0; i < word_count; ++i) {
      removed.words_[i] = words_[i] & ~other.words_[i];
      words_[i] &= other.words_[i];
    }
    return removed;
  }

  bool empty() const {
    std::uint64_t any = 0;
    for (const std::uint64_t word : words_) any |= word;
    return any == 0;
  }
  std::int64_t count() const {
    std::int64_t total = 0;
    for (const std::uint64_t word : words_) {
      if (word != 0) total += std::popcount(word);
    }
    return total;
  }

  template <class Visit>
  void each(const Visit& visit) const {
    for (std::int64_t i = 0; i < word_count; ++i) {
      for (std::uint64_t word = words_[i]; word != 0; word &= word - 1)
        visit(i * 64 + std::countr_zero(word));
    }
  }

 private:
  static constexpr std::int64_t word_count = OffsetList::capacity / 64 + 1;
  std::uint64_t words_[word_count] = {};
};

inline void count_tiers(TierCounts* tiers, std::int64_t first, std::int64_t second, std::int64_t last) {
  if (tiers == nullptr) return;
  tiers->first += first;
  tiers->second += second;
  tiers->last += last;
}

}  // namespace halfulp::kernels::sums
