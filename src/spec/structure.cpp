#include "spec/structure.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "tensor/overloaded.hpp"
#include "tensor/storage.hpp"
#include "tensor/strided.hpp"

namespace halfulp::spec {
namespace {

using namespace primitive;
using std::int64_t;

/// The map from a position in `shape` to start + sum(index[axis] * steps[axis]).
struct Affine {
  Shape shape;
  Strides steps;
  int64_t start = 0;

  int64_t operator()(int64_t position) const {
    int64_t offset = start;
    for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
      offset += position % shape[axis] * steps[axis];
    }
    return offset;
  }
};

Moved moved_by(Affine map) {
  return {[map = std::move(map)](int64_t position) { return Element{0, map(position)}; }};
}

Lines lines_along(int64_t axis, const Shape& shape, bool reversed = false) {
  const int64_t size = element_count(shape);
  return {size == 0 ? 0 : size / shape[axis], shape[axis], row_major_strides(shape)[axis], reversed};
}

Moved permutation(const Permute& permute, const Signature& signature) {
  const Strides strides = row_major_strides(signature.operands[0]);
  Affine map{signature.result};
  for (const int64_t axis : permute.order) map.steps.push_back(strides[axis]);
  return moved_by(map);
}

Moved broadcast(const Signature& signature) {
  const Shape& from = signature.operands[0];
  const Strides strides = row_major_strides(from);
  Affine map{signature.result, Strides(signature.result.size() - from.size(), 0)};
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    map.steps.push_back(from[axis] == 1 ? 0 : strides[axis]);
  }
  return moved_by(map);
}

Moved slicing(const Slice& slice, const Signature& signature) {
  const Strides strides = row_major_strides(signature.operands[0]);
  Affine map{signature.result};
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    // A step that is never taken may be too large to multiply.
    map.steps.push_back(signature.result[axis] > 1 ? slice.step[axis] * strides[axis] : 0);
    map.start += signature.result[axis] > 0 ? slice.start[axis] * strides[axis] : 0;
  }
  return moved_by(map);
}

Moved padding(const Pad& pad, const Shape& from) {
  return {[pad, from, strides = row_major_strides(from)](int64_t position) {
    int64_t source = 0;
    for (std::size_t axis = from.size(); axis-- > 0; position /= pad.shape[axis]) {
      const int64_t distance = position % pad.shape[axis] - pad.start[axis];
      const int64_t step = from[axis] > 1 ? pad.step[axis] : 1;
      const int64_t index = distance / step;
      if (distance % step != 0 || index < 0 || index >= from[axis]) return Element{1, 0};
      source += index * strides[axis];
    }
    return Element{0, source};
  }};
}

Moved concatenation(const Concat& concat, const Signature& signature) {
  // A row is everything from the axis inwards. The result's rows are the operands' rows, end to end.
  const int64_t inner = row_major_strides(signature.result)[concat.axis];
  std::vector<int64_t> starts{0};
  for (const Shape& shape : signature.operands) starts.push_back(starts.back() + shape[concat.axis] * inner);
  return {[starts](int64_t position) {
    const int64_t row = position / starts.back();
    const int64_t column = position % starts.back();
    const std::size_t part = std::upper_bound(starts.begin(), starts.end(), column) - starts.begin() - 1;
    return Element{part, row * (starts[part + 1] - starts[part]) + column - starts[part]};
  }};
}

/// For each element of the index, the position in the first operand that it names.
std::vector<int64_t> indexed_positions(std::string_view operation, int64_t axis, const Signature& signature) {
  const int64_t extent = signature.operands[0][axis];
  Affine others{signature.index->shape(), row_major_strides(signature.operands[0])};
  const int64_t spacing = std::exchange(others.steps[axis], 0);
  std::vector<int64_t> positions = signature.index->integers();
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const int64_t index = positions[i];
    if (index < -extent || index >= extent) {
      throw ValueError(fmt::format("{}: index {} is out of range for axis {}, which has extent {}", operation,
                                   index, axis, extent));
    }
    positions[i] = others(static_cast<int64_t>(i)) + (index < 0 ? index + extent : index) * spacing;
  }
  return positions;
}

Moved gathering(const Gather& gather, const Signature& signature) {
  return {[sources = indexed_positions("gather", gather.axis, signature)](int64_t position) {
    return Element{0, sources[position]};
  }};
}

