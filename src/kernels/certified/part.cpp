#include "kernels/certified/part.hpp"

#include <algorithm>
#include <numeric>

#include "tensor/shape.hpp"
#include "tensor/strided.hpp"
#include "tensor/tiles/rules.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {

using namespace primitive;
using std::int64_t;

/// How a selection of one step follows from selections of its operands.
class Part::Rules {
 public:
  Rules(Part& part, Id id, Points wanted)
      : to_(part),
        step_(part.whole_.steps[id]),
        primitive_(std::get<Primitive>(step_.source)),
        result_(step_.type.shape),
        wanted_(wanted),
        type_{step_.type.dtype, wanted->shape_in(result_)} {}

  /// The axes along which the step can compute one index at a time.
  std::vector<bool> free_axes() const {
    std::vector<bool> free(result_.size(), true);
    std::visit([&](const auto& kind) { restrict(kind, free); }, primitive_);
    return free;
  }
  Id record() {
    return std::visit([&](const auto& kind) { return record(kind); }, primitive_);
  }

 private:
  const Shape& shape(std::size_t operand) const {
    return to_.whole_.steps[step_.operands[operand]].type.shape;
  }
  Id read(std::size_t operand, std::vector<Shape> coordinates) {
    return to_.distinct(step_.operands[operand], to_.points(std::move(coordinates), shape(operand)));
  }
  /// The points may then repeat.
  std::pair<Id, Points> read_without(std::size_t operand, std::size_t axis) {
    std::vector<Shape> coordinates = wanted_->coordinates();
    coordinates[axis].clear();
    const Points points = to_.points(std::move(coordinates), shape(operand));
    return {to_.any(step_.operands[operand], points), points};
  }

  template <class Kind>
  void restrict(const Kind& kind, std::vector<bool>& free) const {
    if constexpr (requires { kind.axis; }) {
      free[kind.axis] = false;
    } else if constexpr (std::is_same_v<Kind, ProdOfOthers>) {
      free.back() = false;
    } else if constexpr (requires { kind.window; }) {
      const Box least = computable_box(kind, {}, result_, Box::of(Shape(result_.size(), 1)));
      for (std::size_t axis = 0; axis < free.size(); ++axis) free[axis] = least.shape[axis] == 1;
    }
  }
  /// Each of the first two axes comes from one operand, so the points may vary along only one of them.
  void restrict(const Conv& conv, std::vector<bool>& free) const {
    free.assign(free.size(), false);
    free[0] = conv.groups == 1 || conv.side != Conv::Side::filter;
    free[1] = conv.groups == 1 && !(wanted_->varies(0) && wanted_->varies(1));
  }
  void restrict(const Pad& pad, std::vector<bool>& free) const {
    for (std::size_t axis = 0; axis < free.size(); ++axis)
      free[axis] = pad.step[axis] == 1 && shape(0)[axis] == result_[axis];
  }
  void restrict(const Reshape& /*reshape*/, std::vector<bool>& free) const {
    for (const ReshapedAxes& group : reshaped_axes(shape(0), result_)) {
      bool has_all = true;
      for (std::size_t axis = group.to_begin; axis < group.to_end; ++axis)
        has_all = has_all && (wanted_->has(axis) || result_[axis] == 1);
      std::fill(free.begin() + group.to_begin, free.begin() + group.to_end, has_all);
    }
  }

  /// The operands have the result's free axes, but for a fill.
  template <class Kind>
  Id record(Kind kind) {
    std::vector<Id> operands;
    for (std::size_t k = 0; k < step_.operands.size(); ++k) {
      std::vector<Shape> coordinates(shape(k).size());
      const bool is_whole = k == 1 && std::is_same_v<Kind, Pad>;
      if (!is_whole && shape(k) == result_) {
        operands.push_back(to_.distinct(step_.operands[k], wanted_));
        continue;
      }
      if (!is_whole)
        std::copy_n(wanted_->coordinates().begin(), std::min(coordinates.size(), result_.size()),
                    coordinates.begin());
      operands.push_back(read(k, std::move(coordinates)));
    }
    if constexpr (std::is_same_v<Kind, Pad>) kind.shape = type_.shape;
    return to_.add(std::move(kind), std::move(operands), type_);
  }

