#pragma once

#include <halfulp/value.hpp>

namespace halfulp {

/// sin(pi/2 * quarters / n) in f64. The angle is reduced in integers, so the zeros are exact.
Value sine_of_quarters(const Value& quarters, std::int64_t n);

}  // namespace halfulp
