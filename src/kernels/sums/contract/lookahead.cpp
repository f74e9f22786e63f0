#include "kernels/sums/contract/lookahead.hpp"

#include <algorithm>

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

constexpr int64_t line_bytes = 64;

/// From the first offset to the last. They nearly always ascend or descend, and a wrong guess only costs
/// time.
struct Span {
  explicit Span(const OffsetList& of)
      : begin(std::min(of.offsets[0], of.offsets[of.count - 1])),
        length(std::abs(of.offsets[of.count - 1] - of.offsets[0]) + 1) {}
  int64_t begin, length;
};

}  // namespace

void Lookahead::add(const std::byte* start, int64_t size, const OffsetList& a, const OffsetList& b) {
  const bool a_is_inner = Span(a).length <= Span(b).length;
  const OffsetList& inner = a_is_inner ? a : b;
  const OffsetList& outer = a_is_inner ? b : a;
  const Span span(inner);
  if (span.length * size > inner.count * line_bytes) return;

  const auto misalignment = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(start) % line_bytes);
  const auto line_of = [&](int64_t offset) { return (offset * size + misalignment) & -line_bytes; };
  const std::byte** next = lines_.data() + count_;
  const std::byte** const full = lines_.data() + capacity_;
  int64_t covered_begin = 0;
  int64_t covered_end = 0;
  for (int64_t n = 0; n < outer.count && next < full; ++n) {
    int64_t line = line_of(outer.offsets[n] + span.begin);
    const int64_t end = line_of(outer.offsets[n] + span.begin + span.length - 1) + line_bytes;
    // The taps of a window overlap.
    if (line >= covered_begin && line <= covered_end) {
      line = covered_end;
      covered_end = std::max(covered_end, end);
    } else {
      covered_begin = line;
      covered_end = end;
    }
    const int64_t count = std::min(ceil_div(covered_end - line, Prefetches::bytes), full - next);
    for (int64_t i = 0; i < count; ++i) next[i] = start + (line - misalignment + i * Prefetches::bytes);
    next += count;
  }
  count_ = next - lines_.data();
}

}  // namespace halfulp::kernels::sums
