#include "tensor/tiles/rules.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace halfulp {
namespace {

using namespace primitive;
using std::int64_t;
using Id = std::uint32_t;

Box with_all_of(std::size_t axis, Box box, const Shape& shape) {
  box.start[axis] = 0;
  box.shape[axis] = shape[axis];
  return box;
}

/// All of `shape`, but for the first `axes`, which are as in `box`.
Box with_leading(std::size_t axes, const Box& box, const Shape& shape) {
  Box result = Box::of(shape);
  std::copy_n(box.start.begin(), axes, result.start.begin());
  std::copy_n(box.shape.begin(), axes, result.shape.begin());
  return result;
}

/// How many leading axes a windowed primitive treats one index at a time.
std::size_t batch_axes(const Conv& conv, const Shape&) { return conv.side == Conv::Side::filter ? 0 : 1; }
std::size_t batch_axes(const MaxPool&, const Shape&) { return 2; }
std::size_t batch_axes(const Unfold& unfold, const Shape& result) {
  return result.size() - 2 * unfold.window.size.size();
}
std::size_t batch_axes(const Fold& fold, const Shape& result) {
  return result.size() - fold.image_extents.size();
}

/// Consecutive positions in the row-major order of a group.
struct Range {
  int64_t first, count;
};

class Rules {
 public:
  Rules(const Primitive& primitive, std::span<const TensorType> operands, DType dtype, const Shape& result,
        const Box& box, TileRecorder& recorder)
      : primitive_(primitive),
        operands_(operands),
        dtype_(dtype),
        result_(result),
        box_(box),
        to_(recorder) {}

  Id operator()(const Map&) { return elementwise(); }
  Id operator()(const Zip&) { return elementwise(); }
  Id operator()(const Select&) { return elementwise(); }
  Id operator()(const Cast&) { return elementwise(); }
  Id operator()(const StopGradient&) { return elementwise(); }
  Id operator()(const AddAll&) { return elementwise(); }
  // Their boxes hold whole lines.
  Id operator()(const CumSum&) { return elementwise(); }
  Id operator()(const ProdOfOthers&) { return elementwise(); }
  Id operator()(const ArgSort&) { return elementwise(); }

  Id operator()(const Conv& conv) { return batched(batch_axes(conv, result_)); }
  Id operator()(const MaxPool& pool) { return batched(batch_axes(pool, result_)); }
  Id operator()(const Unfold& unfold) { return batched(batch_axes(unfold, result_)); }
  Id operator()(const Fold& fold) { return batched(batch_axes(fold, result_)); }

  Id operator()(const Reduce& reduce) {
    Box from = Box::of(shape(0));
    for (std::size_t axis = 0, kept = 0; axis < from.shape.size(); ++axis) {
      const bool is_reduced = std::ranges::binary_search(reduce.axes, static_cast<int64_t>(axis));
      if (!is_reduced) from.start[axis] = box_.start[kept], from.shape[axis] = box_.shape[kept];
      if (!is_reduced || reduce.keep) ++kept;
    }
    return add(reduce, {to_.read(0, from)});
  }

  Id operator()(const MatMul& product) {
    const std::size_t last = result_.size() - 1;
    std::vector<Id> operands{to_.read(0, with_all_of(last, box_, shape(0))),
                             to_.read(1, with_all_of(last - 1, box_, shape(1)))};
    if (operands_.size() > 2) operands.push_back(to_.read(2, box_));
    return add(product, std::move(operands));
  }

  Id operator()(const Reshape&) {
    const std::vector<ReshapedAxes> groups = reshaped_axes(shape(0), result_);
    std::vector<Range> ranges;
    for (const ReshapedAxes& group : groups) {
      Range& range = ranges.emplace_back(Range{0, 1});
      for (std::size_t axis = group.to_begin; axis < group.to_end; ++axis)
        range = {range.first * result_[axis] + box_.start[axis], range.count * box_.shape[axis]};
    }
    return read_ranges(groups, ranges, box_.shape);
  }

  Id operator()(const Permute& permute) {
    Box from = box_;
    for (std::size_t axis = 0; axis < result_.size(); ++axis) {
      from.start[permute.order[axis]] = box_.start[axis];
      from.shape[permute.order[axis]] = box_.shape[axis];
    }
    return add(permute, {to_.read(0, from)});
  }

  Id operator()(const Broadcast&) {
    Box from = Box::of(shape(0));
    const std::size_t added = result_.size() - from.shape.size();
    for (std::size_t axis = 0; axis < from.shape.size(); ++axis) {
      if (from.shape[axis] != 1)
        from.start[axis] = box_.start[added + axis], from.shape[axis] = box_.shape[added + axis];
    }
    return add(Broadcast{box_.shape}, {to_.read(0, from)});
  }

