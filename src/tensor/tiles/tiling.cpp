#include "tensor/tiles/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "tensor/tiles/rules.hpp"

namespace halfulp {
namespace {

using namespace primitive;
using Id = Tiling::Id;
using Kind = Tiling::Step::Kind;

/// A small value this few steps from a large one, such as a row's sum, is computed in the same tiles.
constexpr int near = 12;
/// A tile follows its operands by recursion. A long chain is broken at a small value, or else anywhere.
constexpr int long_chain = 100, longest_chain = 400;
/// A large value that more passes read is held whole, so that the time stays linear.
constexpr int most_repeats = 16;

double size_of(const Shape& shape) { return static_cast<double>(element_count(shape)); }

template <class... Kinds>
bool is(const Primitive* primitive) {
  return primitive != nullptr && (std::holds_alternative<Kinds>(*primitive) || ...);
}

}  // namespace

/// Records one tile. `is_whole(step, box)` says where it stops.
class Tiling::Recording final : TileRecorder {
 public:
  using IsWhole = std::function<bool(Id, const Box&)>;
  Recording(const Tiling& tiling, IsWhole is_whole) : steps_(tiling.steps_), is_whole_(std::move(is_whole)) {}

  Id box_of(Id id, const Box& box) {
    if (const auto known = known_.find({id, box}); known != known_.end()) return known->second;
    const Id outer = std::exchange(current_, id), made = record(id, box);
    current_ = outer;
    tile.steps[made].box = box;
    return known_[{id, box}] = made;
  }

  Tile tile;

 private:
  Id record(Id id, const Box& box) {
    const Step& step = steps_[id];
    const TensorType type{step.type.dtype, box.shape};
    if (element_count(box.shape) == 0) return constant(Tensor::filled(type, 0));
    std::vector<TensorType> types;
    types.reserve(step.operands.size());
    for (const Id operand : step.operands) types.push_back(steps_[operand].type);
    const Box around =
        step.primitive != nullptr ? computable_box(*step.primitive, types, step.type.shape, box) : box;
    if (step.kind == Kind::given || is_whole_(id, around)) return append(Tile::Whole{}, {}, type);
    if (around != box) {
      Box inside = box;
      for (std::size_t axis = 0; axis < box.start.size(); ++axis) inside.start[axis] -= around.start[axis];
      return add(inside.slice(), {box_of(id, around)}, type);
    }
    if (step.primitive != nullptr)
      return record_tile(*step.primitive, types, type.dtype, step.type.shape, box, *this);
    std::vector<Id> operands;
    operands.reserve(step.operands.size());
    for (const Id operand : step.operands) operands.push_back(box_of(operand, box));
    return append(Tile::Own{}, std::move(operands), type);
  }

  Id append(decltype(Tile::Step::source) source, std::vector<Id> operands, TensorType type) {
    tile.steps.push_back({std::move(source), std::move(operands), std::move(type), current_});
    return tile.steps.size() - 1;
  }

  Id read(std::size_t operand, const Box& box) override {
    return box_of(steps_[current_].operands[operand], box);
  }
  Id add(Primitive primitive, std::vector<Id> operands, TensorType type) override {
    return append(std::move(primitive), std::move(operands), std::move(type));
  }
  Id constant(Tensor value) override {
    TensorType type = value.type();
    return append(std::move(value), {}, std::move(type));
  }

