#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tensor/program.hpp"

// What the scheduler needs to know of a program's steps.
namespace halfulp::kernels::fused {

using Step = Program::Step;
using Steps = std::vector<Step>;

/// The step's primitive, if it is of that kind.
template <class Kind>
const Kind* as(const Step& step) {
  const auto* primitive = std::get_if<Primitive>(&step.source);
  return primitive != nullptr ? std::get_if<Kind>(primitive) : nullptr;
}

/// Steps with the same result, in which small constant parts are computed, operands are rearranged before
/// they are widened, and a sparse gather comes before the elementwise steps that feed it. Some may be dead.
/// Unless `rounding`, the value to keep is the real one, and no constant is rounded.
Steps simplified(const Steps& steps, bool rounding);

/// Whether it is a cast to f64 that keeps every value.
bool is_widening(const Step& step, const Steps& steps);

/// For a step of constants, each of which may store only one value: whether its result is small or does too.
bool is_worth_folding(const Step& step, bool operands_are_uniform);

/// The value of a constant that stores only one.
std::optional<double> uniform_value(const Step& step);

/// For the sum of a `Concat` that only ends each line with one constant term, that term.
std::optional<double> last_term(const Step& sum, const Steps& steps);

/// What a step does inside a region.
struct Role {
  enum class Kind : std::uint8_t {
    none,       ///< it cannot be there
    identity,   ///< it keeps the values and their row-major order
    cheap,      ///< it is elementwise, and better computed twice than stored
    costly,     ///< it is elementwise
    reduction,  ///< from `rows` × `columns` values to `rows`
    spread,     ///< the other way
  };
  Kind kind = Kind::none;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

std::vector<Role> roles_of(const Steps& steps);

}  // namespace halfulp::kernels::fused
