#include "check/causes/steps.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "check/budget/flags.hpp"
#include "check/region.hpp"
#include "engine/widened.hpp"
#include "ops/declarations.hpp"
#include "ops/decompose.hpp"
#include "spec/structure.hpp"
#include "spec/unary.hpp"
#include "tensor/tiles/rules.hpp"

namespace halfulp::checking {
namespace {

/// In units of the largest value: the elements of all computed values, and of the leaves, which stay narrow.
constexpr double most_computed = 32, most_given = 128;
constexpr std::int64_t most_widened = 1 << 16;

double size_of(const Node& node) { return static_cast<double>(element_count(node.type.shape)); }

/// The region's own tensors are named by their numbers.
Network unfolded_region(const Regions& regions, const RegionNodes& region, NodeId node) {
  Tape tape(regions.graph().conventions());
  Recorded start;
  for (const NodeId id : region.boundary) start.emplace(id, tape.constant(regions.leaf_value(id)));
  Recorded values = replay(regions.graph(), region, tape, start);
  values.merge(start);
  for (const auto& [id, value] : values) {
    const std::optional<RecipeRole>& role = regions.facts[id].role;
    if (!role || role->is_rounded_result || id == node) tape.name(value, std::to_string(id));
  }
  return unfolded(std::move(tape).seal());
}

/// The operand that stands for a declaration or a cast between floats.
std::optional<NodeId> passed_on(const Graph& graph, const Node& node) {
  if (!node.operation) return {};
  if (const std::optional<Declaration> declared = declaration_of(*node.operation))
    return node.operands[declared == Declaration::computed_as ? 1 : 0];
  const bool converts = std::holds_alternative<primitive::Cast>(*node.operation->primitive());
  if (converts && is_floating(node.type.dtype) && is_floating(graph.node(node.operands[0]).type.dtype))
    return node.operands[0];
  return {};
}

std::vector<bool> needed_for(const Graph& graph, NodeId result) {
  std::vector<bool> needed(graph.size());
  needed[result] = true;
  for (NodeId id = result + 1; id-- > 0;) {
    if (!needed[id]) continue;
    const std::optional<NodeId> only = passed_on(graph, graph.node(id));
    for (const NodeId operand : graph.node(id).operands)
      needed[operand] = needed[operand] || !only || only == operand;
  }
  return needed;
}

bool is_view(const Primitive& step) {
  using namespace primitive;
  return spec::is_any_of<Reshape, Permute, Broadcast, Slice>(step);
}

bool is_branch(const Steps::Step& step) {
  const auto* map = step.as<primitive::Map>();
  return !step.is_float() || (map != nullptr && spec::record_of(map->function).is_step_function());
}

/// Branches on floats stay as they are.
bool follows(const Steps::Step& step, const Steps::Step& operand) {
  return !(is_branch(step) && operand.is_float());
}

/// Zero where it is no number.
Elements difference(const Arrays& arrays, const Tensor& after, const Tensor& before) {
  Elements change = elements_in(arrays.readable(after));
  const BlockReader reader(arrays.readable(before));
  for_blocks(before.size(), [&](std::int64_t first, std::int64_t count) {
    Block spare;
    on_vectors([&] {
      for_lanes(count, [x = &change[first], y = reader.read(first, count, spare)](std::int64_t i) {
        const double apart = x[i] - y[i];
        x[i] = std::abs(apart) < HUGE_VAL ? apart : 0;
      });
    });
  });
  return change;
}

/// Computes boxes of the steps that an alteration reaches, each from the boxes that it needs. With no
/// alteration, it only counts the elements that a change of every float would take.
class PartialRun {
 public:
  PartialRun(const Steps& steps, const Steps::Alteration* alteration)
      : steps_(steps), all_(steps.all()), alteration_(alteration), is_reached_(all_.size()) {
    for (std::size_t i = 0; i < all_.size(); ++i) {
      const auto reaches = [&](std::size_t operand) {
        return is_reached_[operand] && follows(all_[i], all_[operand]);
      };
      is_reached_[i] = alteration == nullptr
                           ? all_[i].primitive && all_[i].follows_floats
                           : is_altered(i) || std::ranges::any_of(all_[i].operands, reaches);
    }
  }

  double elements() const { return elements_; }

  Tensor value(std::size_t id, const Box& box) {
    if (!is_reached_[id] || element_count(box.shape) == 0) return part_of(all_[id].value, box);
    if (is_altered(id) && !alteration_->operand)
      return alteration_->altered(all_[id].value, box, part_of(all_[id].value, box));
    if (const auto known = known_.find({id, box}); known != known_.end()) return known->second;
    return known_.emplace(std::pair(id, box), computed(id, box)).first->second;
  }

