#include "kernels/tiled_program.hpp"

#include <algorithm>
#include <map>

#include "tensor/overloaded.hpp"
#include "tensor/schedule.hpp"
#include "tensor/tiles/tiling.hpp"

namespace halfulp::kernels {
namespace {

using Id = Tiling::Id;
using Tile = Tiling::Tile;
using Run = std::function<Tensor(const Program&, std::span<const Tensor>)>;
using Values = std::vector<std::optional<Tensor>>;

double size_of(const Program::Step& step) { return static_cast<double>(element_count(step.type.shape)); }

Tiling tiling_of(const Program& program, double most) {
  std::vector<Tiling::Step> steps;
  for (const Program::Step& step : program.steps) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    steps.push_back(primitive != nullptr
                        ? Tiling::Step{Tiling::Step::Kind::primitive, step.type, step.operands, primitive}
                        : Tiling::Step{.kind = Tiling::Step::Kind::given, .type = step.type, .weight = 0});
  }
  return {std::move(steps), {static_cast<Id>(program.steps.size() - 1)}, most};
}

/// Runs the steps that lead to `result` from the `values` that are known, as one program. The kernels see
/// constants as such, since they simplify by them.
Tensor run_steps(const std::vector<Program::Step>& steps, const Values& values, Id result, const Run& run) {
  std::vector<bool> roots(result + 1);
  roots[result] = true;
  const auto is_operand = [&](Id id) {
    return values[id] && !std::holds_alternative<Tensor>(steps[id].source);
  };
  const auto operands_of = [&](Id id) { return is_operand(id) ? std::span<const Id>() : steps[id].operands; };
  Program program;
  std::vector<Tensor> operands;
  std::vector<Id> moved_to(result + 1);
  for (const ScheduledStep& next : schedule(roots, roots, operands_of)) {
    moved_to[next.node] = program.steps.size();
    Program::Step& step = program.steps.emplace_back(steps[next.node]);
    if (is_operand(next.node)) {
      step = {Program::Operand{operands.size()}, {}, step.type};
      operands.push_back(*values[next.node]);
    }
    for (Id& operand : step.operands) operand = moved_to[operand];
  }
  return run(program, operands);
}

/// Its outputs.
std::vector<Tensor> run_tile(const Tile& tile, const Program& program, const Values& whole, const Run& run) {
  std::vector<Program::Step> steps;
  Values values(tile.steps.size());
  for (const Tile::Step& step : tile.steps) {
    Program::Step made{Program::Operand{}, step.operands, step.type};
    std::visit(Overloaded{[&](Tile::Whole) {
                            const Tensor& part =
                                values[steps.size()].emplace(part_of(*whole[step.origin], *step.box));
                            if (std::holds_alternative<Tensor>(program.steps[step.origin].source))
                              made.source = part;
                          },
                          [](Tile::Own) {},  // a program has only primitives
                          [&](const auto& source) { made.source = source; }},
               step.source);
    steps.push_back(std::move(made));
  }
  std::vector<Tensor> outputs;
  outputs.reserve(tile.outputs.size());
  for (const Id id : tile.outputs) outputs.push_back(values[id].emplace(run_steps(steps, values, id, run)));
  return outputs;
}

}  // namespace

bool needs_tiles(const Program& program) {
  constexpr double most = 0x1p22;
  double outside = size_of(program.steps.back()), inside = 0;
  for (const Program::Step& step : program.steps) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    if (primitive == nullptr) outside = std::max(outside, size_of(step));
    inside = std::max(inside, size_of(step));
    if (primitive == nullptr || !std::holds_alternative<primitive::MatMul>(*primitive)) continue;
    const auto is_large = [&](Id id) { return size_of(program.steps[id]) > most; };
    if (size_of(step) > most || std::ranges::any_of(step.operands, is_large)) return true;
  }
  return inside > std::max(most, 2 * outside);
}

Tensor in_tiles(const Program& program, std::span<const Tensor> operands, const Context& context,
                const Run& run, double most) {
  const Tiling tiling = tiling_of(program, most);
  const auto concat = [&](std::int64_t axis, const std::vector<Tensor>& parts, const Shape& shape) {
    return evaluate(primitive::Concat{axis}, parts, {parts[0].dtype(), shape}, context);
  };
  Values whole(program.steps.size());
  for (Id id = 0; id < whole.size(); ++id) {
    const Program::Step& step = program.steps[id];
    if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
      whole[id] = operands[operand->position];
    } else if (const auto* constant = std::get_if<Tensor>(&step.source)) {
      whole[id] = *constant;
    } else if (const Tiling::Pass* pass = tiling.pass_of(id)) {
      const std::vector<Box> boxes = boxes_in(Box::of(step.type.shape), pass->shapes.back());
      std::vector<std::vector<Tensor>> parts(pass->outputs.size());
      for (const Box& box : boxes) {
        const std::vector<Tensor> outputs = run_tile(tiling.tile(*pass, box), program, whole, run);
        for (std::size_t k = 0; k < parts.size(); ++k) parts[k].push_back(outputs[k]);
      }
      for (std::size_t k = 0; k < parts.size(); ++k)
        whole[pass->outputs[k]] = joined(std::move(parts[k]), boxes, concat);
    } else if (tiling.has_turn(id)) {
      whole[id] = run_steps(program.steps, whole, id, run);
    }
  }
  return *whole.back();
}

}  // namespace halfulp::kernels
