#include "kernels/attention/problem.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/elementwise/convert.hpp"
#include "tensor/parallel.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::attention {
namespace {

int64_t rows_of(const Tensor& x) { return x.shape()[x.rank() - 2]; }
int64_t heads_of(const Tensor& x) { return x.size() / (rows_of(x) * x.shape().back()); }

/// Whether the ranks are equal, and so are the extents of all but the last `axes`.
bool agree_before(int64_t axes, const Tensor& a, const Tensor& b) {
  const auto first = a.shape().begin();
  return a.rank() == b.rank() &&
         std::equal(first, first + std::max<int64_t>(a.rank() - axes, 0), b.shape().begin());
}

bool is_same_view(const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
  if (!a || !b) return !a && !b;
  return a->data() == b->data() && a->type() == b->type() && a->strides() == b->strides();
}

/// scale / √depth as the nearest double and the rest. Both remainders are exact.
std::pair<double, double> over_root(double scale, double depth) {
  const double root = std::sqrt(depth);
  const double root_low = std::fma(-root, root, depth) / (2 * root);
  const double first = scale / root;
  const double rest = (std::fma(-first, root, scale) - first * root_low) / root;
  const double high = first + rest;
  return {high, rest - (high - first)};
}

}  // namespace

std::optional<Problem> Problem::of(const Form& form, std::span<const Tensor> operands, const Context& context,
                                   const Blocks& blocks) {
  const auto operand = [&](std::optional<std::size_t> position) {
    return position ? std::optional(operands[*position]) : std::nullopt;
  };
  const Settings& settings = form.settings;
  const Tensor &q = operands[*form.q], &k = operands[*form.k];
  const std::optional<Tensor> v = operand(form.v), cotangent = operand(form.cotangent);
  if (std::ranges::any_of(operands, [](const Tensor& x) { return x.size() == 0; }) ||
      !(settings.scale >= 0x1p-64 && settings.scale <= 0x1p64) || !agree_before(3, q, k) ||
      heads_of(q) % heads_of(k) != 0 || (v && !agree_before(2, k, *v))) {
    return std::nullopt;
  }

  std::optional<Tensor> mask = operand(form.mask);
  if (mask) {
    Shape scores = q.shape();
    scores.back() = rows_of(k);
    mask = broadcasted(*mask, std::move(scores));
  }
  const auto depth = static_cast<double>(q.shape().back());
  const auto [scale, scale_low] = over_root(settings.scale, settings.inverse_root ? depth : 1);
  return Problem{.settings = settings,
                 .q = q,
                 .k = k,
                 .v = v,
                 .cotangent = cotangent,
                 .mask = mask,
                 .context = context,
                 .blocks = blocks,
                 .heads = heads_of(k),
                 .group = heads_of(q) / heads_of(k),
                 .queries = rows_of(q),
                 .keys = rows_of(k),
                 .scale = scale,
                 .scale_low = scale_low};
}

bool Problem::includes(const Problem& other) const {
  return settings == other.settings && is_same_view(q, other.q) && is_same_view(k, other.k) &&
         is_same_view(mask, other.mask) && is_same_view(cotangent, other.cotangent) &&
         (!other.v || is_same_view(v, other.v));
}

int64_t Problem::parts_for(int64_t pieces) const { return std::min(ceil_div(thread_count(), heads), pieces); }

const std::byte* row_of(const Tensor& x, int64_t head, int64_t row) {
  const Shape& shape = x.shape();
  const Strides& strides = x.strides();
  int64_t offset = row * strides[shape.size() - 2];
  for (int64_t axis = x.rank() - 3; head > 0; head /= shape[axis--])
    offset += head % shape[axis] * strides[axis];
  return x.data() + offset * static_cast<int64_t>(size_of(x.dtype()));
}

void widen_row(Kernels kernels, const Tensor& x, const std::byte* row, int64_t first, int64_t count,
               double* to) {
  const DType dtype = x.dtype();
  const auto size = static_cast<int64_t>(size_of(dtype));
  const int64_t step = x.strides().back() * size;
  if (step == size) return elementwise::widen(kernels, dtype, row + first * step, to, count);

  constexpr int64_t piece = 256;
  alignas(float) std::array<std::byte, piece * sizeof(float)> gathered;
  for (int64_t done = 0; done < count; done += piece) {
    const int64_t some = std::min(piece, count - done);
    const std::byte* from = row + (first + done) * step;
    // A copy of a constant size is one move.
    const auto gather = [&]<std::size_t Size>() {
      for (int64_t i = 0; i < some; ++i) std::memcpy(&gathered[i * Size], from + i * step, Size);
    };
    size == 4 ? gather.operator()<4>() : size == 2 ? gather.operator()<2>() : gather.operator()<1>();
    elementwise::widen(kernels, dtype, gathered.data(), to + done, some);
  }
}

}  // namespace halfulp::kernels::attention
