#pragma once

#include <optional>
#include <vector>

#include "tensor/program.hpp"

// What the tiers need to know of a program as a whole.
namespace halfulp::kernels::certified {

using Steps = std::vector<Program::Step>;

template <class Kind>
bool is(const Program::Step& step) {
  return std::get_if<Kind>(std::get_if<Primitive>(&step.source)) != nullptr;
}

/// Whether the contract makes the program its real-number value, and not its steps in f64: its result is a
/// narrow float, or is no float and has narrow operands. A large program with a long chain of matrix
/// products is left out, since each widens an enclosure by several bits.
bool is_correctly_rounded(const Program& program);

/// For each step, whether it or one before it may round. `operands` says so of those, and is false past its
/// end.
std::vector<bool> inexact_steps(const Steps& steps, const std::vector<bool>& operands = {});

/// Steps that give the program's value when each is correctly rounded by itself, if there are such: none
/// rounds, or one does whose result is then only moved.
std::optional<Steps> rounded_once(const Steps& steps);

/// The same steps, in which a last cast rounds. Any other that is `carrying` is the identity.
Steps rounding_last(Steps steps);

}  // namespace halfulp::kernels::certified