 private:
  class Tile final : public TileRecorder {
   public:
    Tile(PartialRun& run, std::size_t id) : run_(run), id_(id) {}

    std::uint32_t read(std::size_t operand, const Box& box) override {
      const std::size_t source = run_.all_[id_].operands[operand];
      const Tensor part = run_.value(source, box);
      const bool is_altered = run_.is_altered(id_) && run_.alteration_->operand == operand;
      return constant(is_altered ? run_.alteration_->altered(run_.all_[source].value, box, part) : part);
    }
    std::uint32_t add(Primitive primitive, std::vector<std::uint32_t> operands, TensorType type) override {
      if (!is_view(primitive)) run_.elements_ += static_cast<double>(element_count(type.shape));
      if (run_.alteration_ == nullptr) return constant(Tensor::filled(type, 0));
      std::vector<Tensor> tensors;
      tensors.reserve(operands.size());
      for (const std::uint32_t operand : operands) tensors.push_back(values[operand]);
      return constant(run_.steps_.computed(
          {.primitive = std::move(primitive), .value = Tensor::filled(type, 0)}, tensors));
    }
    std::uint32_t constant(Tensor value) override {
      values.push_back(std::move(value));
      return values.size() - 1;
    }

    std::vector<Tensor> values;

   private:
    PartialRun& run_;
    std::size_t id_;
  };

  bool is_altered(std::size_t id) const {
    return alteration_ != nullptr && std::ranges::binary_search(alteration_->at, id);
  }

  Tensor computed(std::size_t id, Box box) {
    const Steps::Step& step = all_[id];
    std::vector<TensorType> types;
    types.reserve(step.operands.size());
    for (const std::size_t operand : step.operands) types.push_back(all_[operand].value.type());
    const Box around = computable_box(*step.primitive, types, step.value.shape(), box);
    Tile tile(*this, id);
    const std::uint32_t last =
        record_tile(*step.primitive, types, step.value.dtype(), step.value.shape(), around, tile);
    for (std::size_t axis = 0; axis < box.start.size(); ++axis) box.start[axis] -= around.start[axis];
    return part_of(tile.values[last], box);
  }

  const Steps& steps_;
  const std::vector<Steps::Step>& all_;
  const Steps::Alteration* alteration_;
  std::vector<bool> is_reached_;
  std::map<std::pair<std::size_t, Box>, Tensor> known_;
  double elements_ = 0;
};

/// The end of the axis along which that takes least. Under a causal mask, the last rows have the most terms.
std::optional<Box> probe_of(const Steps& steps) {
  constexpr double least_work = 1e6, most_share = 1.0 / 3;
  constexpr std::size_t most_steps = 200;  // which bounds the depth of the recursion
  constexpr std::int64_t most_parts = 9;
  const std::vector<Steps::Step>& all = steps.all();
  if (steps.work() < least_work || all.size() > most_steps) return {};
  const auto elements_for = [&](const Box& box) {
    PartialRun run(steps, nullptr);
    run.value(all.size() - 1, box);
    return run.elements();
  };
  const Shape& shape = all.back().value.shape();
  double least = most_share * elements_for(Box::of(shape));
  std::optional<Box> probe;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t parts = most_parts;
    while (shape[axis] % parts != 0) --parts;
    Box box = Box::of(shape);
    box.shape[axis] /= parts;
    box.start[axis] = shape[axis] - box.shape[axis];
    if (const double elements = parts > 1 ? elements_for(box) : least; elements < least)
      least = elements, probe = box;
  }
  return probe;
}

}  // namespace

