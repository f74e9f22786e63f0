#include "kernels/fused/schedule.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "kernels/certified/steps.hpp"
#include "kernels/fused/propagation.hpp"
#include "kernels/fused/steps.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace primitive;
using StepId = std::uint32_t;

/// A cheap step is computed again in each region that reads it, up to this many.
constexpr std::size_t most_copies = 3;

/// The steps that are computed together to make one stored value.
struct Group {
  std::vector<StepId> members;  // the last first
  std::int64_t rows = 0;        // 0 until a reduction or a spread sets the rows
  std::int64_t columns = 1;

  bool admits(const Role& role) const {
    return role.rows == 0 || rows == 0 || (role.rows == rows && role.columns == columns);
  }
  void add(StepId id, const Role& role) {
    members.push_back(id);
    if (role.rows == 0) return;
    rows = role.rows;
    columns = role.columns;
  }
};

/// A region's result goes through a double and is rounded. That loses large integers, and the bits of a NaN
/// that was only moved, which show unless the program ends in a cast. And a view costs nothing as it is.
bool can_end_region(const Step& step, const Role& role, bool ends_in_cast) {
  if (role.kind == Role::Kind::none || role.kind == Role::Kind::identity || role.kind == Role::Kind::spread)
    return false;
  if (as<Select>(step) && is_floating(step.type.dtype)) return ends_in_cast && step.type.dtype == f64;
  return !is_integer(step.type.dtype);
}

/// What the first tier has no bounds for is left to ball arithmetic.
bool can_be_enclosed(const Step& step, const Steps& steps, const std::vector<bool>& inexact) {
  const DType from = steps[step.operands[0]].type.dtype;
  const auto* cast = as<Cast>(step);
  if (cast != nullptr && cast->mode == Cast::Mode::carrying && is_floating(cast->dtype))
    return cast->dtype == f64 && !certified::may_round(*cast, from, f64);
  if (std::ranges::none_of(step.operands, [&](StepId id) -> bool { return inexact[id]; })) return true;
  if (cast != nullptr)
    return !is_floating(from) ? cast->dtype == f64 : is_floating(cast->dtype) && cast->dtype != f64;
  if (const auto* map = as<Map>(step)) return takes_errors(map->function);
  if (const auto* zip = as<Zip>(step)) return takes_errors(zip->function);
  const auto* reduce = as<Reduce>(step);
  return reduce == nullptr || !is_index(reduce->kind);
}

/// The rounding of an enclosure ends its region.
bool rounds_enclosure(const Step& step, const std::vector<bool>& inexact) {
  const auto* cast = as<Cast>(step);
  return cast != nullptr && cast->dtype != f64 && inexact[step.operands[0]];
}

/// For each step that is stored, its group; for the others, an empty one. Going backwards, all the readers of
/// a step are known by the time that it is decided.
std::vector<Group> groups_of(const Steps& steps, const std::vector<Role>& roles,
                             const std::vector<bool>& inexact) {
  std::vector<Group> groups(steps.size());
  std::vector<std::vector<StepId>> readers(steps.size());  // groups
  std::vector<bool> must_store(steps.size(), false);
  must_store.back() = true;

  for (StepId id = steps.size(); id-- > 0;) {
    std::vector<StepId>& homes = readers[id];
    std::ranges::sort(homes);
    homes.erase(std::unique(homes.begin(), homes.end()), homes.end());
    if (homes.empty() && !must_store[id]) continue;

    const Role& role = roles[id];
    const std::size_t copies =
        role.kind == Role::Kind::costly || role.kind == Role::Kind::reduction ? 1 : most_copies;
    const bool stored = must_store[id] || role.kind == Role::Kind::none ||
                        rounds_enclosure(steps[id], inexact) || homes.size() > copies ||
                        !std::ranges::all_of(homes, [&](StepId home) { return groups[home].admits(role); });
    if (stored) homes = {id};
    for (const StepId home : homes) groups[home].add(id, role);
    for (const StepId operand : steps[id].operands) {
      if (stored && !can_end_region(steps[id], role, as<Cast>(steps.back()) != nullptr || inexact[id])) {
        must_store[operand] = true;
      } else {
        readers[operand].insert(readers[operand].end(), homes.begin(), homes.end());
      }
    }
  }
  return groups;
}

/// Turns a group into nodes.
class RegionBuilder {
 public:
  RegionBuilder(const Steps& steps, const Group& group)
      : steps_(steps),
        root_(group.members.front()),
        rows_(group.rows != 0 ? group.rows : element_count(steps[root_].type.shape)),
        columns_(group.columns) {
    std::for_each(group.members.rbegin(), group.members.rend(), [&](StepId id) {
      const NodeId node = translate(id);
      nodes_of_[id] = node;
    });
  }

