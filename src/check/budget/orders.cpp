// The expected error of a sum assumes a random order of its terms. Constant, sorted and periodic data break
// that, so before a tensor fails its sums are walked term by term.
#include <algorithm>
#include <cmath>

#include "check/budget/estimate.hpp"
#include "emulated/batch.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::checking {
namespace {

using emulated::Batch;

/// How far the running sums of one of the emulator's batches drift. They round as its accumulator does, but
/// never overflow: a budget has to stay finite.
class Drifts {
 public:
  Drifts(int width, const NumberFormat& accumulator)
      : width_(width),
        unit_(accumulator.unit()),
        rounding_(emulated::Rounder(accumulator, Emulated::Rounding::nearest, false).bit_rounding()) {}

  void add(Batch::Products terms) {
    const double scale = terms.scale, *values = terms.values;
    const auto advance = [&](int k, double next, double error) {
      running_[k] = next;
      drift_[k] += error;
      largest_drift_[k] = std::max(largest_drift_[k], std::abs(drift_[k]));
      squares_[k] += next * next;
    };
    if (rounding_.dropped > 0) {
      for (int k = 0; k < width_; ++k) {
        const double sum = running_[k] + scale * values[k], rounded = rounding_.round(sum);
        advance(k, rounded, rounded - sum);
      }
      return;
    }
    // Knuth's two-sum gives the error of an f64 addition.
    for (int k = 0; k < width_; ++k) {
      const double term = scale * values[k], sum = running_[k] + term, part = sum - running_[k];
      advance(k, sum, (running_[k] - (sum - part)) + (term - part));
    }
  }

  double sigma(int k) const {
    return std::max(typical_rounding * unit_ * std::sqrt(squares_[k]), largest_drift_[k]);
  }

 private:
  int width_;
  double unit_;
  emulated::BitRounding rounding_;
  Batch::Totals running_{}, drift_{}, largest_drift_{}, squares_{};
};

/// The larger expected error of two orders: a plain loop, and lanes that each meet every `lanes`-th term.
/// `term(i)` gives the i-th of all `width` sums, which start from `addends`.
template <class Term>
Batch::Totals walk(int width, std::int64_t length, std::int64_t lanes, const NumberFormat& accumulator,
                   const Batch::Totals& addends, const Term& term) {
  Batch::Totals sigmas{};
  for (const std::int64_t step : {std::int64_t{1}, lanes}) {
    on_vectors([&] {
      Drifts drifts(width, accumulator);
      drifts.add({1, addends.data()});
      for (std::int64_t lane = 0; lane < step; ++lane) {
        for (std::int64_t i = lane; i < length; i += step) drifts.add(term(i));
      }
      for (int k = 0; k < width; ++k) sigmas[k] = std::max(sigmas[k], drifts.sigma(k));
    });
    if (lanes == 1 || length <= 2 * lanes) break;
  }
  return sigmas;
}

/// A sum or a prefix sum. With its axes first, the terms of neighbouring sums lie side by side.
Tensor walk_axes(const Step& step, const Tensor& x, Axes order) {
  const auto* scan = std::get_if<primitive::CumSum>(&step.primitive);
  std::int64_t length = 1;
  for (const std::int64_t axis : order) length *= x.shape()[axis];
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  const Tensor terms = permuted(x, order).contiguous();
  TensorBuffer result({f64, scan != nullptr ? terms.shape() : step.type.shape});
  const std::int64_t sums = scan != nullptr ? x.size() / length : result.size();
  parallel_for(sums, 4 * Batch::most, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin; first < end; first += Batch::most) {
      const auto width = static_cast<int>(std::min<std::int64_t>(Batch::most, end - first));
      const double* values = elements_of<double>(terms) + first;
      const auto term = [&](std::int64_t i) { return Batch::Products{1, values + i * sums}; };
      double* out = result.data<double>() + first;
      if (scan == nullptr) {
        std::copy_n(walk(width, length, 16, step.working(), {}, term).begin(), width, out);
        continue;
      }
      on_vectors([&] {
        Drifts drifts(width, step.working());
        for (std::int64_t done = 0; done < length; ++done) {
          const std::int64_t i = scan->reverse ? length - 1 - done : done;
          drifts.add(term(i));
          for (int k = 0; k < width; ++k) out[i * sums + k] = drifts.sigma(k);
        }
      });
    }
  });
  if (scan == nullptr) return std::move(result).finish();
  Axes back(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<std::int64_t>(i);
  return permuted(std::move(result).finish(), back);
}

Tensor walk_products(const Step& step, std::span<const Tensor> operands) {
  const Shape& shape = step.type.shape;
  const Tensor a = operands[0].contiguous(), b = operands[1].contiguous();
  const spec::Structure sums =
      spec::structure_of(step.primitive, spec::signature_of(step.primitive, operands, shape));
  // Convolutions run their lanes over channels or positions, and not along one sum.
  const bool is_matmul = std::holds_alternative<primitive::MatMul>(step.primitive);
  const auto addend =
      is_matmul && operands.size() > 2 ? std::optional(operands[2].contiguous()) : std::nullopt;
  TensorBuffer result({f64, shape});
  emulated::each_batch(step.primitive, shape, std::get<spec::Contracted>(sums), [&](Batch& batch) {
    Batch::Totals addends{};
    if (addend) std::copy_n(elements_of<double>(*addend) + batch.start, batch.width, addends.begin());
    const Batch::Totals sigmas =
        walk(batch.width, batch.length(), is_matmul ? 16 : 1, step.working(), addends,
             [&, first = elements_of<double>(a), second = elements_of<double>(b)](std::int64_t i) {
               return batch.products(i, first, second);
             });
    for (int k = 0; k < batch.width; ++k) result.data<double>()[batch.position(k)] = sigmas[k];
  });
  return std::move(result).finish();
}

}  // namespace

Tensor ordered_sigma(const Step& step, std::span<const Tensor> operands) {
  if (const auto* scan = std::get_if<primitive::CumSum>(&step.primitive))
    return walk_axes(step, operands[0], {scan->axis});
  if (const auto* reduce = std::get_if<primitive::Reduce>(&step.primitive))
    return walk_axes(step, operands[0], reduce->axes);
  return walk_products(step, operands);
}

}  // namespace halfulp::checking