  Id record(const Conv& conv) {
    const Shape &leading = wanted_->coordinates()[0], &channels = wanted_->coordinates()[1];
    std::vector<Shape> first(result_.size()), second(result_.size());
    switch (conv.side) {
      case Conv::Side::response: first[0] = leading, second[0] = channels; break;
      case Conv::Side::image: first[0] = leading, second[1] = channels; break;
      case Conv::Side::filter: first[1] = channels, second[1] = leading; break;
    }
    std::vector<Id> operands{read(0, std::move(first)), read(1, std::move(second))};
    if (step_.operands.size() > 2) operands.push_back(to_.distinct(step_.operands[2], wanted_));
    return to_.add(conv, std::move(operands), type_);
  }

  Id record(const Reduce& reduce) {
    std::vector<Shape> coordinates(shape(0).size());
    for (std::size_t axis = 0, kept = 0; axis < coordinates.size(); ++axis) {
      const bool is_reduced = std::ranges::binary_search(reduce.axes, static_cast<int64_t>(axis));
      if (!is_reduced) coordinates[axis] = wanted_->coordinates()[kept];
      if (!is_reduced || reduce.keep) ++kept;
    }
    return to_.add(reduce, {read(0, std::move(coordinates))}, type_);
  }

  Id record(const Reshape& /*reshape*/) {
    std::vector<Shape> coordinates(shape(0).size());
    for (const ReshapedAxes& group : reshaped_axes(shape(0), result_)) {
      Strides strides(result_.size());
      bool is_selected = false;
      int64_t stride = 1;
      for (std::size_t axis = group.to_end; axis-- > group.to_begin; stride *= result_[axis]) {
        strides[axis] = stride;
        is_selected = is_selected || wanted_->has(axis);
      }
      if (!is_selected) continue;
      Shape rest = wanted_->offsets(strides);
      for (std::size_t axis = group.from_end; axis-- > group.from_begin;) {
        for (int64_t& position : rest) {
          coordinates[axis].push_back(position % shape(0)[axis]);
          position /= shape(0)[axis];
        }
      }
    }
    return to_.add(Reshape{type_.shape}, {read(0, std::move(coordinates))}, type_);
  }

  Id record(const Permute& permute) {
    std::vector<Shape> coordinates(result_.size());
    for (std::size_t axis = 0; axis < result_.size(); ++axis)
      coordinates[permute.order[axis]] = wanted_->coordinates()[axis];
    const Id operand = read(0, std::move(coordinates));
    TensorType type = type_;
    std::optional<std::size_t> carrier;
    for (std::size_t axis = 0; axis < result_.size(); ++axis) {
      type.shape[axis] = to_.shape(operand)[permute.order[axis]];
      if (wanted_->has(axis) && type.shape[axis] > 1) carrier = axis;
    }
    return to_.with_carrier(to_.add(permute, {operand}, std::move(type)), carrier, wanted_->carrier());
  }

  Id record(const Broadcast& /*broadcast*/) {
    const std::size_t added = result_.size() - shape(0).size();
    const Points points =
        to_.points({wanted_->coordinates().begin() + added, wanted_->coordinates().end()}, shape(0));
    const Id operand = to_.any(step_.operands[0], points);
    Shape aligned = to_.shape(operand);
    aligned.insert(aligned.begin(), added, 1);
    const std::optional<std::size_t> carrier = points->carrier();
    return spread(to_.add(Reshape{aligned}, {operand}, {type_.dtype, aligned}),
                  carrier ? std::optional(*carrier + added) : carrier, type_.shape);
  }

  /// Gives a value the carrier of the result, and repeats it to `shape`.
  Id spread(Id value, std::optional<std::size_t> carrier, const Shape& shape) {
    return to_.add(Broadcast{shape}, {to_.with_carrier(value, carrier, wanted_->carrier())},
                   {to_.program_.steps[value].type.dtype, shape});
  }

  Id record(Slice slice) {
    std::vector<Shape> coordinates = wanted_->coordinates();
    for (std::size_t axis = 0; axis < result_.size(); ++axis) {
      if (result_[axis] == 1) coordinates[axis] = {0};
      if (coordinates[axis].empty()) continue;
      for (int64_t& index : coordinates[axis]) index = slice.start[axis] + index * slice.step[axis];
      slice.start[axis] = 0;
      slice.step[axis] = 1;
    }
    slice.shape = type_.shape;
    return to_.add(std::move(slice), {read(0, std::move(coordinates))}, type_);
  }

