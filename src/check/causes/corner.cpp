#include "check/causes/corner.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include <halfulp/ops.hpp>
#include <halfulp/tape.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "tensor/tiles/rules.hpp"

namespace halfulp::checking {
namespace {

/// Notes which boxes of its operands a primitive reads.
class Reads final : public TileRecorder {
 public:
  std::uint32_t read(std::size_t operand, const Box& box) override {
    boxes.emplace_back(operand, box);
    return 0;
  }
  std::uint32_t add(Primitive /*primitive*/, std::vector<std::uint32_t> /*operands*/,
                    TensorType /*type*/) override {
    return 0;
  }
  std::uint32_t constant(Tensor /*value*/) override { return 0; }

  std::vector<std::pair<std::size_t, Box>> boxes;
};

/// Records a primitive's tile on a tape.
class OnTape final : public TileRecorder {
 public:
  using Read = std::function<Value(std::size_t operand, const Box& box)>;
  OnTape(Tape& tape, Read read) : tape_(tape), read_(std::move(read)) {}

  std::uint32_t read(std::size_t operand, const Box& box) override { return kept(read_(operand, box)); }
  std::uint32_t add(Primitive primitive, std::vector<std::uint32_t> operands, TensorType /*type*/) override {
    Values inputs;
    for (const std::uint32_t operand : operands) inputs.push_back(values_[operand]);
    return kept(apply_primitive(std::move(primitive), inputs));
  }
  std::uint32_t constant(Tensor value) override { return kept(tape_.constant(value)); }
  const Value& operator[](std::uint32_t step) const { return values_[step]; }

 private:
  std::uint32_t kept(const Value& value) {
    values_.push_back(value);
    return values_.size() - 1;
  }

  Tape& tape_;
  Read read_;
  Values values_;
};

/// For each operand, the least corner of it that the corner `shape` of the result reads.
std::vector<Shape> corners_read(const Composite& composite, const Shape& shape) {
  const std::vector<Program::Step>& steps = composite.program().steps;
  std::vector<Shape> corners;
  for (const TensorType& type : composite.parts().operands) corners.push_back(type.shape);
  std::vector<std::optional<Shape>> needed(steps.size());
  needed.back() = shape;
  for (std::size_t id = steps.size(); id-- > 0;) {
    const Program::Step& step = steps[id];
    if (!needed[id] || element_count(step.type.shape) == 0) continue;
    if (const auto* operand = std::get_if<Program::Operand>(&step.source))
      corners[operand->position] = *needed[id];
    const auto* primitive = std::get_if<Primitive>(&step.source);
    if (primitive == nullptr) continue;
    std::vector<TensorType> types;
    types.reserve(step.operands.size());
    for (const std::uint32_t operand : step.operands) types.push_back(steps[operand].type);
    Reads reads;
    record_tile(*primitive, types, step.type.dtype, step.type.shape,
                computable_box(*primitive, types, step.type.shape, Box::of(*needed[id])), reads);
    for (const auto& [operand, box] : reads.boxes) {
      std::optional<Shape>& corner = needed[step.operands[operand]];
      if (!corner) corner.emplace(box.shape.size());
      for (std::size_t axis = 0; axis < box.shape.size(); ++axis)
        (*corner)[axis] = std::max((*corner)[axis], box.start[axis] + box.shape[axis]);
    }
  }
  return corners;
}

/// The one node that is `a @ b + c`, if this node is that addition.
std::optional<Node> fused(const Graph& graph, const Node& node) {
  const auto is = [](const Node& each, const Primitive& primitive) {
    const Primitive* own = each.operation ? each.operation->primitive() : nullptr;
    return own != nullptr && *own == primitive && each.operands.size() == 2;
  };
  if (!is(node, primitive::Zip{primitive::Binary::add})) return {};
  for (const std::size_t k : {0, 1}) {
    Node product = graph.node(node.operands[k]);
    if (!is(product, primitive::MatMul{})) continue;
    product.operands.push_back(node.operands[1 - k]);
    return product;
  }
  return {};
}

class Cropping {
 public:
  Cropping(const Report::Region& region, bool fuses)
      : region_(region), graph_(region.network.graph()), tape_(graph_.conventions()), fuses_(fuses) {}

