#include "kernels/sums/reduce/loops.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/reduce/loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

/// The vector at `position` of `count` elements, with `rest` past their end.
template <class Element, class Tag>
HWY_INLINE hn::Vec<Tag> load_at(Tag tag, const std::byte* elements, int64_t position, int64_t count,
                                Element rest) {
  const Element* from = reinterpret_cast<const Element*>(elements) + position;
  if (HWY_LIKELY(position + static_cast<int64_t>(hn::MaxLanes(tag)) <= count)) return load_as(tag, from);
  return load_some(tag, from, count - position, rest);
}

/// f32 terms, added plainly in f64. None passes through more than count / (4 lanes) + 9 roundings, each of
/// at most 2^-53 of the sum of the magnitudes.
CompensatedSum sum_float_run(const std::byte* run, int64_t count) {
  Reals sum[4], size[4];
  HALFULP_UNROLLED for (int v = 0; v < 4; ++v) {
    sum[v] = all(-0.0);
    size[v] = hn::Zero(reals);
  }
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    HALFULP_UNROLLED for (int v = 0; v < 4; ++v) {
      const Reals x = load_as(reals, reinterpret_cast<const float*>(run) + i + v * lanes);
      sum[v] = sum[v] + x;
      size[v] = hn::MulAdd(hn::Abs(x), all(1), size[v]);  // an FMA, as the adder is the bottleneck
    }
  }
  for (; i < count; i += lanes) {
    const Reals x = load_at(reals, run, i, count, -0.0F);
    sum[0] = sum[0] + x;
    size[0] = size[0] + hn::Abs(x);
  }
  const int64_t roundings = count / (4 * lanes) + 9;
  return {total_of((sum[0] + sum[1]) + (sum[2] + sum[3])), 0,
          total_of((size[0] + size[1]) + (size[2] + size[3])) * static_cast<double>(roundings) * 0x1p-53};
}

/// f64 terms. What each addition loses is summed plainly, in at most count / lanes + 2 lanes + 1 roundings of
/// at most 2^-53 of the sum of its magnitudes. The factor 2^-52 also covers underflow of that product.
CompensatedSum sum_double_run(const std::byte* run, int64_t count) {
  Reals high = all(-0.0);
  Reals low = hn::Zero(reals);
  Reals size = low;
  Reals shrunk = low;
  for (int64_t i = 0; i < count; i += lanes) {
    const Reals term = load_at(reals, run, i, count, -0.0);
    const Reals lost = add_exactly(high, term);
    shrunk = hn::MulAdd(term, all(CompensatedSum::shrinking), shrunk);
    low = hn::MulAdd(lost, all(1), low);
    size = hn::MulAdd(hn::Abs(lost), all(1), size);
  }
#if HWY_TARGET != HWY_SCALAR
  // Each round folds the upper half of the live lanes onto the lower, and puts -0 in the rest.
  HALFULP_UNROLLED for (int64_t live = lanes; live > 1; live /= 2) {
    const Reals odd = hn::ConcatOdd(reals, all(-0.0), high);
    high = hn::ConcatEven(reals, all(-0.0), high);
    const Reals lost = add_exactly(high, odd);
    low = low + lost;
    size = size + hn::Abs(lost);
  }
#endif
  const int64_t roundings = count / lanes + 2 * lanes + 1;
  return {hn::GetLane(high), total_of(low), total_of(size) * (static_cast<double>(roundings) * 0x1p-52),
          total_of(shrunk)};
}

template <class Element>
double sum_run_fast(const std::byte* run, int64_t count) {
  const hn::ScalableTag<Element> tag;
  constexpr int64_t width = lanes_of<Element>;
  auto even = hn::Set(tag, -0.0);
  auto odd = even;
  int64_t i = 0;
  for (; i + 2 * width <= count; i += 2 * width) {
    even = even + hn::LoadU(tag, reinterpret_cast<const Element*>(run) + i);
    odd = odd + hn::LoadU(tag, reinterpret_cast<const Element*>(run) + i + width);
  }
  for (; i < count; i += width) even = even + load_at<Element>(tag, run, i, count, -0.0);
  return hn::GetLane(hn::SumOfLanes(tag, even + odd));
}