  Id record(const MatMul& product) {
    const std::size_t rows = result_.size() - 2, columns = rows + 1;
    const bool in_batches = wanted_->carrier().value_or(rows) < rows;
    const auto factor = [&](std::size_t operand, std::size_t depth) {
      const auto [value, points] = read_without(operand, depth);
      if (!in_batches) return value;
      Shape each = type_.shape;
      each[depth] = shape(operand)[depth];
      return spread(value, points->carrier(), each);
    };
    std::vector<Id> operands{factor(0, columns), factor(1, rows)};
    if (step_.operands.size() > 2) operands.push_back(to_.distinct(step_.operands[2], wanted_));
    if (in_batches || !wanted_->varies(rows) || !wanted_->varies(columns))
      return to_.add(product, std::move(operands), type_);

    // Each point is a batch of its own, with one row and one column.
    const auto with_unit_axis = [&](Id value, std::size_t axis) {
      Shape longer = to_.shape(value);
      longer.insert(longer.begin() + static_cast<int64_t>(axis), 1);
      return to_.add(Reshape{longer}, {value}, {type_.dtype, longer});
    };
    operands[0] = with_unit_axis(operands[0], columns);
    operands[1] = with_unit_axis(to_.with_carrier(operands[1], columns, rows), columns + 1);
    if (operands.size() > 2) operands[2] = with_unit_axis(operands[2], columns);
    TensorType dots = type_;
    dots.shape.push_back(1);
    return to_.add(Reshape{type_.shape}, {to_.add(product, std::move(operands), std::move(dots))}, type_);
  }

  Part& to_;
  const Program::Step& step_;
  const Primitive& primitive_;
  const Shape& result_;
  Points wanted_;
  TensorType type_;
};

Part::Part(const Program& whole, std::span<const Tensor> operands, Selection selection)
    : whole_(whole), given_(operands) {
  const Id result = distinct(whole.steps.size() - 1, &*selections_.insert(std::move(selection)).first);
  program_.steps.resize(result + 1);
}

std::vector<Tensor> Part::operands() const {
  std::vector<Tensor> tensors;
  tensors.reserve(sources_.size());
  for (const auto& [tensor, points] : sources_) tensors.push_back(selected(tensor, *points));
  return tensors;
}

double Part::work() const {
  double elements = 0;
  for (const Program::Step& step : program_.steps)
    elements += static_cast<double>(element_count(step.type.shape));
  return elements;
}

Part::Points Part::points(std::vector<Shape> coordinates, const Shape& whole) {
  return &*selections_.emplace(std::move(coordinates), whole).first;
}

Part::Id Part::add(Primitive primitive, std::vector<Id> operands, TensorType type) {
  const bool reshapes =
      std::holds_alternative<Reshape>(primitive) || std::holds_alternative<Broadcast>(primitive);
  if (reshapes && shape(operands[0]) == type.shape) return operands[0];
  program_.steps.push_back({std::move(primitive), std::move(operands), std::move(type)});
  return program_.steps.size() - 1;
}

const std::optional<Tensor>& Part::view(Id id) {
  if (const auto found = views_.find(id); found != views_.end()) return found->second;
  const Program::Step& step = whole_.steps[id];
  std::optional<Tensor> tensor;
  if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
    tensor = given_[operand->position];
  } else if (const auto* constant = std::get_if<Tensor>(&step.source)) {
    tensor = *constant;
  } else if (const Primitive& primitive = std::get<Primitive>(step.source);
             const auto& x = view(step.operands[0])) {
    const bool widens = primitive == Primitive(Cast{f64, Cast::Mode::carrying}) && is_floating(x->dtype());
    tensor = widens ? x : view_of(primitive, *x);
  }
  return views_.emplace(id, std::move(tensor)).first->second;
}

