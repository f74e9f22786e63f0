#pragma once

#include <memory>

#include "ops/composite.hpp"

namespace halfulp {

std::unique_ptr<const Program> flatten(const Composite& composite);

}  // namespace halfulp
