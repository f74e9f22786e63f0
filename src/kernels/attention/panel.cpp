#include "kernels/attention/panel.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/attention/product.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/panel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

void mask_by_ranges(const Panel& panel, int64_t first, int64_t past, double* tile, int64_t pitch) {
  for (int64_t i = 0; i < panel.count; i += lanes) {
    const V begin = load(&panel.begins[i]), end = load(&panel.ends[i]);
    V key = index(first);
    for (int64_t j = 0; j < past - first; ++j, key = key + all(1))
      store(hn::IfThenZeroElse(hn::And(begin <= key, key < end), all(-infinity)), tile + j * pitch + i);
  }
}

void scale_masks(const Panel& panel, int64_t keys, double* tile) {
  const V factor = all(1 / panel.head.problem.scale);
  for (int64_t i = 0; i < panel.count; i += lanes) {
    const V top = load(&panel.tops[i]);
    for (double* mask = tile + i; mask < tile + keys * Panel::width; mask += Panel::width)
      store((load(mask) - top) * factor, mask);
  }
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

Panel::Panel(const Head& head, std::span<const int64_t> rows) : head(head), open_end_(head.k.rows) {
  for (const int64_t row : rows) add(row);
}

Panel::Panel(const Head& head, int64_t first) : head(head), open_end_(head.k.rows) {
  for (int64_t row = first; row < std::min(first + head.problem.blocks.rows, head.q.rows); ++row) add(row);
}

void Panel::add(int64_t row) {
  const View& view = head.views[row];
  rows[count] = row;
  begins[count] = static_cast<double>(view.begin);
  ends[count] = static_cast<double>(view.end);
  tops[count++] = view.top;
  plain_ = plain_ && view.is_plain();
  open_begin_ = std::max(open_begin_, view.begin);
  open_end_ = std::min(open_end_, view.is_plain() ? view.end : 0);
  if (view.count == 0) return;
  begin = end == 0 ? view.begin : std::min(begin, view.begin);
  end = std::max(end, view.end);
}

void Panel::transpose(const Matrix& matrix, double* lines, int64_t pitch) const {
  const int64_t columns = matrix.columns;
  for (int64_t i = 0; i < count; ++i) {
    const double* row = matrix.row(rows[i]);
    for (int64_t t = 0; t < columns; ++t) lines[t * pitch + i] = row[t];
  }
  for (int64_t i = count; i < whole_vectors(count); ++i) {
    for (int64_t t = 0; t < columns; ++t) lines[t * pitch + i] = 0;
  }
}

bool Panel::read_masks(int64_t first, int64_t past, double* tile, int64_t pitch) const {
  const Kernels kernels = head.problem.context.kernels;
  HALFULP_DISPATCH(kernels, mask_by_ranges)(*this, first, past, tile, pitch);
  const sums::Scratch<double> masks(plain_ ? 0 : whole_vectors(past - first));
  bool sees = false;
  for (int64_t i = 0; i < count; ++i) {
    const View& view = head.views[rows[i]];
    const int64_t from = std::max(first, view.begin), keys = std::min(past, view.end) - from;
    if (keys <= 0) continue;
    if (view.is_plain()) {
      sees = true;
      continue;
    }
    head.read_mask(rows[i], from, from + keys, masks.data());
    sees = sees || std::any_of(masks.data(), masks.data() + keys, [](double x) { return x > -HUGE_VAL; });
    double* to = tile + (from - first) * pitch + i;
    for (int64_t j = 0; j < keys; ++j) to[j * pitch] = masks[j];
  }
  return sees;
}

bool Panel::score(const double* queries, int64_t first, int64_t past, double* tile) const {
  const Kernels kernels = head.problem.context.kernels;
  const bool masked = !is_open(first, past);
  if (masked && !read_masks(first, past, tile, width)) return false;
  if (!plain_) HALFULP_DISPATCH(kernels, scale_masks)(*this, past - first, tile);
  const Matrix& k = head.k;
  multiply(kernels,
           {past - first, count, k.columns, k.row(first), k.pitch, 1, queries, width, tile, width, masked});
  return true;
}

}  // namespace halfulp::kernels::attention
#endif
