#pragma once

#include <optional>

#include <halfulp/apply.hpp>

// For importers, whose operators may mix dtypes.
namespace halfulp {

/// A conversion that the model did not ask for, and that real arithmetic therefore leaves out.
Value carried_to(const Value& x, DType dtype);
/// `apply`, for floats that may differ in dtype. The result is rounded once, to `dtype`.
Value apply_as(DType dtype, const std::string& name, Values operands, Attributes attributes);

/// A composite with this attribute takes floats of any dtypes, and is rounded to this one.
Attribute result_dtype(DType dtype);
std::optional<DType> result_dtype_in(const Attributes& attributes);

}  // namespace halfulp
