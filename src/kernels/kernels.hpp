#pragma once

#include <span>

#include <halfulp/numerics.hpp>
#include <halfulp/primitive.hpp>

#include "tensor/program.hpp"

// The fast twins of `spec`. Callers hold a `DefaultFloatEnvironment`.
namespace halfulp::kernels {

struct Context {
  Kernels kernels;    ///< as `resolve` gives it
  bool fast = false;  ///< native precision in any order, instead of the bits of `spec`
  TierCounts* tiers = nullptr;
};

/// Turns `best` into an instruction set, and refuses one that this processor lacks.
Kernels resolve(Kernels kernels);

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                const Context& context);

/// The bits of evaluating the steps one by one.
Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Context& context);

}  // namespace halfulp::kernels