  const std::vector<Step>& steps_;
  IsWhole is_whole_;
  Id current_ = 0;
  std::map<std::pair<Id, Box>, Id> known_;
};

/// What tiles of one shape would cost.
struct Tiling::Probe {
  /// The memory by which its values are too large, and the work and the elements of all the tiles.
  double excess = 0, work = 0, elements = 0;
  /// The steps that tiles read whole, those that they compute, and those that they could also give out.
  std::set<Id> whole, computed, outputs;
  /// Whether one that they read whole is large only for their sake.
  bool holds_large = false;
};

Tiling::Tiling(std::vector<Step> steps, const std::vector<Id>& results, double most)
    : steps_(std::move(steps)), most_(most), computed_at_(steps_.size()), repeats_(steps_.size()) {
  study();
  std::vector<bool> is_result(steps_.size());
  for (const Id id : results) computed_at_[id] = id, is_result[id] = true;
  // Backwards, so that every reader of a step has said whether it needs the whole.
  for (Id id = steps_.size(); id-- > 0;) {
    if (has_turn(id)) plan(id, is_result[id]);
  }
}

void Tiling::study() {
  for (const Step& step : steps_) {
    Traits here{.size = size_of(step.type.shape) * step.weight, .distance = near + 1};
    here.is_large = here.size > most_;
    here.is_view = step.kind == Kind::given || (is<Reshape, Permute, Broadcast, Slice>(step.primitive) &&
                                                traits_[step.operands[0]].is_view);
    here.is_costly = is<MatMul, Conv>(step.primitive);
    for (const Id id : step.operands) {
      const Traits& operand = traits_[id];
      here.is_costly = here.is_costly || (operand.is_large && operand.is_costly);
      here.distance = std::min(here.distance, operand.distance + 1);
      if (operand.may_be_tiled) here.chain = std::max(here.chain, operand.chain + 1);
    }
    if (here.is_large && !here.is_view) here.distance = 0;
    here.may_be_tiled = step.kind != Kind::indivisible && (here.is_large || here.distance <= near) &&
                        here.chain < (here.is_large ? longest_chain : long_chain);
    traits_.push_back(here);
  }
}

Tiling::Probe Tiling::probe(Id root, const Shape& shape, bool is_final) const {
  const Shape& whole = steps_[root].type.shape;
  double tiles = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    tiles *= std::ceil(static_cast<double>(whole[axis]) / static_cast<double>(shape[axis]));

  Probe probe;
  const Box first = Box::of(shape);
  const auto stays_whole = [&](Id id, const Box& box) {
    const Traits& traits = traits_[id];
    const Shape& own = steps_[id].type.shape;
    if (!traits.may_be_tiled || repeats_[id] >= most_repeats) return true;
    // What comes out on the way must not count against a smaller tile.
    if (computed_at_[id]) return !is_final || traits.is_large || own != whole || box != first;
    if (traits.is_large && traits.is_view) return false;
    // It gets tiles of its own.
    if (is_final && box.shape == own) return true;
    const bool is_repeated = size_of(box.shape) / size_of(own) > 1.5 * size_of(shape) / size_of(whole);
    return is_repeated && (traits.size <= 2 * most_ || traits.is_costly);
  };
  Recording recording(*this, [&](Id id, const Box& box) {
    if (id == root) return false;
    const bool is_whole = stays_whole(id, box);
    (is_whole ? probe.whole : computed_at_[id] ? probe.outputs : probe.computed).insert(id);
    return is_whole;
  });
  recording.box_of(root, first);

  const std::vector<Tile::Step>& steps = recording.tile.steps;
  for (const Tile::Step& step : steps) {
    const double elements = size_of(step.type.shape);
    // What has no box is a rule's own step, such as a table of indices that only repeats.
    const double size = step.box ? elements * steps_[step.origin].weight : 0;
    probe.excess += std::max(size - most_ / 2, 0.0);
    probe.work += tiles * (size + 100);
    if (!traits_[step.origin].is_view) probe.elements += tiles * elements;
    if (!is<MatMul>(std::get_if<Primitive>(&step.source))) continue;
    // A term takes far less than an element of another step. Both factors are packed anew for each tile.
    const Shape &a = steps[step.operands[0]].type.shape, &b = steps[step.operands[1]].type.shape;
    probe.work += tiles * (elements * static_cast<double>(a.back()) / 40 + (size_of(a) + size_of(b)) / 4);
  }
  return probe;
}

Tiling::Probe Tiling::with_passes_before(Probe tiles) {
  for (const Id id : tiles.whole) {
    Traits& traits = traits_[id];
    if (computed_at_[id] || !traits.may_be_tiled) continue;
    if (traits.size > 2 * most_) tiles.excess += traits.size, tiles.holds_large = true;
    if (!traits.work) traits.work = probe(id, steps_[id].type.shape, false).work;
    // A little more, so that of two ways to do the same work the one with fewer passes wins.
    tiles.work += 1.25 * *traits.work;
  }
  return tiles;
}

std::vector<Shape> Tiling::halvings(Id root) {
  std::vector<Shape> shapes{steps_[root].type.shape};
  for (double excess = probe(root, shapes[0], false).excess; excess > 0;) {
    std::optional<std::pair<Probe, Shape>> best;
    for (std::size_t axis = 0; axis < shapes[0].size(); ++axis) {
      Shape shape = shapes.back();
      if (shape[axis] == 1) continue;
      shape[axis] = (shape[axis] + 1) / 2;
      Probe halved = with_passes_before(probe(root, shape, false));
      // Of two that do as well, the earlier axis leaves longer rows.
      const bool is_better = !best || std::pair(halved.holds_large, halved.work) <
                                          std::pair(best->first.holds_large, 0.97 * best->first.work);
      if (halved.excess < 0.9 * excess && is_better) best = {std::move(halved), std::move(shape)};
    }
    if (!best) break;
    excess = best->first.excess;
    shapes.push_back(std::move(best->second));
  }
  return shapes;
}

void Tiling::plan(Id root, bool is_result) {
  const Step& step = steps_[root];
  const auto is_large = [&](Id id) { return traits_[id].is_large; };
  const bool may_gain = is_large(root) || std::ranges::any_of(step.operands, is_large) ||
                        (is_result && traits_[root].distance <= near);
  const bool can_be_cut = step.kind != Kind::indivisible && element_count(step.type.shape) > 0 &&
                          (step.kind != Kind::given || is_result);
  Pass pass{{}, may_gain && can_be_cut ? halvings(root) : std::vector<Shape>()};
  if (pass.shapes.size() <= 1) {
    for (const Id operand : step.operands) computed_at_[operand] = operand;
    return;
  }

  // Other tiles may read other operands than the first does, as those of a concatenation do.
  const Probe chosen = probe(root, pass.shapes.back(), true);
  std::set<Id> seen;
  for (std::vector<Id> open = step.operands; !open.empty();) {
    const Id id = open.back();
    open.pop_back();
    if (!seen.insert(id).second) continue;
    const bool is_inside = computed_at_[id]
                               ? chosen.outputs.contains(id) && !is_result
                               : chosen.computed.contains(id) || (is_large(id) && traits_[id].may_be_tiled);
    if (!is_inside || chosen.whole.contains(id)) {
      computed_at_[id] = id;
      continue;
    }
    if (computed_at_[id]) computed_at_[id] = root, pass.outputs.push_back(id);
    if (!traits_[id].is_view) ++repeats_[id];
    open.insert(open.end(), steps_[id].operands.begin(), steps_[id].operands.end());
  }
  pass.outputs.push_back(root);
  std::ranges::sort(pass.outputs);
  pass.elements = chosen.elements;
  passes_.emplace(root, std::move(pass));
}

const Tiling::Pass* Tiling::pass_of(Id id) const {
  const auto found = passes_.find(id);
  return found == passes_.end() ? nullptr : &found->second;
}

Tiling::Tile Tiling::tile(const Pass& pass, const Box& box) const {
  const Id root = pass.outputs.back();
  Recording recording(*this, [&](Id id, const Box&) { return computed_at_[id] && computed_at_[id] != root; });
  for (const Id id : pass.outputs) recording.tile.outputs.push_back(recording.box_of(id, box));
  return std::move(recording.tile);
}

}  // namespace halfulp
