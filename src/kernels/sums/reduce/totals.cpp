#include "kernels/sums/reduce/totals.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/sums/long_accumulator.hpp"
#include "kernels/sums/scratch.hpp"
#include "spec/order.hpp"
#include "spec/sums.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

/// More streams than this defeat the hardware's prefetching.
constexpr int64_t rows_at_once = 8;

/// The product of the magnitudes in double-double, with the exponent apart. Each step errs by less than
/// 2^-103 of the product, and not at all while the low part is zero.
std::optional<uint64_t> quick_product(std::span<const double> factors, DType dtype) {
  double high = 1;
  double low = 0;
  int64_t exponent = 0;
  int64_t inexact_steps = 0;
  for (const double factor : factors) {
    if (factor == 0 || !std::isfinite(factor)) return std::nullopt;
    int shift = 0;
    const double fraction = std::frexp(factor, &shift);
    const double product = high * fraction;
    const double rest = std::fma(high, fraction, -product) + low * fraction;
    inexact_steps += low != 0 ? 1 : 0;
    high = product + rest;
    low = rest - (high - product);
    exponent += shift;
    if (std::abs(high) < 0x1p-200) {
      high *= 0x1p200;
      low *= 0x1p200;
      exponent -= 200;
    }
  }
  if (std::abs(exponent) > 700) return std::nullopt;
  // For a narrow dtype the reach is a few whole f64 places, so that rounding twice cannot mislead.
  const double relative = dtype != f64 && (low != 0 || inexact_steps > 0) ? 0x1p-51 : 0;
  const double reach = std::abs(high) * (static_cast<double>(inexact_steps) * 0x1p-102 + relative);
  const uint64_t lower = encode_float(std::ldexp(high + (low - reach), static_cast<int>(exponent)), dtype);
  const uint64_t upper = encode_float(std::ldexp(high + (low + reach), static_cast<int>(exponent)), dtype);
  return lower == upper ? std::optional(lower) : std::nullopt;
}

}  // namespace

void Reducer::finish(const Totals& totals, int64_t count, const LastTier& last_tier, std::byte* out) const {
  const bool plain = context.fast || !is_sum(kind);
  const Undecided undecided =
      loops(context.kernels).round(totals, count, static_cast<double>(divisor), plain, dtype, out);
  if (plain) return;
  const std::size_t size = size_of(dtype);
  int64_t redone = 0;
  undecided.each([&](int64_t j) {
    store_bits(out + j * size, size, last_tier(j));
    ++redone;
  });
  count_tiers(context.tiers, count - redone, 0, redone);
}

void Columns::add(std::span<const std::byte* const> starts) {
  for (int64_t done = 0; done < std::ssize(starts);) {
    const int64_t rest = std::ssize(starts) - done;
    const Rows rows{&starts[done], rest < 2 * rows_at_once ? rest : rows_at_once, width_, rows_};
    if (!is_sum(reducer_.kind)) {
      loops_.largest_in_rows(rows, sign_of(reducer_.kind), totals_);
    } else {
      (reducer_.context.fast ? loops_.add_rows_fast : loops_.add_rows)(rows, totals_);
    }
    rows_ += rows.count;
    done += rows.count;
  }
}

void Columns::add(const Matrix& matrix, int64_t offset, const OffsetList& lines, const OffsetList& depth) {
  const std::byte* starts[OffsetList::capacity];
  const int64_t size = matrix.is_wide() ? 8 : 4;
  const int64_t pitch = pitch_for(width_, size);
  const Scratch<std::byte> packed(lines.runs == 1 ? 0 : depth.count * pitch * size);
  if (lines.runs == 1) {
    for (int64_t k = 0; k < depth.count; ++k) {
      starts[k] = matrix.element(offset + lines.offsets[0] + depth.offsets[k]);
    }
  } else {
    const Packers& pack = packers(reducer_.context.kernels);
    if (matrix.is_wide()) {
      pack(matrix, offset, lines, depth, reinterpret_cast<double*>(packed.data()), pitch);
    } else {
      pack(matrix, offset, lines, depth, reinterpret_cast<float*>(packed.data()), pitch);
    }
    for (int64_t k = 0; k < depth.count; ++k) starts[k] = packed.data() + k * pitch * size;
  }
  add({starts, static_cast<std::size_t>(depth.count)});
}

const std::byte* Columns::finish(const LastTier& last_tier) {
  if (is_index(reducer_.kind)) {
    for (int64_t j = 0; j < width_; ++j) {
      const auto place = static_cast<int64_t>(totals_.low[j]);
      std::memcpy(results_ + j * 8, &place, 8);
    }
  } else {
    reducer_.finish(totals_, width_, last_tier, results_);
  }
  return results_;
}

void ResultQueue::flush() {
  if (count_ == 0) return;
  // The unused lanes of the last vector.
  for (int64_t j = count_; j % 8 != 0; ++j)
    totals_.high[j] = totals_.low[j] = totals_.error[j] = totals_.shrunk[j] = 0;
  alignas(64) std::byte results[Totals::capacity * 8];
  reducer_.finish(totals_, count_, [this](int64_t j) { return last_tier_(ids_[j]); }, results);
  write_places(results, size_of(reducer_.dtype), OffsetList(offsets_, count_), result_);
  count_ = 0;
}

uint64_t combine(Reduction kind, std::span<const double> terms, DType dtype, Kernels kernels) {
  if (kind == Reduction::prod) {
    const std::optional<uint64_t> quick = quick_product(terms, dtype);
    return quick ? *quick : encode_float(spec::product(terms, dtype), dtype);
  }
  if (!is_sum(kind)) {
    const auto extreme = kind == Reduction::max ? spec::maximum : spec::minimum;
    return encode_float(std::accumulate(terms.begin(), terms.end(), terms[0], extreme), dtype);
  }
  LongAccumulator total;
  for (int64_t done = 0; done < std::ssize(terms); done += LongAccumulator::most_terms) {
    total.add(kernels, &terms[done], std::min(LongAccumulator::most_terms, std::ssize(terms) - done));
  }
  return total.rounded(dtype);
}

int64_t combine(Reduction kind, int64_t total, int64_t term, DType dtype) {
  const auto a = static_cast<uint64_t>(total);
  const auto b = static_cast<uint64_t>(term);
  if (kind == Reduction::sum) return static_cast<int64_t>(a + b);
  if (kind == Reduction::prod) return static_cast<int64_t>(a * b);
  const bool is_larger = dtype == u64 ? b > a : term > total;
  return is_larger == (sign_of(kind) > 0) ? term : total;
}

}  // namespace halfulp::kernels::sums
