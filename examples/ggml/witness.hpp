#pragma once

#include <optional>

#include "node.hpp"

/// Errors over the norm of the result, against plain loops in long double that owe nothing to halfulp.
struct Testimony {
  double backend = 0;
  double same_loops_in_f32 = 0;
};

/// Empty but for the operations in which ggml has a known flaw.
std::optional<Testimony> testimony_on(const Node& node, const Array& result);
