#pragma once

#include <cstdint>
#include <optional>

#include <halfulp/graph.hpp>

// What a recipe tells `check` about the way that honest backends compute it. Each declaration is an operation
// whose value is its first operand, so it changes no bit, and goes wherever the recipe is saved or exported.
namespace halfulp {

enum class Declaration : std::uint8_t { computed_as, stored, off_by, or_as };

/// Empty for any other operation.
std::optional<Declaration> declaration_of(const Operation& operation);

/// `x`, which backends compute by `formula`, and so with its rounding errors.
Value computed_as(const Value& x, const Value& formula);
/// `x`, which even a fused kernel reads back from memory, rounded to the dtype.
Value stored(const Value& x);
/// `x`, with one more error, of about `size` times the unit roundoff of the backend's arithmetic.
Value off_by(const Value& x, const Value& size);
/// `x`, in whose place a backend may use `other`, which is another value in real arithmetic too.
Value or_as(const Value& x, const Value& other);

}  // namespace halfulp
