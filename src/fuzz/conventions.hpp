#pragma once

#include <map>

#include "fuzz/case.hpp"

// Where mathematics gives no value, so that a framework which differs from the contract is not at fault.
namespace halfulp::fuzzing {

/// False if a named value or its gradient holds an infinity or a NaN, where each framework goes its own way.
bool has_derivatives(const FuzzCase& given);

/// The operands at some element of which a node's value, or else its gradient, is a convention. Each is given
/// with a plain number in those places.
std::map<NodeId, Tensor> plain_operands(const Case& tested, bool of_gradient);

/// Whether an intermediate does. A backend may hand it on in f32, where it is finite.
bool overflows_a_narrow_format(const Case& tested);

}  // namespace halfulp::fuzzing
