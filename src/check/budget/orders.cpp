// The expected error of a sum assumes a random order of its terms. Constant, sorted and periodic data break
// that, so before a tensor fails its sums are walked term by term.
#include <algorithm>
#include <cmath>

#include "check/budget/estimate.hpp"
#include "tensor/parallel.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

/// Running sums in a backend's accumulator, side by side.
class Walks {
 public:
  Walks(std::int64_t count, const Precision& accumulator)
      : unit_(accumulator.unit()),
        splitter_(accumulator.bits() < 53 ? std::ldexp(1.0, 53 - accumulator.bits()) + 1 : 0),
        running_(count),
        drift_(count),
        largest_drift_(count),
        squares_(count) {}

  /// Adds scale * terms[i * step] to walk first + i.
  [[gnu::noinline]] void add(std::int64_t first, std::int64_t count, double scale, const double* terms,
                             std::int64_t step = 1) {
    if (step == 1) return on_vectors([&] { advance_all(first, count, scale, terms, 1); });
    advance_all(first, count, scale, terms, step);
  }

  double sigma(std::int64_t walk) const {
    return std::max(typical_rounding * unit_ * std::sqrt(squares_[walk]), largest_drift_[walk]);
  }
  /// Raises each of `out` to its walk's expected error.
  void raise(double* out) const {
    for (std::size_t i = 0; i < running_.size(); ++i) out[i] = std::max(out[i], sigma(i));
  }

 private:
  void advance_all(std::int64_t first, std::int64_t count, double scale, const double* terms,
                   std::int64_t step) {
    double* __restrict running = running_.data() + first;
    double* __restrict drift = drift_.data() + first;
    double* __restrict largest = largest_drift_.data() + first;
    double* __restrict squares = squares_.data() + first;
    const double splitter = splitter_;
    const auto advance = [&](std::int64_t i, double next, double error) {
      running[i] = next;
      drift[i] += error;
      largest[i] = std::max(largest[i], std::abs(drift[i]));
      squares[i] += next * next;
    };
    if (splitter != 0) {
      // Veltkamp's splitting rounds to the accumulator's width.
      for (std::int64_t i = 0; i < count; ++i) {
        const double sum = running[i] + scale * terms[i * step], scaled = sum * splitter;
        const double rounded = scaled - (scaled - sum);
        advance(i, rounded, rounded - sum);
      }
      return;
    }
    // Knuth's two-sum gives the error of an f64 addition.
    for (std::int64_t i = 0; i < count; ++i) {
      const double term = scale * terms[i * step], sum = running[i] + term, part = sum - running[i];
      advance(i, sum, (running[i] - (sum - part)) + (term - part));
    }
  }

  double unit_, splitter_;
  std::vector<double> running_, drift_, largest_drift_, squares_;
};

/// Calls `walk(order)` for a plain loop, and for vector lanes, which each meet every sixteenth term.
template <class Walk>
void for_orders(std::int64_t count, const Walk& walk) {
  for (const std::int64_t lanes : {1, 16}) {
    if (lanes > 1 && count <= 2 * lanes) return;
    walk([=](const auto& visit) {
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        for (std::int64_t k = lane; k < count; k += lanes) visit(k);
      }
    });
  }
}

/// `x` with the given axes last, as rows.
Tensor as_rows(const Tensor& x, const Axes& axes, Axes& order) {
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  return permuted(x, order).contiguous();
}

void walk_reduction(const Tensor& x, const Axes& axes, const Precision& accumulator, std::int64_t rows,
                    double* out) {
  Axes order;
  const Tensor terms = as_rows(x, axes, order);
  const std::int64_t length = x.size() / rows;
  for_blocks(rows, [&](std::int64_t first, std::int64_t count) {
    for_orders(length, [&](const auto& each_term) {
      Walks walks(count, accumulator);
      each_term([&](std::int64_t k) {
        walks.add(0, count, 1, elements_of<double>(terms) + first * length + k, length);
      });
      walks.raise(out + first);
    });
  });
}

Tensor walk_prefixes(const Tensor& x, const primitive::CumSum& scan, const Precision& accumulator) {
  Axes order;
  const Tensor terms = as_rows(x, {scan.axis}, order);
  const std::int64_t length = terms.shape().back();
  TensorBuffer result(terms.type());
  for_blocks(x.size() / length, [&](std::int64_t first, std::int64_t count) {
    Walks walks(count, accumulator);
    for (std::int64_t k = 0; k < length; ++k) {
      const std::int64_t at = first * length + (scan.reverse ? length - 1 - k : k);
      walks.add(0, count, 1, elements_of<double>(terms) + at, length);
      for (std::int64_t row = 0; row < count; ++row)
        result.data<double>()[at + row * length] = walks.sigma(row);
    }
  });
  Axes back(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<std::int64_t>(i);
  return permuted(std::move(result).finish(), back);
}

void walk_product(std::span<const Tensor> operands, const Precision& accumulator, std::int64_t size,
                  double* out) {
  const Tensor a = operands[0].contiguous(), b = operands[1].contiguous();
  const std::int64_t height = a.shape()[a.rank() - 2], depth = a.shape().back(), width = b.shape().back();
  const std::optional<Tensor> addend =
      operands.size() > 2 ? std::optional(operands[2].contiguous()) : std::nullopt;
  parallel_for(size / width, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      const double* left = elements_of<double>(a) + row * depth;
      const double* right = elements_of<double>(b) + row / height * depth * width;
      for_orders(depth, [&](const auto& each_term) {
        Walks walks(width, accumulator);
        if (addend) walks.add(0, width, 1, elements_of<double>(*addend) + row * width);
        each_term([&](std::int64_t k) { walks.add(0, width, left[k], right + k * width); });
        walks.raise(out + row * width);
      });
    }
  });
}

