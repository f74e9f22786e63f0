#include "emulated/unit_program.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "spec/structure.hpp"

namespace halfulp::emulated {
namespace {

using namespace primitive;
using Step = Program::Step;

template <class... Kinds>
bool is(const Step& step) {
  const auto* primitive = std::get_if<Primitive>(&step.source);
  return primitive != nullptr && spec::is_any_of<Kinds...>(*primitive);
}

/// The dtype of the operand whose elements a step holds. Empty if it computes them, or they are only stored.
std::optional<DType> dtype_behind(const std::vector<Step>& steps, const Step* step) {
  while (is<Reshape, Permute, Broadcast, Slice>(*step) || (is<Cast>(*step) && step->type.dtype == f64))
    step = &steps[step->operands[0]];
  const DType dtype = step->type.dtype;
  const bool is_given = dtype != f64 || std::holds_alternative<Program::Operand>(step->source);
  return is_given && is_floating(dtype) && !is_storage_only(dtype) ? std::optional(dtype) : std::nullopt;
}

/// A computed factor, such as attention's weights or dequantised levels, takes the dtype of the other one, as
/// does the narrower of two. Eight bits are too few for that, unless the result has no more.
std::array<DType, 2> dtypes_for(std::optional<DType> a, std::optional<DType> b, DType native) {
  if (a && b && size_of(*a) == size_of(*b)) return {*a, *b};
  const auto size = [](std::optional<DType> dtype) { return dtype ? size_of(*dtype) : 0; };
  const std::optional<DType> wider = size(a) > size(b) ? a : b;
  const DType both = size(wider) > 1 ? *wider : native;
  return {both, both};
}

}  // namespace

std::vector<Step> with_narrow_factors(const Program& program, const Emulated& arithmetic) {
  const DType native = program.steps.back().type.dtype;
  std::vector<Step> steps;
  std::vector<std::uint32_t> moved_to;
  const auto cast = [&](std::uint32_t& operand, DType dtype) {
    if (steps[operand].type.dtype == dtype) return;
    steps.push_back({Cast{dtype}, {operand}, {dtype, steps[operand].type.shape}});
    operand = steps.size() - 1;
  };
  bool multiplies = false;
  for (Step step : program.steps) {
    for (std::uint32_t& operand : step.operands) operand = moved_to[operand];
    if (is<MatMul, Conv>(step) && is_floating(step.type.dtype)) {
      multiplies = true;
      const std::array dtypes = dtypes_for(dtype_behind(steps, &steps[step.operands[0]]),
                                           dtype_behind(steps, &steps[step.operands[1]]), native);
      for (const int side : {0, 1}) {
        // `operands` rounds the factor itself, and once is enough.
        if (!arithmetic.operands && size_of(dtypes[side]) < size_of(f32))
          cast(step.operands[side], dtypes[side]);
      }
    }
    // A kernel holds its result in f32 before it stores it.
    const bool is_last = moved_to.size() + 1 == program.steps.size();
    if (is_last && multiplies && is<Cast>(step) && size_of(native) < size_of(f32))
      cast(step.operands[0], f32);
    moved_to.push_back(steps.size());
    steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace halfulp::emulated
