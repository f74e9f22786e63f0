#pragma once

#include <vector>

#include <halfulp/fuzz.hpp>

namespace halfulp::fuzzing {

/// One row for each operation of the library. The fuzzer and the table in the docs both read it.
const std::vector<FuzzOperation>& catalogue();

// Its parts, and what they share.
std::vector<FuzzOperation> elementwise_rows();
std::vector<FuzzOperation> builtin_rows();
std::vector<FuzzOperation> tensor_rows();
std::vector<FuzzOperation> layer_rows();
std::vector<FuzzOperation> image_rows();
std::vector<FuzzOperation> sequence_rows();

inline constexpr Draw::Range positive{0x1p-200, Draw::anywhere.high};

/// Floats that may be empty.
Value any_floats(Draw& draw, std::int64_t least_rank = 0);
/// `any_floats`, or now and then integers.
Value any_numbers(Draw& draw, std::int64_t least_rank = 0);
/// Floats of any dtype, in a given shape.
Value floats_shaped(Draw& draw, const Shape& shape);
Value beside(Draw& draw, const Value& x, const Shape& shape, Draw::Range range = Draw::anywhere);
/// A shape that broadcasts to `shape`; most often that shape itself.
Shape narrower(Draw& draw, Shape shape);
Shape list_between(Draw& draw, std::int64_t count, std::int64_t low, std::int64_t high);
std::int64_t any_axis(Draw& draw, const Value& x);
Axes some_axes(Draw& draw, const Value& x);

}  // namespace halfulp::fuzzing
