#include "check/regions/tiled.hpp"

#include <algorithm>
#include <deque>

#include <halfulp/ops.hpp>

#include "check/real_values.hpp"
#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/tiles/tiling.hpp"
#include "tensor/views.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using Id = Tiling::Id;
using Kind = Tiling::Step::Kind;

/// A weight or an input has no ensemble, and is only widened.
constexpr double weight_of_leaves = 0.5;
/// In units of the largest value. A claim is judged in parts whose regions are small enough for the fit of
/// directions to hold, but which have elements enough for statistics.
constexpr double most_in_region = 16, least_in_part = 1.0 / 128;
constexpr double fewest_for_statistics = 256;
constexpr double most_with_large_ensemble = 4e6;

double size_of(const Shape& shape) { return static_cast<double>(element_count(shape)); }

/// Reads boxes of tensors. The last few stay open, since a file may have to inflate one for each box.
class BoxReader {
 public:
  Tensor read(const TensorFile::Entry& entry, const Box& box) {
    if (box.shape == entry.type.shape) return entry.read();
    constexpr std::size_t most_open = 4;
    auto found = std::ranges::find(open_, &entry, &Open::entry);
    const Open open = found != open_.end() ? *found : Open{&entry, entry.read()};
    if (found != open_.end()) open_.erase(found);
    if (open_.size() == most_open) open_.pop_front();
    return part_of(open_.emplace_back(open).tensor, box);
  }

 private:
  struct Open {
    const TensorFile::Entry* entry;
    Tensor tensor;
  };
  std::deque<Open> open_;
};

/// The quick kernels may add in another order for other strides, and a worker has these.
Tensor in_plain_layout(const Tensor& x) { return broadcasted(unrepeated(x).contiguous(), x.shape()); }

/// For each step, whether it is read whole, and only gathered from.
std::vector<bool> tables_in(const Tiling::Tile& tile) {
  std::vector<bool> is_table;
  for (const Tiling::Tile::Step& step : tile.steps) {
    is_table.push_back(std::holds_alternative<Tiling::Tile::Whole>(step.source));
    const bool gathers = std::get_if<p::Gather>(std::get_if<Primitive>(&step.source)) != nullptr;
    for (std::size_t k = gathers ? 1 : 0; k < step.operands.size(); ++k) is_table[step.operands[k]] = false;
  }
  for (const Id id : tile.outputs) is_table[id] = false;
  return is_table;
}

/// The subject's regions as steps for `Tiling`. A cut is two steps: what the model computes there, and what
/// the backend supplied. A composite that meets a large value is its own steps.
class Unrolled {
 public:
  struct Origin {
    NodeId node;
    /// The node, or one of its recipe's.
    const Node* step;
    const RecipeRole* role = nullptr;
    bool is_cut = false;
  };