  Id operator()(const Slice& slice) {
    Box from = box_;
    Slice rest{Shape(result_.size()), slice.step, box_.shape};
    for (std::size_t axis = 0; axis < result_.size(); ++axis) {
      const int64_t first = slice.start[axis] + box_.start[axis] * slice.step[axis];
      const int64_t reach = (box_.shape[axis] - 1) * slice.step[axis];
      from.start[axis] = first + std::min<int64_t>(reach, 0);
      from.shape[axis] = std::abs(reach) + 1;
      rest.start[axis] = first - from.start[axis];
    }
    return add(rest, {to_.read(0, from)});
  }

  Id operator()(const Pad& pad) {
    const Id fill = to_.read(1, {});
    Box from = box_;
    Pad rest{Shape(result_.size()), pad.step, box_.shape};
    for (std::size_t axis = 0; axis < result_.size(); ++axis) {
      // The elements that land in the box are consecutive, and a search finds them for a step of either sign.
      const int64_t step = pad.step[axis], low = box_.start[axis], high = low + box_.shape[axis];
      const auto count_while = [&](const auto& holds) {
        const auto indices = std::views::iota(int64_t{0}, shape(0)[axis]);
        return static_cast<int64_t>(
            std::ranges::partition_point(indices,
                                         [&](int64_t i) { return holds(pad.start[axis] + i * step); }) -
            indices.begin());
      };
      from.start[axis] = count_while([&](int64_t at) { return step > 0 ? at < low : at >= high; });
      from.shape[axis] =
          count_while([&](int64_t at) { return step > 0 ? at < high : at >= low; }) - from.start[axis];
      if (from.shape[axis] <= 0) return add(Broadcast{box_.shape}, {fill});
      rest.start[axis] = pad.start[axis] + from.start[axis] * step - low;
    }
    return add(rest, {to_.read(0, from), fill});
  }

  Id operator()(const Concat& concat) {
    const int64_t axis = concat.axis, low = box_.start[axis], high = low + box_.shape[axis];
    std::vector<Id> parts;
    int64_t offset = 0;
    for (std::size_t k = 0; k < operands_.size() && offset < high; offset += shape(k++)[axis]) {
      Box from = box_;
      from.start[axis] = std::max(low, offset) - offset;
      from.shape[axis] = std::min(high - offset, shape(k)[axis]) - from.start[axis];
      if (from.shape[axis] > 0) parts.push_back(to_.read(k, from));
    }
    return add(concat, std::move(parts));
  }

  Id operator()(const Gather& gather) {
    return add(gather, {to_.read(0, with_all_of(gather.axis, box_, shape(0))), to_.read(1, box_)});
  }

  /// The updates of other rows go to one more row, which is then cut off. A table gives each index its row,
  /// so that a negative or a bad index means what it did.
  Id operator()(const Scatter& scatter) {
    const int64_t axis = scatter.axis, rows = box_.shape[axis];
    const Box from = with_all_of(axis, box_, shape(1));
    const Id base = to_.read(0, box_), index = to_.read(1, from), updates = to_.read(2, from);
    if (rows == result_[axis]) return add(scatter, {base, index, updates});

    const Shape ones(result_.size(), 1), zeros(result_.size());
    const auto with_extent = [axis](Shape shape, int64_t extent) { return shape[axis] = extent, shape; };
    const auto add_index = [&](Primitive primitive, std::vector<Id> operands, const Shape& shape) {
      return to_.add(std::move(primitive), std::move(operands), {i64, shape});
    };
    Shape order(rows);
    std::iota(order.begin(), order.end(), 0);
    const Shape line = with_extent(ones, result_[axis]), lines = with_extent(box_.shape, result_[axis]);
    const Id table = add_index(Pad{with_extent(zeros, box_.start[axis]), ones, line},
                               {to_.constant(Tensor::of_integers(with_extent(ones, rows), order)),
                                to_.constant(Tensor::of_integers({}, {rows}))},
                               line);
    const Id moved =
        add_index(Gather{axis}, {add_index(Broadcast{lines}, {table}, lines), index}, from.shape);
    const TensorType longer{dtype_, with_extent(box_.shape, rows + 1)};
    const Id padded =
        to_.add(Pad{zeros, ones, longer.shape}, {base, to_.constant(Tensor::scalar(0, dtype_))}, longer);
    return add(Box::of(box_.shape).slice(), {to_.add(scatter, {padded, moved, updates}, longer)});
  }

 private:
  const Shape& shape(std::size_t operand) const { return operands_[operand].shape; }
  Id add(Primitive primitive, std::vector<Id> operands) {
    return to_.add(std::move(primitive), std::move(operands), {dtype_, box_.shape});
  }

