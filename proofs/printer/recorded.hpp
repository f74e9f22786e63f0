#pragma once

#include <functional>
#include <string>

#include <halfulp/tape.hpp>

namespace halfulp::proofs {

/// An operation on a tape of its own, with the shares that the real sweep gives its operands for a cotangent.
struct Recorded {
  /// `record` makes the operands, which are inputs of the tape, and gives them followed by the result.
  Recorded(Kinks kinks, std::string cotangent, const std::function<Values(Tape&)>& record)
      : tape(Conventions{kinks}), operands(record(tape)), result(operands.back()) {
    operands.pop_back();
    const Value g = tape.input(std::move(cotangent), result.shape(), result.dtype());
    shares = tape.vjp(result, g, Symbols(operands.begin(), operands.end())).gradients();
  }

  Tape tape;
  Values operands;
  Value result;
  Values shares;
};

}  // namespace halfulp::proofs