  Unrolled(const Subject& subject, double most)
      : subject_(subject), most_(most), read_(subject.graph().size()) {
    const Graph& graph = subject.graph();
    std::vector<NodeId> nodes;
    for (const Claim& claim : subject.claims()) {
      if (subject.has_shape(claim)) nodes.push_back(claim.node);
    }
    const std::vector<bool> needed = graph.needed_for(nodes);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!needed[id]) continue;
      const Node& node = graph.node(id);
      std::vector<Id> operands;
      operands.reserve(node.operands.size());
      for (const NodeId operand : node.operands) operands.push_back(read_[operand]);
      const UnfoldedRecipe* recipe = recipe_if_large(node);
      read_[id] =
          recipe != nullptr ? add_steps(id, *recipe, operands) : add({id, &node}, std::move(operands));
      if (subject.cut_at(id) == nullptr) continue;
      results.push_back(read_[id]);
      read_[id] = add({.node = id, .step = &node, .is_cut = true}, {});
    }
  }

  std::vector<Tiling::Step> steps;
  std::vector<Origin> origins;
  std::vector<Id> results;

 private:
  const UnfoldedRecipe* recipe_if_large(const Node& node) {
    const Composite* composite = node.operation ? node.operation->composite() : nullptr;
    const auto is_large = [&](const Program::Step& step) { return size_of(step.type.shape) > most_; };
    if (composite == nullptr || std::ranges::none_of(composite->program().steps, is_large)) return nullptr;
    const UnfoldedRecipe& recipe = recipes_.try_emplace(composite, subject_.graph(), node).first->second;
    return recipe.steps().node(recipe.result()).operation ? &recipe : nullptr;
  }

  Id add_steps(NodeId id, const UnfoldedRecipe& recipe, const std::vector<Id>& operands) {
    const Graph& inner = recipe.steps();
    std::vector<Id> made(inner.size());
    for (std::size_t k = 0; k < operands.size(); ++k) made[inner.inputs()[k]] = operands[k];
    for (const ScheduledStep& next : recipe.order()) {
      const Node& step = inner.node(next.node);
      if (step.kind == Node::Kind::input) continue;
      std::vector<Id> inputs;
      for (const NodeId operand : recipe.operands_of(next.node)) inputs.push_back(made[operand]);
      const bool declares_nothing = inputs.size() < step.operands.size();
      made[next.node] = declares_nothing ? inputs[0] : add({id, &step, &recipe.role(next.node)}, inputs);
    }
    return made[recipe.result()];
  }

  Id add(const Origin& origin, std::vector<Id> operands) {
    const Node& node = *origin.step;
    Tiling::Step step{Kind::given, node.type, std::move(operands)};
    if (origin.is_cut || !node.operation) {
      step.weight = origin.is_cut ? 1 : weight_of_leaves;
    } else if (node.operation->primitive() != nullptr) {
      step.kind = Kind::primitive;
      step.primitive = node.operation->primitive();
      const bool rearranges = std::holds_alternative<p::Reshape>(*step.primitive) ||
                              std::holds_alternative<p::Permute>(*step.primitive);
      if (rearranges) step.weight = steps[step.operands[0]].weight;
    } else {
      const auto has_shape = [&](Id id) { return steps[id].type.shape == node.type.shape; };
      const bool is_elementwise = origin.role != nullptr && std::ranges::all_of(step.operands, has_shape);
      step.kind = is_elementwise ? Kind::elementwise : Kind::indivisible;
    }
    steps.push_back(std::move(step));
    origins.push_back(origin);
    return steps.size() - 1;
  }

  const Subject& subject_;
  double most_;
  std::vector<Id> read_;  // by node: the step that its readers read
  std::map<const Composite*, UnfoldedRecipe> recipes_;
};

class Recording {
 public:
  Recording(const Subject& subject, double most)
      : subject_(subject),
        most_(most),
        unrolled_(subject, most),
        tiling_(unrolled_.steps, unrolled_.results, most),
        tape_(subject.graph().conventions()),
        whole_(unrolled_.steps.size()) {}

  TiledSubject record() && {
    for (Id id = 0; id < whole_.size(); ++id) {
      if (std::ranges::binary_search(unrolled_.results, id)) {
        add_claims(id);
      } else if (tiling_.has_turn(id) && unrolled_.steps[id].kind != Kind::given) {
        const std::vector<Value> values = compute(id, Box::of(unrolled_.steps[id].type.shape));
        const Tiling::Pass* pass = tiling_.pass_of(id);
        for (std::size_t k = 0; k < values.size(); ++k)
          whole_[pass != nullptr ? pass->outputs[k] : id] = values[k];
      }
    }
    return {{std::move(tape_).seal(), std::move(facts_), std::move(leaves_), std::move(claims_),
             std::move(supplied_)},
            std::move(places_),
            std::move(cuts_)};
  }

 private:
  Shape shape_of_parts(Id id) const {
    const Tiling::Pass* pass = tiling_.pass_of(id);
    const TensorType& type = unrolled_.steps[id].type;
    if (pass == nullptr || !is_floating(type.dtype)) return type.shape;
    const double size = size_of(type.shape), most_size = size > most_ ? most_ / 2 : size;
    const Shape* chosen = &type.shape;
    for (const Shape& shape : pass->shapes) {
      if (size_of(shape) < std::max(least_in_part * most_, std::min(fewest_for_statistics, most_ / 2))) break;
      chosen = &shape;
      if (size_of(shape) <= most_size && pass->elements * size_of(shape) / size <= most_in_region * most_)
        break;
    }
    return *chosen;
  }