  Network corner(const Shape& shape) && {
    tape_.output(part(graph_.named(region_.output), Box::of(shape)), region_.output);
    return std::move(tape_).seal();
  }

 private:
  Value part(NodeId id, const Box& box) {
    if (const auto found = parts_.find({id, box}); found != parts_.end()) return found->second;
    const Node node = (fuses_ ? fused(graph_, graph_.node(id)) : std::nullopt).value_or(graph_.node(id));
    const Value value = !node.operation                          ? leaf(id, box)
                        : node.operation->primitive() != nullptr ? of_primitive(node, box)
                                                                 : of_composite(node, box);
    return parts_.emplace(std::pair(id, box), value).first->second;
  }

  Value leaf(NodeId id, const Box& box) {
    const std::optional<Tensor>& own = graph_.node(id).value;
    return tape_.constant(part_of(own ? *own : region_.inputs.at(std::string(graph_.name_of(id))), box));
  }

  Value whole(const Node& node) {
    Values operands;
    for (const NodeId operand : node.operands)
      operands.push_back(part(operand, Box::of(graph_.node(operand).type.shape)));
    return Recorder::apply(node.operation, operands);
  }

  Value of_primitive(const Node& node, const Box& box) {
    if (element_count(box.shape) == 0) return within(whole(node), Box::of(node.type.shape), box);
    const Primitive& primitive = *node.operation->primitive();
    std::vector<TensorType> types;
    types.reserve(node.operands.size());
    for (const NodeId operand : node.operands) types.push_back(graph_.node(operand).type);
    const Box around = computable_box(primitive, types, node.type.shape, box);
    OnTape tile(tape_,
                [&](std::size_t operand, const Box& read) { return part(node.operands[operand], read); });
    return within(tile[record_tile(primitive, types, node.type.dtype, node.type.shape, around, tile)], around,
                  box);
  }

  /// It stays one operation, since a machine runs it as one. So it is recorded anew on smaller operands.
  Value of_composite(const Node& node, const Box& box) {
    const Composite& composite = *node.operation->composite();
    if (!builtin_like(composite)) return within(whole(node), Box::of(node.type.shape), box);
    Shape shape = box.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += box.start[axis];
    try {
      const std::vector<Shape> corners = corners_read(composite, shape);
      Values operands;
      for (std::size_t k = 0; k < corners.size(); ++k)
        operands.push_back(part(node.operands[k], Box::of(corners[k])));
      const Value smaller = record_builtin(composite.name(), operands, composite.parts().attributes);
      if (std::ranges::equal(smaller.shape(), shape, std::greater_equal()))
        return within(smaller, Box::of(smaller.shape()), box);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its attributes hold extents
    }
    return within(whole(node), Box::of(node.type.shape), box);
  }

  /// The box `inner` of a value that holds the box `outer`.
  static Value within(const Value& value, const Box& outer, Box inner) {
    if (inner == outer) return value;
    for (std::size_t axis = 0; axis < inner.start.size(); ++axis) inner.start[axis] -= outer.start[axis];
    return apply_primitive(inner.slice(), {value});
  }

  const Report::Region& region_;
  const Graph& graph_;
  Tape tape_;
  bool fuses_;
  std::map<std::pair<NodeId, Box>, Value> parts_;
};

}  // namespace

Network corner_of(const Report::Region& region, const Shape& shape, bool fuses) {
  return Cropping(region, fuses).corner(shape);
}

bool can_fuse(const Report::Region& region) {
  const Graph& graph = region.network.graph();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (fused(graph, graph.node(id))) return true;
  }
  return false;
}

}  // namespace halfulp::checking