std::optional<Steps> Steps::of(const Regions& regions, NodeId node, const CheckOptions& options) {
  const Arrays arrays(options.execution.kernels);
  const auto largest = static_cast<double>(options.largest_value);
  const RegionNodes region = region_of(regions.graph(), {node});
  double given = 0;
  for (const NodeId id : region.boundary) given += size_of(regions.graph().node(id));
  if (given > most_given * largest) return {};
  const Network network = unfolded_region(regions, region, node);
  const Graph& graph = network.graph();
  const NodeId result = graph.named(std::to_string(node));
  const std::vector<bool> needed = needed_for(graph, result);
  double elements = 0;
  for (NodeId id = 0; id <= result; ++id) {
    const Node& step = graph.node(id);
    if (needed[id] && step.operation && !passed_on(graph, step) && !is_view(*step.operation->primitive()))
      elements += size_of(step);
  }
  if (elements > most_computed * largest) return {};

  Steps made(arrays);
  std::vector<Step>& steps = made.steps_;
  std::vector<std::size_t> step_of(graph.size());
  for (NodeId id = 0; id <= result; ++id) {
    if (!needed[id]) continue;
    const Node& source = graph.node(id);
    if (const std::optional<NodeId> operand = passed_on(graph, source)) {
      step_of[id] = step_of[*operand];
      continue;
    }
    Step step{.value = source.value.value_or(Tensor::filled(source.type, 0))};
    if (source.label) step.node = source.label->name, step.composite = source.label->kind;
    step.follows_floats = step.is_float() && unrepeated(step.value).size() > 1;
    step_of[id] = steps.size();
    std::vector<Tensor> operands;
    for (const NodeId operand : source.operands) {
      Step& read = steps[step.operands.emplace_back(step_of[operand])];
      read.readers.push_back(steps.size());
      operands.push_back(read.value);
      step.follows_floats = step.follows_floats || read.follows_floats;
    }
    if (source.operation) step.primitive = *source.operation->primitive();
    if (step.primitive && is_view(*step.primitive))
      step.value = Tensor::filled({operands[0].dtype(), source.type.shape}, 0);
    step.value = made.computed(step, operands);
    const bool stays_narrow =
        (!step.primitive || is_view(*step.primitive)) && step.value.size() > most_widened;
    if (step.is_float() && !stays_narrow) step.value = arrays.wide(step.value);
    // A product takes about a twentieth as long for each term as other steps do for each element.
    const bool multiplies = step.primitive && contracts(*step.primitive);
    const auto size = [](const Tensor& x) { return static_cast<double>(x.size()); };
    made.work_ += 2000 + size(unrepeated(step.value)) +
                  (multiplies ? std::sqrt(size(step.value) * size(operands[0]) * size(operands[1])) / 20 : 0);
    steps.push_back(std::move(step));
  }
  for (const auto& [number, id] : graph.names()) {
    if (id > result || !needed[id]) continue;
    Step& step = steps[step_of[id]];
    step.is_tensor = true;
    if (step.name.empty()) step.name = regions.facts[std::stoul(number)].name;
  }
  made.probe_ = probe_of(made);
  return made;
}

Tensor Steps::computed(const Step& step, std::span<const Tensor> operands) const {
  if (!step.primitive) return step.value;
  for (const bool side : {true, false}) {
    if (step.as<primitive::Select>() && step.is_float() && is_everywhere(operands[0], side))
      return operands[side ? 1 : 2];
  }
  // The value of a cast from an integer is kept in f64, like any other float.
  const auto* cast = step.as<primitive::Cast>();
  const TensorType type{cast != nullptr ? cast->dtype : step.value.dtype(), step.value.shape()};
  return evaluate_widened(*step.primitive, operands, type, arrays_.context(true));
}

Elements Steps::change(const std::vector<std::size_t>& at, const Compute& instead) const try {
  std::vector<std::optional<Tensor>> changed(steps_.size());
  // Then nothing that is computed again reads it.
  const auto is_only_compared = [&](std::size_t i) {
    const Step& step = steps_[i];
    return !step.readers.empty() && std::ranges::all_of(step.readers, [&](std::size_t reader) {
      const Step& branch = steps_[reader];
      const auto stays = [&](std::size_t operand) { return !follows(branch, steps_[operand]); };
      return std::ranges::all_of(branch.operands, stays) && !std::ranges::binary_search(at, reader);
    });
  };
  for (std::size_t i = at.front(); i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    std::vector<Tensor> operands;
    bool is_reached = false;
    for (const std::size_t operand : step.operands) {
      operands.push_back(changed[operand].value_or(steps_[operand].value));
      is_reached = is_reached || (changed[operand] && follows(step, steps_[operand]));
    }
    for (const std::size_t operand : step.operands) {
      if (steps_[operand].readers.back() == i) changed[operand].reset();
    }
    if (std::ranges::binary_search(at, i)) {
      changed[i] = instead(step, std::move(operands));
    } else if (is_reached && !is_only_compared(i)) {
      changed[i] = computed(step, operands);
    }
  }
  const Tensor& before = steps_.back().value;
  return difference(arrays_, changed.back().value_or(before), before);
} catch (const ValueError&) {
  return Elements(
      steps_.back().value.size());  // an index out of range: no backend that gave a result did this
}

Elements Steps::change(const Alteration& alteration) const {
  return change(alteration.at, [&](const Step& step, std::vector<Tensor> operands) {
    if (!alteration.operand) return alteration.altered(step.value, Box::of(step.value.shape()), step.value);
    Tensor& operand = operands[*alteration.operand];
    operand = alteration.altered(operand, Box::of(operand.shape()), operand);
    return computed(step, operands);
  });
}

Elements Steps::change_in_probe(const Alteration& alteration) const try {
  return difference(arrays_, PartialRun(*this, &alteration).value(steps_.size() - 1, *probe_),
                    part_of(steps_.back().value, *probe_));
} catch (const ValueError&) {
  return Elements(element_count(probe_->shape));
}

}  // namespace halfulp::checking