Grouped scattering(const Scatter& scatter, const Signature& signature) {
  const std::vector<int64_t> targets = indexed_positions("scatter", scatter.axis, signature);
  std::vector<std::pair<int64_t, int64_t>> updates;  // (target, update)
  updates.reserve(targets.size());
  for (const int64_t target : targets) updates.emplace_back(target, std::ssize(updates));
  std::sort(updates.begin(), updates.end());
  return {scatter.kind, [updates = std::move(updates)](int64_t position, std::vector<Element>& group) {
            group.assign(1, {0, position});
            auto update = std::lower_bound(updates.begin(), updates.end(), std::pair{position, int64_t{0}});
            for (; update != updates.end() && update->first == position; ++update) {
              group.push_back({2, update->second});
            }
          }};
}

Grouped addition(std::size_t count) {
  return {Reduction::sum, [count](int64_t position, std::vector<Element>& group) {
            group.resize(count);
            for (std::size_t k = 0; k < count; ++k) group[k] = {k, position};
          }};
}

Grouped reduction(const Reduce& reduce, const Shape& shape) {
  const Strides strides = row_major_strides(shape);
  Affine kept;
  Affine reduced;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Affine& side = std::binary_search(reduce.axes.begin(), reduce.axes.end(), axis) ? reduced : kept;
    side.shape.push_back(shape[axis]);
    side.steps.push_back(strides[axis]);
  }
  const int64_t count = element_count(reduced.shape);
  return {reduce.kind, [kept, reduced, count](int64_t position, std::vector<Element>& group) {
            if (std::ssize(group) < count) require_memory(24.0 * static_cast<double>(count));
            group.resize(count);
            const int64_t start = kept(position);
            for (int64_t i = 0; i < count; ++i) group[i] = {0, start + reduced(i)};
          }};
}

Contracted matrix_product(const Signature& signature) {
  const int64_t m = signature.result.end()[-2];
  const int64_t n = signature.result.back();
  const int64_t k = signature.operands[0].back();
  return {[m, n, k](int64_t position, std::vector<Factors>& products) {
    if (std::ssize(products) < k) require_memory(32.0 * static_cast<double>(k));
    products.resize(k);
    const int64_t row = position / n * k;
    const int64_t column = position / n / m * k * n + position % n;
    for (int64_t i = 0; i < k; ++i) products[i] = {row + i, column + i * n};
  }};
}

}  // namespace

Signature signature_of(const Primitive& primitive, std::span<const Tensor> operands, const Shape& result) {
  Signature signature{{}, result};
  for (const Tensor& operand : operands) signature.operands.push_back(operand.shape());
  if (takes_index(primitive)) signature.index = operands[1];
  return signature;
}

Structure structure_of(const Primitive& primitive, const Signature& signature) {
  const Shape& shape = signature.operands[0];
  const auto in_place = [](int64_t position) { return Element{0, position}; };
  return std::visit(
      Overloaded{
          [&](const Map&) -> Structure { return Elementwise{}; },
          [&](const Zip&) -> Structure { return Elementwise{}; },
          [&](const Select&) -> Structure { return Elementwise{}; },
          [&](const Cast&) -> Structure { return Elementwise{}; },
          [&](const StopGradient&) -> Structure { return Moved{in_place}; },
          [&](const Reshape&) -> Structure { return Moved{in_place}; },
          [&](const Permute& permute) -> Structure { return permutation(permute, signature); },
          [&](const Broadcast&) -> Structure { return broadcast(signature); },
          [&](const Slice& slice) -> Structure { return slicing(slice, signature); },
          [&](const Pad& pad) -> Structure { return padding(pad, shape); },
          [&](const Concat& concat) -> Structure { return concatenation(concat, signature); },
          [&](const Gather& gather) -> Structure { return gathering(gather, signature); },
          [&](const Scatter& scatter) -> Structure { return scattering(scatter, signature); },
          [&](const AddAll&) -> Structure { return addition(signature.operands.size()); },
          [&](const Reduce& reduce) -> Structure { return reduction(reduce, shape); },
          [&](const MatMul&) -> Structure { return matrix_product(signature); },
          [&](const CumSum& sums) -> Structure { return lines_along(sums.axis, shape, sums.reverse); },
          [&](const ArgSort& sort) -> Structure { return lines_along(sort.axis, shape); },
          [&](const ProdOfOthers&) -> Structure { return lines_along(std::ssize(shape) - 1, shape); },
          [&](const auto& windowed) -> Structure { return structure_of(windowed, signature); },
      },
      primitive);
}

}  // namespace halfulp::spec