  void add_claims(Id id) {
    const std::vector<Claim>& all = subject_.claims();
    const Shape& shape = unrolled_.steps[id].type.shape;
    for (const Box& box : boxes_in(Box::of(shape), shape_of_parts(id))) {
      const NodeId node = tape_.graph().id_of(compute(id, box).back());
      for (const Claim& claim : std::ranges::equal_range(all, unrolled_.origins[id].node, {}, &Claim::node)) {
        if (!subject_.has_shape(claim)) continue;
        claims_.push_back({node, claim.dtype, claim.is_gradient, claim.is_output, shape, box.start});
        supplied_.emplace_back([reader = reader_, &claim, box] { return reader->read(claim.tensor, box); });
        places_.push_back({static_cast<std::size_t>(&claim - all.data()), box});
      }
    }
  }

  /// That box of each output of the step's pass, or the step itself if it has none.
  std::vector<Value> compute(Id id, const Box& box) {
    const Tiling::Step& step = unrolled_.steps[id];
    const Tiling::Pass* pass = tiling_.pass_of(id);
    if (step.kind == Kind::given) return {add_leaf(id, box)};
    if (pass == nullptr) {
      Values operands;
      for (const Id operand : step.operands)
        operands.push_back(read(operand, Box::of(unrolled_.steps[operand].type.shape)));
      return {
          add(id, true, [&] { return Recorder::apply(unrolled_.origins[id].step->operation, operands); })};
    }
    const std::vector<Box> boxes = boxes_in(box, pass->shapes.back());
    std::vector<Values> tiles(pass->outputs.size());
    for (const Box& each : boxes) {
      const Values outputs = add_tile(tiling_.tile(*pass, each));
      for (std::size_t k = 0; k < tiles.size(); ++k) tiles[k].push_back(outputs[k]);
    }
    std::vector<Value> values;
    values.reserve(tiles.size());
    for (std::size_t k = 0; k < tiles.size(); ++k) {
      values.push_back(joined(tiles[k], boxes, [&](std::int64_t axis, const Values& parts, const Shape&) {
        return add(pass->outputs[k], false, [&] { return apply_primitive(p::Concat{axis}, parts); });
      }));
    }
    return values;
  }

  /// It takes from the tile before what that has too, such as the rows of a product's first factor.
  Values add_tile(const Tiling::Tile& tile) {
    auto before = std::exchange(last_tile_, {});
    const std::vector<bool> is_only_gathered = tables_in(tile);
    Values values;
    for (const Tiling::Tile::Step& step : tile.steps) {
      const bool is_table = is_only_gathered[values.size()];
      const auto known = step.box ? before.find({step.origin, *step.box}) : before.end();
      values.push_back(known != before.end() ? known->second : add_step(step, values, is_table));
      if (step.box && !is_table) last_tile_.emplace(std::pair(step.origin, *step.box), values.back());
    }
    Values outputs;
    for (const Id id : tile.outputs) outputs.push_back(values[id]);
    return outputs;
  }

  Value add_step(const Tiling::Tile::Step& step, const Values& earlier, bool is_table) {
    Values operands;
    for (const Id operand : step.operands) operands.push_back(earlier[operand]);
    const Id id = step.origin;
    return std::visit(Overloaded{[&](Tiling::Tile::Whole) { return read(id, *step.box, is_table); },
                                 [&](Tiling::Tile::Own) {
                                   return add(id, true, [&] {
                                     return record_builtin(unrolled_.origins[id].step->operation->name(),
                                                           operands);
                                   });
                                 },
                                 [&](const Primitive& primitive) {
                                   return add(id, true, [&] { return apply_primitive(primitive, operands); });
                                 },
                                 [&](const Tensor& constant) {
                                   return add_input(id, false, step.type, [constant] { return constant; });
                                 }},
                      step.source);
  }

  Value read(Id id, const Box& box, bool is_table = false) {
    const bool is_all = box.shape == unrolled_.steps[id].type.shape;
    if (unrolled_.steps[id].kind == Kind::given && !(is_all && whole_[id]))
      return is_all ? whole_[id].emplace(add_leaf(id, box)) : add_leaf(id, box, is_table);
    return is_all ? *whole_[id] : add(id, false, [&] { return apply_primitive(box.slice(), {*whole_[id]}); });
  }