  Id elementwise() {
    std::vector<Id> operands;
    operands.reserve(operands_.size());
    for (std::size_t k = 0; k < operands_.size(); ++k) operands.push_back(to_.read(k, box_));
    return add(primitive_, std::move(operands));
  }

  Id batched(std::size_t axes) {
    std::vector<Id> operands;
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      const bool is_filter = k == 1;
      operands.push_back(to_.read(k, with_leading(is_filter ? 0 : axes, box_, shape(k))));
    }
    return add(primitive_, std::move(operands));
  }

  /// The operand's elements in those ranges, as an array of `wanted` shape. A range that is no box is split.
  Id read_ranges(const std::vector<ReshapedAxes>& groups, const std::vector<Range>& ranges,
                 const Shape& wanted) {
    const Shape& whole = shape(0);
    Box from = Box::of(whole);
    for (std::size_t g = 0; g < groups.size(); ++g) {
      const auto [first, count] = ranges[g];
      int64_t stride = std::accumulate(whole.begin() + groups[g].from_begin,
                                       whole.begin() + groups[g].from_end, int64_t{1}, std::multiplies());
      for (std::size_t axis = groups[g].from_begin; axis < groups[g].from_end; ++axis) {
        stride /= whole[axis];
        from.start[axis] = first / stride % whole[axis];
        from.shape[axis] = (first + count - 1) / stride - first / stride + 1;
        if (from.shape[axis] == 1 && count < stride) continue;
        if (first % stride == 0 && count % stride == 0) break;
        const int64_t head = first % stride != 0 ? stride - first % stride : count - count % stride;
        return read_in_two(groups, ranges, g, head, wanted);
      }
    }
    return to_.add(Reshape{wanted}, {to_.read(0, from)}, {dtype_, wanted});
  }

  Id read_in_two(const std::vector<ReshapedAxes>& groups, const std::vector<Range>& ranges, std::size_t group,
                 int64_t head, const Shape& wanted) {
    const auto counts = [](const std::vector<Range>& of) {
      Shape shape;
      shape.reserve(of.size());
      for (const Range& range : of) shape.push_back(range.count);
      return shape;
    };
    std::vector<Range> before = ranges, after = ranges;
    before[group].count = head;
    after[group] = {ranges[group].first + head, ranges[group].count - head};
    const Id first = read_ranges(groups, before, counts(before));
    const Id both = to_.add(Concat{static_cast<int64_t>(group)},
                            {first, read_ranges(groups, after, counts(after))}, {dtype_, counts(ranges)});
    return to_.add(Reshape{wanted}, {both}, {dtype_, wanted});
  }

  const Primitive& primitive_;
  std::span<const TensorType> operands_;
  DType dtype_;
  const Shape& result_;
  const Box& box_;
  TileRecorder& to_;
};

}  // namespace

std::vector<ReshapedAxes> reshaped_axes(const Shape& from, const Shape& to) {
  std::vector<ReshapedAxes> groups;
  for (std::size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    ReshapedAxes group{i, i, j, j};
    int64_t before = i < from.size() ? from[i++] : 1, after = j < to.size() ? to[j++] : 1;
    while (before != after) {
      if (before < after) {
        before *= from[i++];
      } else {
        after *= to[j++];
      }
    }
    group.from_end = i;
    group.to_end = j;
    groups.push_back(group);
  }
  return groups;
}

Box computable_box(const Primitive& primitive, std::span<const TensorType> operands, const Shape& result,
                   Box box) {
  return std::visit(
      [&]<class Kind>(const Kind& kind) {
        if constexpr (std::is_same_v<Kind, CumSum> || std::is_same_v<Kind, ArgSort>) {
          return with_all_of(kind.axis, box, result);
        } else if constexpr (std::is_same_v<Kind, ProdOfOthers>) {
          return with_all_of(result.size() - 1, box, result);
        } else if constexpr (requires { kind.window; }) {
          return with_leading(batch_axes(kind, result), box, result);
        } else if constexpr (std::is_same_v<Kind, Reshape>) {
          // The elements of each group must be consecutive.
          for (const ReshapedAxes& group : reshaped_axes(operands[0].shape, result)) {
            std::size_t axis = group.to_begin;
            while (axis < group.to_end && box.shape[axis] == 1) ++axis;
            while (++axis < group.to_end) box = with_all_of(axis, box, result);
          }
        }
        return box;
      },
      primitive);
}

Id record_tile(const Primitive& primitive, std::span<const TensorType> operands, DType dtype,
               const Shape& result, const Box& box, TileRecorder& recorder) {
  return std::visit(Rules(primitive, operands, dtype, result, box, recorder), primitive);
}

}  // namespace halfulp