Part::Id Part::distinct(Id id, Points wanted) {
  if (const auto found = made_.find({id, wanted}); found != made_.end()) return found->second;
  const Id made = [&] {
    const TensorType type{whole_.steps[id].type.dtype, wanted->shape_in(whole_.steps[id].type.shape)};
    const std::optional<Tensor> tensor =
        element_count(type.shape) == 0 ? Tensor::filled(whole_.steps[id].type, 0) : view(id);
    if (tensor) {
      program_.steps.push_back({Program::Operand{sources_.size()}, {}, {tensor->dtype(), type.shape}});
      sources_.emplace_back(*tensor, wanted);
      const Id leaf = program_.steps.size() - 1;
      return tensor->dtype() == type.dtype ? leaf : add(Cast{f64, Cast::Mode::carrying}, {leaf}, type);
    }
    Rules rules(*this, id, wanted);
    const std::vector<bool> free = rules.free_axes();
    for (std::size_t axis = 0; axis < free.size(); ++axis) {
      if (wanted->has(axis) && !free[axis]) return picked(id, wanted, free);
    }
    return rules.record();
  }();
  return made_[{id, wanted}] = made;
}

Part::Id Part::any(Id id, Points wanted) {
  if (wanted->count() == 1 || element_count(whole_.steps[id].type.shape) == 0 || view(id))
    return distinct(id, wanted);
  return picked(id, wanted, std::vector<bool>(wanted->coordinates().size(), true));
}

Part::Id Part::picked(Id id, Points wanted, const std::vector<bool>& kept) {
  const Shape& whole = whole_.steps[id].type.shape;
  Strides strides = row_major_strides(whole);
  for (std::size_t axis = 0; axis < whole.size(); ++axis) strides[axis] *= kept[axis] ? 1 : 0;
  Shape places = wanted->offsets(strides), positions = places;
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  const bool is_in_order = places == positions;
  for (int64_t& place : places) place = std::ranges::lower_bound(positions, place) - positions.begin();

  std::vector<Shape> fewer(whole.size()), rest = wanted->coordinates();
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (!kept[axis] || !wanted->has(axis)) continue;
    rest[axis].clear();
    for (const int64_t position : positions) fewer[axis].push_back(position / strides[axis] % whole[axis]);
  }
  const Points computed = points(std::move(fewer), whole);
  const Id made = distinct(id, computed);
  if (computed == wanted && is_in_order) return made;
  if (const std::optional<std::size_t> carrier = computed->carrier()) rest[*carrier] = std::move(places);
  return gathered(made, Selection(std::move(rest), shape(made)));
}

Part::Id Part::gathered(Id made, const Selection& selection) {
  const DType dtype = program_.steps[made].type.dtype;
  Box box = Box::of(shape(made));
  Axes order;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    if (selection.varies(axis)) order.push_back(static_cast<int64_t>(axis));
    if (selection.has(axis) && !selection.varies(axis))
      box.start[axis] = selection.at(axis, 0), box.shape[axis] = 1;
  }
  if (box.shape != shape(made)) made = add(box.slice(), {made}, {dtype, box.shape});
  if (order.empty()) return made;

  // The axes that vary go first and become one, along which one gather takes the points.
  Strides strides(box.shape.size());
  Shape flat{1};
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis)
    strides[*axis] = flat[0], flat[0] *= box.shape[*axis];
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    if (!selection.varies(axis)) order.push_back(static_cast<int64_t>(axis)), flat.push_back(box.shape[axis]);
  }
  const Shape result = selection.shape_in(box.shape);
  Shape before, after, column(flat.size(), 1), taken = flat;
  Axes back(order.size());
  for (std::size_t k = 0; k < order.size(); ++k) {
    before.push_back(box.shape[order[k]]);
    after.push_back(result[order[k]]);
    back[order[k]] = static_cast<int64_t>(k);
  }
  column[0] = taken[0] = selection.count();
  made = add(Reshape{flat}, {add(Permute{order}, {made}, {dtype, before})}, {dtype, flat});
  program_.steps.push_back(
      {broadcasted(Tensor::of_integers(column, selection.offsets(strides)), taken), {}, {i64, taken}});
  made = add(Gather{0}, {made, static_cast<Id>(program_.steps.size() - 1)}, {dtype, taken});
  return add(Permute{back}, {add(Reshape{after}, {made}, {dtype, after})}, {dtype, result});
}

Part::Id Part::with_carrier(Id made, std::optional<std::size_t> from, std::optional<std::size_t> to) {
  if (!from || !to || *from == *to) return made;
  TensorType type = program_.steps[made].type;
  Axes order = axis_range(0, std::ssize(type.shape));
  std::swap(order[*from], order[*to]);
  std::swap(type.shape[*from], type.shape[*to]);
  return add(Permute{order}, {made}, std::move(type));
}

}  // namespace halfulp::kernels::certified
