#pragma once

#include <vector>

#include <halfulp/numerics.hpp>

#include "tensor/program.hpp"

namespace halfulp::emulated {

/// The steps of a recipe as a kernel on a matrix unit takes them. A recipe is all in f64, so here each factor
/// of a product is cast to the dtype in which the unit would receive it. The product itself stays in f64.
std::vector<Program::Step> with_narrow_factors(const Program& program, const Emulated& arithmetic);

}  // namespace halfulp::emulated
