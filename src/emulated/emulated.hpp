#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernels/kernels.hpp"

// Sums and contractions in a stated hardware arithmetic. Every other primitive is as under `exact`.
namespace halfulp::emulated {

/// Refuses an arithmetic that has no meaning.
void check(const Emulated& arithmetic);

/// Reads settings such as "operands=bf16,accumulator=f32,order=lanes,ways=16". The rest keep their defaults.
Emulated parse(std::string_view settings);
/// The settings that differ from the defaults, and the order, in the form that `parse` reads.
std::string to_string(const Emulated& arithmetic);

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                const Emulated& arithmetic, const kernels::Context& context);

/// For the sums inside a recipe, the native format is the dtype of the recipe's result, not f64.
Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Emulated& arithmetic,
                const kernels::Context& context);

}  // namespace halfulp::emulated
