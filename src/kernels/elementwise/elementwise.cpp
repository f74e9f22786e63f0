#include "kernels/elementwise/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/integers.hpp"
#include "kernels/elementwise/reader.hpp"
#include "kernels/elementwise/tiers.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::elementwise {
namespace {

using namespace primitive;

// Chunks that make a task worth its start.
constexpr std::int64_t cheap_grain = 32;
constexpr std::int64_t costly_grain = 8;

template <class Element = double>
struct alignas(64) Buffer {
  Element data[chunk];
};

/// A range of the result's positions, and the place of its elements.
struct Piece {
  std::int64_t begin;
  std::size_t count;
  std::byte* result;
};

/// Calls `compute(piece)` for each chunk of the result.
template <class Compute>
Tensor in_pieces(const TensorType& type, std::int64_t grain, const Compute& compute) {
  constexpr auto length = static_cast<std::int64_t>(chunk);
  TensorBuffer result(type);
  const std::int64_t size = result.size();
  const auto chunks = [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t begin = first * length; begin < last * length; begin += length) {
      const auto count = static_cast<std::size_t>(std::min(length, size - begin));
      compute(Piece{begin, count, result.data() + begin * size_of(type.dtype)});
    }
  };
  const std::int64_t count = (size + length - 1) / length;
  if (count <= grain) {
    chunks(0, count);
  } else {
    parallel_for(count, grain, chunks);
  }
  return std::move(result).finish();
}

/// Runs a kernel that writes the result's own dtype, without letting it write past the piece.
void run_into(Kernel kernel, const Source* operands, const Piece& piece, DType dtype) {
  if (piece.count % block == 0) return kernel(operands, piece.result, piece.count);
  Buffer<> whole;
  kernel(operands, whole.data, piece.count);
  std::memcpy(piece.result, whole.data, piece.count * size_of(dtype));
}

/// A result narrower than f64 is rounded twice here. That changes nothing for +, -, ×, ÷ and the square root,
/// because a double has more than twice its precision plus two bits, and a wider range.
void run_on_doubles(Kernel kernel, const Source* operands, const Piece& piece, DType dtype, Kernels kernels) {
  if (dtype == f64) return run_into(kernel, operands, piece, dtype);
  Buffer<> wide;
  kernel(operands, wide.data, piece.count);
  narrow(kernels, dtype, wide.data, piece.result, piece.count);
}

Tensor map(Unary function, const Tensor& x, const TensorType& type, const Context& context) {
  const Reader reader(x);
  if (!is_floating(x.dtype())) {
    return in_pieces(type, cheap_grain, [&](const Piece& piece) {
      Buffer<std::int64_t> values;
      Buffer<> spare;
      reader.integers(piece.begin, piece.count, values.data, spare.data);
      map_integers(function, x.dtype(), values.data, piece.count);
      store_integers(type.dtype, values.data, piece.result, piece.count);
    });
  }
  const Kernel basic = basic_kernel(context.kernels, function);
  return in_pieces(type, basic != nullptr ? cheap_grain : costly_grain, [&](const Piece& piece) {
    Buffer<> wide;
    Buffer<> spare;
    const Source source = reader.doubles(context.kernels, piece.begin, piece.count, wide.data, spare.data);
    if (basic != nullptr) return run_on_doubles(basic, &source, piece, type.dtype, context.kernels);
    round_function(function, source, type.dtype, piece.result, piece.count, context);
  });
}

Tensor zip_of_integers(Binary function, const Tensor& a, const Tensor& b, const TensorType& type) {
  const Reader left(a);
  const Reader right(b);
  return in_pieces(type, cheap_grain, [&](const Piece& piece) {
    Buffer<std::int64_t> values[2];
    Buffer<> spare;
    left.integers(piece.begin, piece.count, values[0].data, spare.data);
    right.integers(piece.begin, piece.count, values[1].data, spare.data);
    zip_integers(function, a.dtype(), values[0].data, values[1].data, piece.count);
    store_integers(type.dtype, values[0].data, piece.result, piece.count);
  });
}

/// The commonest nodes of a graph of scalars, without the set-up that spans need.
template <class Float>
std::optional<Tensor> zip_of_scalars(Binary function, const Tensor& a, const Tensor& b,
                                     const TensorType& type) {
  const Float x = *elements_of<Float>(a);
  const Float y = *elements_of<Float>(b);
  Float value = 0;
  switch (function) {
    case Binary::add: value = x + y; break;
    case Binary::sub: value = x - y; break;
    case Binary::mul: value = x * y; break;
    case Binary::div: value = x / y; break;
    default: return std::nullopt;
  }
  TensorBuffer result(type);
  *result.data<Float>() = std::isnan(value) ? std::numeric_limits<Float>::quiet_NaN() : value;
  return std::move(result).finish();
}