  Region region() const { return {rows_, columns_, steps_[root_].type, Code(nodes_, nodes_of_.at(root_))}; }

  std::vector<StepId> inputs;

 private:
  NodeId emit(StepId id, const Node::Action& action, std::vector<NodeId> operands) {
    const bool per_row = element_count(steps_[id].type.shape) != rows_ * columns_;
    nodes_.push_back({action, std::move(operands), per_row});
    return nodes_.size() - 1;
  }

  NodeId node_of(StepId id) {
    if (const auto found = nodes_of_.find(id); found != nodes_of_.end()) return found->second;
    if (const std::optional<double> value = uniform_value(steps_[id])) {
      return nodes_of_[id] = emit(id, Constant{*value}, {});
    }
    inputs.push_back(id);
    return nodes_of_[id] = emit(id, Load{static_cast<std::uint32_t>(inputs.size() - 1)}, {});
  }

  NodeId translate(StepId id) {
    const Step& step = steps_[id];
    std::vector<NodeId> operands;
    operands.reserve(step.operands.size());
    for (const StepId operand : step.operands) operands.push_back(node_of(operand));

    if (const auto* map = as<Map>(step)) return emit(id, *map, operands);
    if (const auto* zip = as<Zip>(step)) {
      const bool squares = zip->function == Binary::pow && uniform_value(steps_[step.operands[1]]) == 2;
      return squares ? emit(id, Zip{Binary::mul}, {operands[0], operands[0]}) : emit(id, *zip, operands);
    }
    if (as<AddAll>(step)) return emit(id, Zip{Binary::add}, operands);
    if (as<Select>(step)) return emit(id, Select{}, operands);
    if (as<Concat>(step)) return operands[0];
    if (const auto* reduce = as<Reduce>(step)) {
      const bool absorbed = element_count(steps_[step.operands[0]].type.shape) != rows_ * columns_;
      return emit(id, ReduceRows{reduce->kind, absorbed ? *last_term(step, steps_) : -0.0}, operands);
    }
    // The region's result is rounded anyway.
    if (as<Cast>(step) && step.type.dtype != f64 && id != root_)
      return emit(id, Round{step.type.dtype}, operands);
    const bool grows = element_count(step.type.shape) != element_count(steps_[step.operands[0]].type.shape);
    return grows ? emit(id, Spread{}, operands) : operands[0];
  }

  const Steps& steps_;
  StepId root_;
  std::int64_t rows_, columns_;
  std::vector<Node> nodes_;
  std::unordered_map<StepId, NodeId> nodes_of_;
};

/// Its inputs are numbered as steps, not yet as stages.
Schedule::Stage stage_of(const Steps& steps, const Group& group, bool fuses_alone) {
  const Step& step = steps[group.members.front()];
  if (const auto* operand = std::get_if<Program::Operand>(&step.source)) return {*operand};
  if (const auto* constant = std::get_if<Tensor>(&step.source)) return {*constant};
  if (group.members.size() == 1 && !fuses_alone) {
    return {Schedule::Single{std::get<Primitive>(step.source), step.type}, step.operands};
  }
  const RegionBuilder builder(steps, group);
  return {builder.region(), builder.inputs};
}

template <class... Kinds>
bool is_single(const Schedule::Stage& stage) {
  const auto* single = std::get_if<Schedule::Single>(&stage.work);
  return single != nullptr && (std::holds_alternative<Kinds>(single->primitive) || ...);
}

/// Returns whether there are any.
bool mark_worth_keeping(std::vector<Schedule::Stage>& stages) {
  for (Schedule::Stage& stage : stages | std::views::reverse) {
    const bool contracts = is_single<MatMul, Conv>(stage);
    stage.worth_keeping = stage.worth_keeping || contracts;
    if (!contracts && !(stage.worth_keeping && is_single<Reshape, Permute>(stage))) continue;
    for (const std::uint32_t input : stage.inputs) stages[input].worth_keeping = true;
  }
  return std::ranges::any_of(stages, &Schedule::Stage::worth_keeping);
}

