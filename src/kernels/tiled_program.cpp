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
using certified::Balls;
using Run = std::function<Balls(const Program&, std::span<const Balls>)>;
using Values = std::vector<std::optional<Balls>>;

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
Balls run_steps(const std::vector<Program::Step>& steps, const Values& values, Id result, const Run& run) {
  std::vector<bool> roots(result + 1);
  roots[result] = true;
  const auto is_operand = [&](Id id) {
    return values[id] && !std::holds_alternative<Tensor>(steps[id].source);
  };
  const auto operands_of = [&](Id id) { return is_operand(id) ? std::span<const Id>() : steps[id].operands; };
  Program program;
  std::vector<Balls> operands;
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
std::vector<Balls> run_tile(const Tile& tile, const Program& program, const Values& whole, const Run& run) {
  std::vector<Program::Step> steps;
  Values values(tile.steps.size());
  for (const Tile::Step& step : tile.steps) {
    Program::Step made{Program::Operand{}, step.operands, step.type};
    std::visit(Overloaded{[&](Tile::Whole) {
                            const Balls& part = values[steps.size()].emplace(moved(
                                *whole[step.origin], [&](const Tensor& x) { return part_of(x, *step.box); }));
                            if (std::holds_alternative<Tensor>(program.steps[step.origin].source))
                              made.source = part.high;
                          },
                          [](Tile::Own) {},  // a program has only primitives
                          [&](const auto& source) { made.source = source; }},
               step.source);
    steps.push_back(std::move(made));
  }
  std::vector<Balls> outputs;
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

Balls in_tiles(const Program& program, std::span<const Balls> operands, const Context& context,
               const Run& run, double most) {
  const Tiling tiling = tiling_of(program, most);
  const auto concat = [&](std::int64_t axis, const std::vector<Balls>& parts, const Shape& shape) {
    return certified::evaluate(primitive::Concat{axis}, parts, {parts[0].high.dtype(), shape},
                               certified::Tier::second, context);
  };
  Values whole(program.steps.size());
  for (Id id = 0; id < whole.size(); ++id) {
    const Program::Step& step = program.steps[id];
    if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
      whole[id] = operands[operand->position];
    } else if (const auto* constant = std::get_if<Tensor>(&step.source)) {
      whole[id].emplace(*constant);
    } else if (const Tiling::Pass* pass = tiling.pass_of(id)) {
      const std::vector<Box> boxes = boxes_in(Box::of(step.type.shape), pass->shapes.back());
      std::vector<std::vector<Balls>> parts(pass->outputs.size());
      for (const Box& box : boxes) {
        const std::vector<Balls> outputs = run_tile(tiling.tile(*pass, box), program, whole, run);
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

Tensor in_tiles(const Program& program, std::span<const Tensor> operands, const Context& context,
                const std::function<Tensor(const Program&, std::span<const Tensor>)>& run, double most) {
  const auto on_points = [&](const Program& tile, std::span<const Balls> parts) {
    std::vector<Tensor> tensors;
    tensors.reserve(parts.size());
    for (const Balls& part : parts) tensors.push_back(part.high);
    return Balls(run(tile, tensors));
  };
  return in_tiles(program, std::vector<Balls>(operands.begin(), operands.end()), context, on_points, most)
      .high;
}

}  // namespace halfulp::kernels