Tensor zip(Binary function, const Tensor& a, const Tensor& b, const TensorType& type,
           const Context& context) {
  const DType dtype = a.dtype();
  if (!is_floating(dtype)) return zip_of_integers(function, a, b, type);
  if ((dtype == f32 || dtype == f64) && a.size() == 1) {
    std::optional<Tensor> quick = dtype == f32 ? zip_of_scalars<float>(function, a, b, type)
                                               : zip_of_scalars<double>(function, a, b, type);
    if (quick) return std::move(*quick);
  }
  const Reader left(a);
  const Reader right(b);
  if (const Kernel native = dtype == f32 ? basic_f32_kernel(context.kernels, function) : nullptr) {
    return in_pieces(type, cheap_grain, [&](const Piece& piece) {
      Buffer<float> buffers[2];
      const Source sources[] = {left.elements(piece.begin, piece.count, buffers[0].data),
                                right.elements(piece.begin, piece.count, buffers[1].data)};
      run_into(native, sources, piece, f32);
    });
  }
  const Kernel basic = basic_kernel(context.kernels, function);
  return in_pieces(type, basic != nullptr ? cheap_grain : costly_grain, [&](const Piece& piece) {
    Buffer<> wide[2];
    Buffer<> spare;
    const Source sources[] = {
        left.doubles(context.kernels, piece.begin, piece.count, wide[0].data, spare.data),
        right.doubles(context.kernels, piece.begin, piece.count, wide[1].data, spare.data)};
    if (basic != nullptr) return run_on_doubles(basic, sources, piece, type.dtype, context.kernels);
    round_function(function, sources[0], sources[1], dtype, piece.result, piece.count, context);
  });
}

Tensor select(std::span<const Tensor> operands, const TensorType& type, const Context& context) {
  const Reader readers[] = {Reader(operands[0]), Reader(operands[1]), Reader(operands[2])};
  const Kernel kernel = select_bits_kernel(context.kernels, size_of(type.dtype));
  return in_pieces(type, cheap_grain, [&](const Piece& piece) {
    Buffer<> buffers[3];
    Source sources[3];
    for (int k = 0; k < 3; ++k) sources[k] = readers[k].elements(piece.begin, piece.count, buffers[k].data);
    run_into(kernel, sources, piece, type.dtype);
  });
}

Tensor cast(const Cast& to, const Tensor& x, const TensorType& type, const Context& context) {
  const Reader reader(x);
  const DType from = x.dtype();
  return in_pieces(type, cheap_grain, [&](const Piece& piece) {
    Buffer<> wide;
    Buffer<> spare;
    Buffer<std::int64_t> integers;
    const double* values = wide.data;
    if (is_floating(from) || (from == boolean && is_floating(to.dtype))) {
      const Source source = reader.doubles(context.kernels, piece.begin, piece.count, wide.data, spare.data);
      values = spread(source, piece.count, wide.data);
    } else {
      reader.integers(piece.begin, piece.count, integers.data, spare.data);
      if (!is_floating(to.dtype)) return store_integers(to.dtype, integers.data, piece.result, piece.count);
      integers_to_doubles(from, integers.data, to.dtype, wide.data, piece.count);
    }
    if (is_integer(to.dtype)) {
      doubles_to_integers(values, to.dtype, integers.data, piece.count);
      return store_integers(to.dtype, integers.data, piece.result, piece.count);
    }
    if (to.mode == Cast::Mode::saturating && is_floating(to.dtype)) {
      const double limit = format_of(to.dtype).largest;
      std::transform(values, values + piece.count, spare.data,
                     [limit](double value) { return std::clamp(value, -limit, limit); });
      values = spare.data;
    }
    narrow(context.kernels, to.dtype, values, piece.result, piece.count);
  });
}

Tensor compute(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& type,
               const Context& context) {
  if (const auto* of = std::get_if<Zip>(&primitive))
    return zip(of->function, operands[0], operands[1], type, context);
  if (const auto* of = std::get_if<Map>(&primitive)) return map(of->function, operands[0], type, context);
  if (const auto* of = std::get_if<Cast>(&primitive)) return cast(*of, operands[0], type, context);
  return select(operands, type, context);
}

/// The operands' shape with 1 for each axis along which they all repeat, if there is such an axis.
std::optional<Shape> distinct_extents(std::span<const Tensor> operands) {
  const Tensor& first = operands[0];
  if (first.is_contiguous()) return std::nullopt;
  std::optional<Shape> extents;
  for (std::int64_t axis = 0; axis < first.rank(); ++axis) {
    const auto repeats = [axis](const Tensor& operand) { return operand.strides()[axis] == 0; };
    if (!std::all_of(operands.begin(), operands.end(), repeats)) continue;
    if (!extents) extents = first.shape();
    (*extents)[axis] = 1;
  }
  return extents;
}

}  // namespace

std::optional<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> operands,
                               const TensorType& result, const Context& context) {
  if (!std::holds_alternative<Zip>(primitive) && !std::holds_alternative<Map>(primitive) &&
      !std::holds_alternative<Cast>(primitive) && !std::holds_alternative<Select>(primitive)) {
    return std::nullopt;
  }
  if (std::optional<Shape> distinct = distinct_extents(operands)) {
    std::vector<Tensor> parts;
    for (const Tensor& operand : operands) parts.push_back(operand.view(*distinct, operand.strides()));
    return broadcasted(compute(primitive, parts, {result.dtype, std::move(*distinct)}, context),
                       result.shape);
  }
  return compute(primitive, operands, result, context);
}

}  // namespace halfulp::kernels::elementwise
