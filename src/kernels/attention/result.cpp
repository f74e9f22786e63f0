#include "kernels/attention/result.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/dispatch.hpp"
#include "kernels/elementwise/convert.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/result.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

using namespace sums::HWY_NAMESPACE;

/// Each output is a matrix product, whose elements below this are +0 by the contract.
constexpr double tiny = 0x1p-800;

/// Rounds up to 64 elements into `out`, and returns as bits those that are undecided and those that are tiny.
std::pair<uint64_t, uint64_t> test_rounding(DType dtype, int64_t count, const double* highs,
                                            const double* lows, const double* errors, std::byte* out) {
  const RoundingTest test(dtype);
  uint64_t undecided = 0, zeros = 0;
  for (int64_t t = 0; t < count; t += lanes) {
    const Reals high = load(highs + t), error = load(errors + t);
    const Reals low = lows != nullptr ? load(lows + t) : all(0);
    const Reals size = hn::Abs(high + low);
    const uint64_t unsure = lows != nullptr ? test.near(high, low, error, hn::FirstN(reals, 0), out, t)
                                            : test.between(high - error, high + error, out, t);
    // The factors cover the roundings on the left.
    undecided |= (unsure | lane_bits(reals, size - error < all(tiny * (1 + 0x1p-40)))) << t;
    zeros |= lane_bits(reals, size + error < all(tiny * (1 - 0x1p-40))) << t;
  }
  const uint64_t wanted = ~uint64_t{0} >> (Elements::most - count);
  return {undecided & ~zeros & wanted, zeros & wanted};
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

Result::Result(const Problem& problem, std::byte* output, int64_t head, int64_t group, int64_t rows,
               int64_t columns)
    : rows(rows),
      columns(columns),
      context_(problem.context),
      dtype_(problem.q.dtype()),
      size_(static_cast<int64_t>(size_of(dtype_))),
      output_(output),
      head_(head),
      group_(group),
      positions_(rows / group) {}

void Result::round(int64_t row, const double* high, const double* low, const double* errors) {
  if (context_.fast) return elementwise::narrow(context_.kernels, dtype_, high, place_of({row, 0}), columns);
  for (int64_t t = 0; t < columns; t += Elements::most) {
    round({row, t}, std::min(Elements::most, columns - t), high + t, low != nullptr ? low + t : nullptr,
          errors + t);
  }
}

void Result::round(Element element, double high, double low, double error) {
  const std::array<double, most_lanes> highs{high}, lows{low}, errors{error};
  round(element, 1, highs.data(), lows.data(), errors.data());
}

void Result::round(Element first, int64_t count, const double* high, const double* low,
                   const double* errors) {
  alignas(64) std::array<std::byte, Elements::most * sizeof(float)> rounded;
  const Kernels kernels = context_.kernels;
  const auto [undecided, tiny] =
      HALFULP_DISPATCH(kernels, test_rounding)(dtype_, count, high, low, errors, rounded.data());
  std::memcpy(place_of(first), rounded.data(), count * size_);
  if (undecided != 0) doubt({first.row, first.column, undecided});
  if (tiny == 0) return;
  const int64_t before = first.column % Elements::most;
  const std::lock_guard lock(mutex_);
  zeros.push_back({first.row, first.column - before, tiny << before});
}

void Result::write_zeros(Elements elements, bool negative) const {
  const std::uint64_t zero = encode_float(negative ? -0.0 : 0.0, dtype_);
  std::byte* first = place_of({elements.row, elements.first});
  for (std::uint64_t bits = elements.bits; bits != 0; bits &= bits - 1)
    store_bits(first + std::countr_zero(bits) * size_, size_, zero);
}

void Result::doubt(Elements elements) {
  const std::lock_guard lock(mutex_);
  for (std::uint64_t bits = elements.bits; bits != 0; bits &= bits - 1)
    doubts.push_back({elements.row, elements.first + std::countr_zero(bits)});
}

void Result::doubt_all() {
  for (int64_t i = 0; i < rows * columns; ++i) doubts.push_back({i / columns, i % columns});
}

int64_t Result::position_of(Element element) const {
  const int64_t head = head_ * group_ + element.row % group_;
  return (head * positions_ + element.row / group_) * columns + element.column;
}

}  // namespace halfulp::kernels::attention
#endif