/// For each tap and position, the element of the image plane that it reads, or -1 in the padding.
std::vector<std::int64_t> tap_table(const primitive::Conv& conv, const Shape& positions) {
  const primitive::Window& window = conv.window;
  std::vector<std::int64_t> table;
  for (std::int64_t tap = 0; tap < element_count(window.size); ++tap) {
    const Shape t = index_of(tap, window.size);
    for (std::int64_t position = 0; position < element_count(positions); ++position) {
      const Shape p = index_of(position, positions);
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < p.size() && offset >= 0; ++axis) {
        const std::int64_t at =
            p[axis] * window.stride[axis] + t[axis] * window.dilation[axis] - window.pad_before[axis];
        offset = at >= 0 && at < conv.image_extents[axis] ? offset * conv.image_extents[axis] + at : -1;
      }
      table.push_back(offset);
    }
  }
  return table;
}

/// Every side of a convolution is a product with one plane of a tensor gathered by each tap.
void walk_convolution(const primitive::Conv& conv, std::span<const Tensor> operands, const Shape& result,
                      const Precision& accumulator, double* out) {
  using Side = primitive::Conv::Side;
  const Tensor first = operands[0].contiguous(), second = operands[1].contiguous();
  const Shape& response =
      conv.side == Side::response ? result : (conv.side == Side::image ? first : second).shape();
  const Shape& image = conv.side == Side::image ? result : first.shape();
  const Shape extents(response.begin() + 2, response.end());
  const std::vector<std::int64_t> table = tap_table(conv, extents);
  const std::int64_t batch = image[0], channels = image[1] / conv.groups, filters = response[1] / conv.groups;
  const std::int64_t taps = element_count(conv.window.size), positions = element_count(extents);
  const std::int64_t plane = element_count(conv.image_extents);
  const double *x = elements_of<double>(first), *y = elements_of<double>(second);

  const auto walk_response = [&](std::int64_t n, std::int64_t group) {
    Walks walks(filters * positions, accumulator);
    std::vector<double> seen(positions);
    for (std::int64_t k = 0; k < channels * taps; ++k) {
      const double* from = x + (n * image[1] + group * channels + k / taps) * plane;
      const std::int64_t* reads = table.data() + k % taps * positions;
      for (std::int64_t p = 0; p < positions; ++p) seen[p] = reads[p] < 0 ? 0 : from[reads[p]];
      for (std::int64_t o = 0; o < filters; ++o) {
        walks.add(o * positions, positions, y[(group * filters + o) * channels * taps + k], seen.data());
      }
    }
    walks.raise(out + (n * response[1] + group * filters) * positions);
  };
  const auto walk_image = [&](std::int64_t n, std::int64_t group) {
    Walks walks(channels * plane, accumulator);
    std::vector<double> seen(plane);
    for (std::int64_t k = 0; k < filters * taps; ++k) {
      const std::int64_t o = group * filters + k / taps, *reads = table.data() + k % taps * positions;
      std::fill(seen.begin(), seen.end(), 0.0);
      for (std::int64_t p = 0; p < positions; ++p) {
        if (reads[p] >= 0) seen[reads[p]] = x[(n * response[1] + o) * positions + p];
      }
      for (std::int64_t c = 0; c < channels; ++c) {
        walks.add(c * plane, plane, y[(o * channels + c) * taps + k % taps], seen.data());
      }
    }
    walks.raise(out + (n * image[1] + group * channels) * plane);
  };
  const auto walk_filter = [&](std::int64_t group) {
    Walks walks(filters * channels * taps, accumulator);
    std::vector<double> seen(channels * taps);
    for (std::int64_t k = 0; k < batch * positions; ++k) {
      const std::int64_t n = k / positions, p = k % positions;
      for (std::int64_t j = 0; j < channels * taps; ++j) {
        const std::int64_t read = table[j % taps * positions + p];
        seen[j] = read < 0 ? 0 : x[(n * image[1] + group * channels + j / taps) * plane + read];
      }
      for (std::int64_t o = 0; o < filters; ++o) {
        walks.add(o * channels * taps, channels * taps,
                  y[(n * response[1] + group * filters + o) * positions + p], seen.data());
      }
    }
    walks.raise(out + group * filters * channels * taps);
  };
  parallel_for(conv.groups * (conv.side == Side::filter ? 1 : batch), 1,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t job = begin; job < end; ++job) {
                   if (conv.side == Side::response) walk_response(job / conv.groups, job % conv.groups);
                   if (conv.side == Side::image) walk_image(job / conv.groups, job % conv.groups);
                   if (conv.side == Side::filter) walk_filter(job);
                 }
               });
}

}  // namespace

Tensor ordered_sigma(const Step& step, std::span<const Tensor> operands) {
  if (const auto* scan = std::get_if<primitive::CumSum>(&step.primitive)) {
    return walk_prefixes(operands[0], *scan, step.working());
  }
  TensorBuffer result({f64, step.type.shape});
  auto* out = result.data<double>();
  std::fill_n(out, result.size(), 0.0);
  if (const auto* reduce = std::get_if<primitive::Reduce>(&step.primitive)) {
    walk_reduction(operands[0], reduce->axes, step.working(), result.size(), out);
  } else if (const auto* conv = std::get_if<primitive::Conv>(&step.primitive)) {
    walk_convolution(*conv, operands, step.type.shape, step.working(), out);
  } else {
    walk_product(operands, step.working(), result.size(), out);
  }
  return std::move(result).finish();
}

}  // namespace halfulp::checking