/// A sum over the rows of a region, as in the gradient of a norm's weight, computes them itself.
void fuse_sums_of_rows(Schedule& schedule, const Steps& steps, const std::vector<bool>& inexact) {
  std::vector<Schedule::Stage>& stages = schedule.stages;
  for (Schedule::Stage& stage : stages) {
    const auto* reduce = is_single<Reduce>(stage) ? as<Reduce>(steps[stage.step]) : nullptr;
    if (reduce == nullptr || reduce->kind != Reduction::sum) continue;
    const Shape& from = steps[steps[stage.step].operands[0]].type.shape;
    std::uint32_t id = stage.inputs[0];
    while (is_single<Reshape>(stages[id])) id = stages[id].inputs[0];
    const auto* region = std::get_if<Region>(&stages[id].work);
    const auto is_leading = [&](std::int64_t axis) {
      for (std::int64_t before = 0; before < axis; ++before) {
        if (from[before] > 1 && !std::ranges::binary_search(reduce->axes, before)) return from[axis] == 1;
      }
      return true;
    };
    const TensorType& type = steps[stage.step].type;
    if (region == nullptr || region->sums_rows || !inexact[stages[id].step] || region->type.dtype != f64 ||
        region->columns == 1 || region->columns != element_count(type.shape) ||
        region->rows * region->columns != element_count(from) ||
        !std::ranges::all_of(reduce->axes, is_leading)) {
      continue;
    }
    Region summing = *region;
    summing.type = type;
    summing.sums_rows = true;
    stage.work = std::move(summing);
    stage.inputs = stages[id].inputs;
  }
}

Schedule stages_of(const Steps& steps, const std::vector<Role>& roles, const std::vector<bool>& inexact) {
  const std::vector<Group> groups = groups_of(steps, roles, inexact);
  std::vector<std::optional<Schedule::Stage>> made(steps.size());
  std::vector<bool> needed(steps.size(), false);
  needed.back() = true;
  for (StepId id = steps.size(); id-- > 0;) {
    if (!needed[id]) continue;
    // One step of a first tier is quicker than one of ball arithmetic.
    const bool fuses_alone = inexact[id] && can_end_region(steps[id], roles[id], true);
    Schedule::Stage& stage = made[id].emplace(stage_of(steps, groups[id], fuses_alone));
    stage.step = id;
    for (const StepId input : stage.inputs) needed[input] = true;
  }

  Schedule schedule;
  std::vector<std::uint32_t> places(steps.size());
  for (StepId id = 0; id < steps.size(); ++id) {
    if (!made[id]) continue;
    places[id] = schedule.stages.size();
    for (std::uint32_t& input : made[id]->inputs) input = places[input];
    schedule.stages.push_back(std::move(*made[id]));
  }
  return schedule;
}

}  // namespace

Schedule schedule_of(const Program& program) {
  Steps steps = simplified(program.steps, true);
  Schedule schedule = stages_of(steps, roles_of(steps), std::vector<bool>(steps.size()));
  if (mark_worth_keeping(schedule.stages)) schedule.steps = std::move(steps);
  return schedule;
}

Schedule enclosing_schedule_of(const Steps& given, std::span<const InputFacts> operands) {
  const Steps steps = simplified(given, false);
  std::vector<bool> has_radius;
  for (const InputFacts& operand : operands) has_radius.push_back(operand.has_radius);
  const std::vector<bool> inexact = certified::inexact_steps(steps, has_radius);
  std::vector<Role> roles = roles_of(steps);
  for (StepId id = 0; id < steps.size(); ++id) {
    if (roles[id].kind != Role::Kind::none && !can_be_enclosed(steps[id], steps, inexact)) roles[id] = {};
  }

  Schedule schedule = stages_of(steps, roles, inexact);
  fuse_sums_of_rows(schedule, steps, inexact);
  std::vector<InputFacts> facts;
  for (Schedule::Stage& stage : schedule.stages) {
    const Step& step = steps[stage.step];
    InputFacts own{step.type.dtype, inexact[stage.step]};
    if (const auto* operand = std::get_if<Program::Operand>(&stage.work)) own = operands[operand->position];
    if (auto* region = std::get_if<Region>(&stage.work); region != nullptr && own.has_radius) {
      std::vector<InputFacts> inputs;
      inputs.reserve(stage.inputs.size());
      for (const std::uint32_t input : stage.inputs) inputs.push_back(facts[input]);
      // Only a cast rounds a real number.
      if (region->narrows() && as<Cast>(step) == nullptr) region->type.dtype = f64;
      region->first_tier = first_tier_of(*region, inputs);
      own.has_radius = region->narrows() || !region->first_tier->quick.others.empty();
    }
    const bool widens = is_single<Cast>(stage) && !own.has_radius && is_widening(step, steps);
    if (widens || is_single<Reshape, Permute, Broadcast, Slice>(stage)) own = facts[stage.inputs[0]];
    facts.push_back(own);
  }
  return schedule;
}

}  // namespace halfulp::kernels::fused
