#include "kernels/certified/arithmetic.hpp"

#include <algorithm>
#include <cmath>

#include <boost/container/static_vector.hpp>

#include "kernels/elementwise/chunk_loader.hpp"
#include "kernels/sums/sums.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "tensor/strided.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;
using elementwise::ChunkLoader;
using elementwise::Source;
using std::int64_t;

constexpr std::size_t most_spans = 6;
constexpr int64_t span_length = 512, task_spans = 32;

Tensor zeros(const Shape& shape) { return Tensor::filled({f64, shape}, 0); }

}  // namespace

std::vector<Tensor> Arithmetic::run(BallKernel kernel, std::initializer_list<Input> inputs,
                                    int results) const {
  // Along an axis where all inputs repeat, so do the results.
  const Shape& shape = inputs.begin()->tensor->shape();
  Shape distinct(shape.size(), 1);
  for (const Input& input : inputs) {
    for (std::size_t axis = 0; input.tensor != nullptr && axis < shape.size(); ++axis) {
      if (input.tensor->strides()[axis] != 0)
        distinct[axis] = std::max(distinct[axis], input.tensor->shape()[axis]);
    }
  }
  boost::container::static_vector<Tensor, most_spans> held;
  boost::container::static_vector<std::optional<ChunkLoader>, most_spans> loaders;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) {
      loaders.emplace_back();
    } else {
      const bool fits = input.tensor->shape() == distinct;
      loaders.emplace_back(fits ? *input.tensor
                                : held.emplace_back(broadcasted(unrepeated(*input.tensor), distinct)));
    }
  }

  // The results share one block, in which each has room for whole vectors. Starts that are a page apart would
  // fight for one set of the cache.
  const int64_t size = element_count(distinct);
  const auto pitch = static_cast<int64_t>(elementwise::padded(size) + 5 * elementwise::block);
  TensorBuffer buffer({f64, {results * pitch}});
  parallel_for((size + span_length - 1) / span_length, task_spans, [&](int64_t first, int64_t last) {
    alignas(64) double spans[most_spans + 1][span_length];
    Source sources[most_spans];
    double* places[most_spans];
    for (std::size_t k = 0; k < loaders.size(); ++k) {
      std::fill_n(spans[k], elementwise::block, inputs.begin()[k].value);
      sources[k] = Source::repeating(spans[k]);
    }
    for (int64_t begin = first * span_length; begin < last * span_length; begin += span_length) {
      const auto count = static_cast<std::size_t>(std::min(span_length, size - begin));
      for (std::size_t k = 0; k < loaders.size(); ++k) {
        if (loaders[k])
          sources[k] = loaders[k]->doubles(context_.kernels, begin, count, spans[k], spans[most_spans]);
      }
      for (int k = 0; k < results; ++k) places[k] = buffer.data<double>() + k * pitch + begin;
      kernel(sources, places, count);
    }
  });
  const Tensor all = std::move(buffer).finish();
  const Strides strides = row_major_strides(distinct);
  std::vector<Tensor> parts;
  parts.reserve(results);
  for (int k = 0; k < results; ++k)
    parts.push_back(broadcasted(all.view(distinct, strides, k * pitch), shape));
  return parts;
}

std::optional<Tensor> Arithmetic::unless_zero(const Tensor& x) {
  const Tensor distinct = unrepeated(x).contiguous();
  const auto* bits = elements_of<std::uint64_t>(distinct);
  constexpr int64_t stretch = 32;
  const int64_t size = distinct.size();
  int64_t i = 0;
  for (; i + stretch <= size; i += stretch) {
    std::uint64_t any = 0;
    for (int64_t k = 0; k < stretch; ++k) any |= bits[i + k];
    if (any << 1 != 0) return x;
  }
  return std::any_of(bits + i, bits + size, [](std::uint64_t each) { return each << 1 != 0; })
             ? std::optional(x)
             : std::nullopt;
}

Balls Arithmetic::balls(BallKernel kernel, std::initializer_list<Input> inputs) const {
  const std::vector<Tensor> parts = run(kernel, inputs, 3);
  return {parts[0], unless_zero(parts[1]), unless_zero(parts[2])};
}

Tensor Arithmetic::wide(const Tensor& x) const {
  return is_floating(x.dtype()) ? sums::converted(x, f64, context_) : x;
}

Balls Arithmetic::unknown(const TensorType& type) {
  return {Tensor::filled({is_floating(type.dtype) ? f64 : type.dtype, type.shape}, 0), std::nullopt,
          Tensor::filled({f64, type.shape}, std::nan(""))};
}

Balls Arithmetic::rearranged(const Primitive& primitive, std::span<const Balls> operands,
                             const Shape& shape) const {
  const bool selects = std::holds_alternative<Select>(primitive);
  const std::size_t chooser = selects ? 0 : std::holds_alternative<Gather>(primitive) ? 1 : operands.size();
  const bool widens = std::ranges::any_of(operands, [](const Balls& x) { return x.high.dtype() == f64; });
  std::vector<Tensor> parts;
  for (const Balls& x : operands) parts.push_back(widens ? wide(x.high) : x.high);
  const TensorType type{parts[selects ? 1 : 0].dtype(), shape};
  const std::optional<Tensor> doubt = chooser < operands.size() ? operands[chooser].radius : std::nullopt;
  if (doubt && !selects) {
    // An index that is not known may be out of range, though the true one is not.
    if (operands[0].high.size() == 0) return unknown(type);
    const Tensor is_unknown = rounded(Map{Unary::isnan}, {*doubt}, {boolean, shape});
    parts[chooser] =
        rounded(Select{}, {is_unknown, Tensor::filled({i64, shape}, 0), parts[chooser]}, {i64, shape});
  }

  const auto each = [&](std::optional<Tensor> Balls::* part) -> std::optional<Tensor> {
    std::vector<Tensor> of = parts;
    bool any = false;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (k == chooser) continue;
      any = any || operands[k].*part;
      of[k] = operands[k].*part ? *(operands[k].*part) : zeros(operands[k].shape());
    }
    return any ? std::optional(rounded(primitive, of, {f64, shape})) : std::nullopt;
  };
  Balls y{rounded(primitive, parts, type), each(&Balls::low), each(&Balls::radius)};
  if (doubt) y.radius = y.radius ? rounded(Zip{Binary::add}, {*y.radius, *doubt}, {f64, shape}) : doubt;
  return y;
}

Balls Arithmetic::of_high_parts(const Primitive& primitive, std::span<const Balls> operands,
                                DType dtype) const {
  const Shape& shape = operands[0].shape();
  std::vector<Tensor> highs;
  std::optional<Tensor> doubt;
  for (const Balls& x : operands) {
    highs.push_back(x.high);
    if (!x.radius) continue;
    const Tensor own = rounded(Zip{Binary::mul}, {*x.radius, zeros(shape)}, {f64, shape});
    doubt = doubt ? rounded(Zip{Binary::add}, {*doubt, own}, {f64, shape}) : own;
  }
  return {rounded(primitive, highs, {dtype, shape}), std::nullopt, doubt ? unless_zero(*doubt) : doubt};
}

}  // namespace halfulp::kernels::certified
