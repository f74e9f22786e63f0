#include "kernels/attention/head.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/dispatch.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/head.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

void bools_to_masks(double* masks, int64_t count) {
  for (int64_t j = 0; j < count; j += lanes)
    store(hn::IfThenZeroElse(load(masks + j) > all(0), all(-infinity)), masks + j);
}

void drop_far_masks(double* masks, int64_t count, double top, double farthest) {
  for (int64_t j = 0; j < count; j += lanes) {
    const V mask = load(masks + j);
    store(hn::IfThenElse(all(top) - mask <= all(farthest), mask, all(-infinity)), masks + j);
  }
}

/// Of masks that -inf follows to the end of a vector. Empty if one is +inf or a NaN.
std::optional<View> view_of(const double* masks, int64_t count, double farthest) {
  V tops = all(-infinity);
  Mask ordinary = hn::FirstN(d, lanes);
  for (int64_t j = 0; j < count; j += lanes) {
    tops = hn::Max(tops, load(masks + j));
    ordinary = hn::And(ordinary, load(masks + j) < all(infinity));
  }
  if (!hn::AllTrue(d, ordinary)) return std::nullopt;
  const double top = largest_of(tops);
  if (top == -infinity) return View{};

  View view{.begin = count, .top = top};
  V spreads = all(0), gaps = all(infinity);
  for (int64_t j = 0; j < count; j += lanes) {
    const V below = all(top) - load(masks + j);
    const Mask near = below <= all(farthest);
    gaps = hn::Min(gaps, hn::IfThenElse(near, all(infinity), below));
    if (hn::AllFalse(d, near)) continue;
    spreads = hn::Max(spreads, hn::IfThenElseZero(near, below));
    view.count += hn::CountTrue(d, near);
    view.begin = std::min(view.begin, j);
    view.end = j + lanes;
  }
  while (top - masks[view.begin] > farthest) ++view.begin;
  while (top - masks[view.end - 1] > farthest) --view.end;
  view.spread = largest_of(spreads);
  double by_lane[lanes];
  store(gaps, by_lane);
  view.gap = *std::min_element(by_lane, by_lane + lanes);
  if (view.is_plain()) view.top = 0;
  return view;
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

Head::Head(const Problem& problem, int64_t index)
    : problem(problem),
      q(problem.context.kernels, problem.q, index, problem.group),
      k(problem.context.kernels, problem.k, index, 1),
      v(problem.context.kernels, problem.v, index, 1),
      cotangent(problem.context.kernels, problem.cotangent, index, problem.group),
      finite(q.finite && k.finite && v.finite && cotangent.finite),
      index_(index) {
  views.reserve(q.rows);
  const sums::Scratch<double> masks(problem.mask ? whole_vectors(k.rows) : 0);
  for (int64_t row = 0; finite && row < q.rows; ++row) {
    const auto [begin, end] = allowed(row);
    if (!problem.mask) {
      views.push_back({begin, end, end - begin});
    } else if (row > 0 && allowed(row - 1) == allowed(row) && mask_row(row - 1) == mask_row(row)) {
      views.push_back(views.back());
    } else {
      widen_mask(row, begin, end, masks.data());
      const Kernels kernels = problem.context.kernels;
      const std::optional<View> view =
          HALFULP_DISPATCH(kernels, view_of)(masks.data(), end - begin, farthest_mask());
      finite = view.has_value();
      views.push_back(view.value_or(View{}));
      views.back().begin += begin;
      views.back().end += begin;
    }
  }
}

void Head::read_mask(int64_t row, int64_t begin, int64_t end, double* to) const {
  widen_mask(row, begin, end, to);
  const Kernels kernels = problem.context.kernels;
  if (views[row].drops())
    HALFULP_DISPATCH(kernels, drop_far_masks)(to, end - begin, views[row].top, farthest_mask());
}

Head::Sight Head::sight(int64_t row, int64_t key) const {
  const View& view = views[row];
  if (view.is_plain() && view.has(key)) return Sight::seen;
  const auto [begin, end] = allowed(row);
  if (view.count == 0 || key < begin || key >= end) return Sight::deselected;
  const Tensor& mask = *problem.mask;
  const std::size_t size = size_of(mask.dtype());
  const std::uint64_t bits =
      load_bits(mask_row(row) + key * mask.strides().back() * static_cast<int64_t>(size), size);
  if (mask.dtype() == boolean) return bits != 0 ? Sight::seen : Sight::deselected;
  return std::isinf(decode_float(bits, mask.dtype())) ? Sight::outweighed : Sight::seen;
}

bool Head::keeps(int64_t row, int64_t key) const {
  const View& view = views[row];
  if (!view.has(key) || view.is_plain()) return view.has(key);
  std::array<double, most_lanes> mask;
  read_mask(row, key, key + 1, mask.data());
  return mask[0] > -HUGE_VAL;
}

bool Head::has_equal_slopes(int64_t row) const {
  const View& view = views[row];
  return view.count == 0 || cotangent.norms[row] == 0 || v.is_constant(view.begin, view.end);
}

std::pair<int64_t, int64_t> Head::allowed(int64_t row) const {
  const Settings& settings = problem.settings;
  if (!settings.causal) return {0, k.rows};
  const int64_t past = row / problem.group + 1;
  const int64_t end = std::min(past, k.rows);
  return {settings.window > 0 ? std::clamp<int64_t>(past - settings.window, 0, end) : 0, end};
}

const std::byte* Head::mask_row(int64_t row) const {
  return row_of(*problem.mask, index_ * problem.group + row % problem.group, row / problem.group);
}

void Head::widen_mask(int64_t row, int64_t begin, int64_t end, double* to) const {
  const Kernels kernels = problem.context.kernels;
  const int64_t count = end - begin;
  widen_row(kernels, *problem.mask, mask_row(row), begin, count, to);
  std::fill(to + count, to + whole_vectors(count), -HUGE_VAL);
  if (problem.mask->dtype() == boolean) HALFULP_DISPATCH(kernels, bools_to_masks)(to, count);
}

}  // namespace halfulp::kernels::attention
#endif