template <class Element>
double largest_in_run(const std::byte* run, int64_t count, double sign) {
  const hn::ScalableTag<Element> tag;
  const hn::RebindToUnsigned<decltype(tag)> codes;
  const auto flip = hn::Set(tag, static_cast<Element>(sign * 0.0));
  const auto lowest = static_cast<Element>(-sign * __builtin_inf());
  auto largest = hn::Set(tag, -__builtin_inf());
  auto signs = largest;
  auto nans = hn::FirstN(tag, 0);
  for (int64_t i = 0; i < count; i += lanes_of<Element>) {
    const auto x = hn::Xor(load_at(tag, run, i, count, lowest), flip);
    largest = hn::Max(largest, x);
    signs = hn::And(signs, x);
    nans = hn::Or(nans, hn::IsNaN(x));
  }
  if (!hn::AllFalse(tag, nans)) return __builtin_nan("");
  // The maximum is negative if all are. That tells the zeros apart, which `Max` does not.
  const auto positive = hn::BitCast(codes, hn::And(signs, hn::SignBit(tag))) == hn::Zero(codes);
  const double most = hn::GetLane(hn::MaxOfLanes(tag, largest));
  return __builtin_copysign(most, hn::AllFalse(codes, positive) ? -1 : 1);
}

/// Sums of a few terms are often exact ties, which only a zero error can settle. Narrow terms seldom lose
/// anything even once, so the few that do are bounded as in `sum_double_run`.
template <class Element>
void add_rows(const Rows& rows, Totals& totals) {
  const Reals scale = all(static_cast<double>(rows.count + 1) * 0x1p-53);
  const int64_t width = rows.width;
  const int64_t count = rows.count;
  const bool fresh = rows.before == 0;
  const std::byte* const* starts = rows.starts;
  for (int64_t j = 0; j < width; j += lanes) {
    Reals high = fresh ? load_at<Element>(reals, starts[0], j, width, 0) : load(totals.high + j);
    Reals low = fresh ? hn::Zero(reals) : load(totals.low + j);
    Reals size = sizeof(Element) == 8 ? hn::Zero(reals) : hn::Abs(low);
    Reals shrunk =
        fresh || sizeof(Element) == 4 ? high * all(CompensatedSum::shrinking) : load(totals.shrunk + j);
    for (int64_t k = fresh ? 1 : 0; k < count; ++k) {
      const Reals term = load_at<Element>(reals, starts[k], j, width, 0);
      Reals lost = add_exactly(high, term);
      if constexpr (sizeof(Element) == 8) {
        shrunk = hn::MulAdd(term, all(CompensatedSum::shrinking), shrunk);
        lost = add_exactly(low, lost);
      } else {
        low = hn::MulAdd(lost, all(1), low);
      }
      size = hn::MulAdd(hn::Abs(lost), all(1), size);
    }
    if constexpr (sizeof(Element) == 4) {
      size = size * scale;
    } else {
      store(shrunk, totals.shrunk + j);
    }
    store(high, totals.high + j);
    store(low, totals.low + j);
    store(fresh ? size : size + load(totals.error + j), totals.error + j);
  }
}

template <class Element>
void add_rows_fast(const Rows& rows, Totals& totals) {
  const hn::Rebind<Element, hn::ScalableTag<double>> tag;
  for (int64_t j = 0; j < rows.width; j += lanes) {
    auto sum = hn::Set(tag, -0.0);
    for (int64_t k = 0; k < rows.count; ++k)
      sum = sum + load_at<Element>(tag, rows.starts[k], j, rows.width, 0);
    Reals wide;
    if constexpr (sizeof(Element) == 8) {
      wide = sum;
    } else {
      wide = hn::PromoteTo(reals, sum);
    }
    store(rows.before == 0 ? wide : wide + load(totals.high + j), totals.high + j);
  }
}

