#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/kernels.hpp"
#include "tensor/scaled_product.hpp"

// Sums and contractions in a stated hardware arithmetic. Every other primitive is as under `exact`.
namespace halfulp::emulated {

/// Refuses an arithmetic that has no meaning.
void check(const Emulated& arithmetic);

inline constexpr auto setting_names =
    std::to_array<std::string_view>({"operands", "accumulator", "storage", "order", "ways", "fma", "flush",
                                     "rounding", "seed", "unit", "addend", "restart", "partials"});

/// Changes one setting. The command line, Python and `check`'s profiles all come here. Call `check` after the
/// last, since one may need another.
void set(Emulated& arithmetic, std::string_view name, std::string_view value);
/// Reads settings such as "operands=bf16,accumulator=f32,order=lanes,ways=16". The rest keep their defaults.
Emulated parse(std::string_view settings);
/// The settings that differ from the defaults, and the order, in the form that `parse` reads.
std::string to_string(const Emulated& arithmetic);

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                const Emulated& arithmetic, const kernels::Context& context);

/// For the sums inside a recipe, the native format is the dtype of the recipe's result, not f64. `scaled`
/// says that the program is a product of quantised matrices.
Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Emulated& arithmetic,
                const kernels::Context& context, const std::optional<ScaledProduct>& scaled = {});

}  // namespace halfulp::emulated
