#pragma once

#include <halfulp/graph.hpp>

#include "kernels/attention/attention.hpp"

namespace halfulp {

/// What a composite computes, if it has the very steps of the built-in `attention` of f32 or narrower, or of
/// its rule for q, k or v, and no soft cap. Else null. It lives as long as the composite.
const kernels::attention::Form* attention_form(const Composite& composite);

}  // namespace halfulp