template <class Element>
void largest_in_rows(const Rows& rows, double sign, Totals& totals) {
  const Reals flip = all(sign * 0.0);
  const int64_t width = rows.width;
  const bool fresh = rows.before == 0;
  for (int64_t j = 0; j < width; j += lanes) {
    Reals best = fresh ? all(-__builtin_inf()) : hn::Xor(load(totals.high + j), flip);
    Reals place = fresh ? hn::Zero(reals) : load(totals.low + j);
    Reals number = all(static_cast<double>(rows.before));
    for (int64_t k = 0; k < rows.count; ++k, number = number + all(1)) {
      const Reals x = hn::Xor(load_at<Element>(reals, rows.starts[k], j, width, 0), flip);
      const Flags better = hn::AndNot(x <= best, best == best);  // NOLINT(misc-redundant-expression)
      place = hn::IfThenElse(better, number, place);
      best = hn::IfThenElse(better, x, hn::IfThenElse(x == best, hn::And(x, best), best));
    }
    store(hn::Xor(best, flip), totals.high + j);
    store(place, totals.low + j);
  }
}

/// The remainder of a rounded quotient by an integer is a double, so nothing here is lost unseen.
HWY_INLINE void divide(Reals& high, Reals& low, Reals& error, Reals divisor) {
  const Reals quotient = high / divisor;
  const Reals lost = add_exactly(low, fused(hn::Neg(quotient), divisor, high));
  const Reals low_quotient = low / divisor;
  error = error + hn::Abs(lost) + hn::Abs(fused(hn::Neg(low_quotient), divisor, low));
  error = hn::Max(hn::Min(error, all(0x1p-1000)), error / divisor);  // it must not underflow
  high = quotient;
  low = low_quotient;
}

Undecided round(const Totals& totals, int64_t count, double divisor, bool plain, DType dtype,
                std::byte* out) {
  const RoundingTest rounder(dtype);
  Undecided undecided;
  for (int64_t j = 0; j < count; j += lanes) {
    Reals high = load(totals.high + j);
    if (plain) {
      if (divisor != 1) high = high / all(divisor);
      rounder.between(high, high, out, j);
      continue;
    }
    Reals low = load(totals.low + j);
    Reals error = load(totals.error + j);
    if (divisor != 1) divide(high, low, error, all(divisor));
    // Narrow terms cannot overflow a double, nor can shrunk ones, so an infinite or NaN sum of them is the
    // answer.
    const Reals safe = dtype == f64 ? load(totals.shrunk + j) : high;
    const Flags infinities = hn::Not(is_finite(safe));
    high = hn::IfThenElse(infinities, safe, high);
    undecided.insert(j, rounder.near(high, low, error, infinities, out, j));
  }
  undecided.trim(count);
  return undecided;
}

bool carry_into(double* sums, double* carry, int64_t count) {
  Flags any = hn::FirstN(reals, 0);
  for (int64_t j = 0; j < count; j += lanes) {
    Reals sum = load(sums + j);
    const Reals lost = add_exactly(sum, load(carry + j));
    // False for the NaN that an infinite or NaN sum leaves.
    const Flags counts = hn::And(hn::Abs(lost) > hn::Zero(reals), hn::FirstN(reals, count - j));
    store(sum, sums + j);
    store(hn::IfThenElse(counts, lost, all(-0.0)), carry + j);
    any = hn::Or(any, counts);
  }
  return !hn::AllFalse(reals, any);
}

template <class Element>
constexpr ElementLoops element_loops{sizeof(Element) == 8 ? sum_double_run : sum_float_run,
                                     sum_run_fast<Element>,
                                     largest_in_run<Element>,
                                     add_rows<Element>,
                                     add_rows_fast<Element>,
                                     largest_in_rows<Element>};

}  // namespace

const Loops& loop_table() {
  static constexpr Loops table{element_loops<float>, element_loops<double>, round, carry_into};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const Loops& loops(Kernels kernels) { return HALFULP_DISPATCH(kernels, loop_table)(); }

}  // namespace halfulp::kernels::sums
#endif
