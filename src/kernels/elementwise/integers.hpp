#pragma once

#include <cstddef>
#include <cstdint>

#include <halfulp/primitive.hpp>

// Spans of integers or bool, held as `decode_integer` gives them. Results wrap when they are stored.
namespace halfulp::kernels::elementwise {

/// In place.
void map_integers(primitive::Unary function, DType dtype, std::int64_t* x, std::size_t count);
/// The result replaces `a`.
void zip_integers(primitive::Binary function, DType dtype, std::int64_t* a, const std::int64_t* b,
                  std::size_t count);

void store_integers(DType dtype, const std::int64_t* from, void* to, std::size_t count);

/// Doubles that round to `target` as the integers themselves do.
void integers_to_doubles(DType dtype, const std::int64_t* from, DType target, double* to, std::size_t count);
/// Truncates and saturates. NaN gives 0.
void doubles_to_integers(const double* from, DType dtype, std::int64_t* to, std::size_t count);

}  // namespace halfulp::kernels::elementwise
