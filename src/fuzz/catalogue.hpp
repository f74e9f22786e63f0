#pragma once

#include <vector>

#include <halfulp/fuzz.hpp>

namespace halfulp::fuzzing {

/// What cases are made of. Any change to it changes them all.
struct Catalogue {
  /// The formats narrower than 16 bits, which are drawn less often than the others.
  std::vector<DType> small_floats;
  std::vector<FuzzOperation> rows;
};

/// Every format, and one row for each operation of the library.
const Catalogue& catalogue();
Catalogue catalogue_with(const std::vector<DType>& small_floats);

/// One of `common` or of `rare`. To be listed twice is to be twice as likely.
DType one_of_either(Draw& draw, std::vector<DType> common, const std::vector<DType>& rare);

// The parts of a catalogue, and what they share.
/// Made from the records of the composites that have no row among `written`.
std::vector<FuzzOperation> builtin_rows(const std::vector<FuzzOperation>& written);
std::vector<FuzzOperation> tensor_rows();
std::vector<FuzzOperation> layer_rows();
std::vector<FuzzOperation> image_rows();
std::vector<FuzzOperation> sequence_rows();
std::vector<FuzzOperation> stored_rows();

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
