#pragma once

#include <halfulp/numerics.hpp>

namespace halfulp::python {

/// A `Numerics` that nanobind does not take apart.
struct Chosen {
  Numerics numerics;
};

}  // namespace halfulp::python