  /// A table is only gathered from, which gives the same for any strides. So it is not copied.
  Value add_leaf(Id id, const Box& box, bool is_table = false) {
    const Unrolled::Origin& origin = unrolled_.origins[id];
    const TensorType type{origin.step->type.dtype, box.shape};
    if (!origin.is_cut) {
      const Tensor whole = origin.role != nullptr ? *origin.step->value : subject_.leaf(origin.node);
      return add_input(id, true, type, [whole, box, is_table] {
        return is_table ? part_of(whole, box) : in_plain_layout(part_of(whole, box));
      });
    }
    const Claim& cut = *subject_.cut_at(origin.node);
    cuts_.emplace(tape_.graph().size(),
                  TiledSubject::Place{static_cast<std::size_t>(&cut - subject_.claims().data()), box});
    const Value leaf = add_input(id, false, type, [reader = reader_, &cut, box] {
      return in_plain_layout(reader->read(cut.tensor, box));
    });
    facts_.back().cut = cut.dtype;
    facts_.back().name = cut.name;
    facts_.back().whole = origin.step->type.shape;
    facts_.back().start = box.start;
    return leaf;
  }

  Value add_input(Id id, bool has_role, const TensorType& type, Regions::Read read) {
    const Value leaf =
        add(id, has_role, [&] { return tape_.input(std::to_string(facts_.size()), type.shape, type.dtype); });
    leaves_.back() = std::move(read);
    return leaf;
  }

  /// `record` records one node, which serves step `id`. One that only moves its tiles has no role.
  Value add(Id id, bool has_role, const std::function<Value()>& record) {
    const Unrolled::Origin& origin = unrolled_.origins[id];
    const Node& node = subject_.graph().node(origin.node);
    std::shared_ptr<const Label>& label = TapeRecorder::of(tape_).current_label;
    label = node.label;
    if (origin.role != nullptr && origin.step->label)
      label = std::make_shared<const Label>(Label{label ? label->name : "", origin.step->label->kind});
    const Value value = record();
    const auto* zip = node.operation ? std::get_if<p::Zip>(node.operation->primitive()) : nullptr;
    facts_.push_back({.origin = origin.node,
                      .name = std::string(subject_.graph().name_of(origin.node)),
                      .storage = subject_.storage(origin.node),
                      .is_backward = subject_.is_backward(origin.node),
                      .is_deep = subject_.is_deep(origin.node),
                      .is_all_f64 = subject_.is_all_f64(origin.node),
                      .is_computed = node.operation != nullptr,
                      .is_cast = subject_.is_cast(origin.node),
                      .is_product = zip != nullptr && zip->function == p::Binary::mul});
    if (has_role && origin.role != nullptr) facts_.back().role = *origin.role;
    leaves_.emplace_back();
    return value;
  }

  const Subject& subject_;
  double most_;
  Unrolled unrolled_;
  Tiling tiling_;
  Tape tape_;
  std::vector<std::optional<Value>> whole_;
  std::map<std::pair<Id, Box>, Value> last_tile_;
  std::shared_ptr<BoxReader> reader_ = std::make_shared<BoxReader>();

  std::vector<NodeFacts> facts_;
  std::vector<Regions::Read> leaves_, supplied_;
  std::vector<TileClaim> claims_;
  std::vector<TiledSubject::Place> places_;
  std::map<NodeId, TiledSubject::Place> cuts_;
};

}  // namespace

TiledSubject tiled(const Subject& subject, const CheckOptions& options) {
  if (options.largest_value < 1) throw UsageError("largest_value counts elements, so it must be positive");
  TiledSubject made = Recording(subject, static_cast<double>(options.largest_value)).record();
  Regions& regions = made.regions;
  double elements = 0;
  for (NodeId id = 0; id < regions.graph().size(); ++id)
    elements += size_of(regions.graph().node(id).type.shape);
  regions.is_small = elements < most_with_large_ensemble;
  regions.affords_ideal = affords_ideal_values(regions);
  return made;
}

}  // namespace halfulp::checking
