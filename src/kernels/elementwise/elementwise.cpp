#include "kernels/elementwise/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/elementwise/chunk_loader.hpp"
#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/half_floats.hpp"
#include "kernels/elementwise/integers.hpp"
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
struct Chunk {
  std::int64_t begin;
  std::size_t count;
  std::byte* result;
};

/// Calls `compute(part)` for each chunk of the result.
template <class Compute>
Tensor in_chunks(const TensorType& type, std::int64_t grain, const Compute& compute) {
  constexpr auto length = static_cast<std::int64_t>(chunk);
  TensorBuffer result(type);
  const std::int64_t size = result.size();
  const auto chunks = [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t begin = first * length; begin < last * length; begin += length) {
      const auto count = static_cast<std::size_t>(std::min(length, size - begin));
      compute(Chunk{begin, count, result.data() + begin * size_of(type.dtype)});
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

/// Runs a kernel that writes the result's own dtype, without letting it write past the part.
void run_into(Kernel kernel, const Source* operands, const Chunk& part, DType dtype) {
  if (part.count % block == 0) return kernel(operands, part.result, part.count);
  Buffer<> whole;
  kernel(operands, whole.data, part.count);
  std::memcpy(part.result, whole.data, part.count * size_of(dtype));
}

/// A result narrower than f64 is rounded twice here. That changes nothing for +, -, ×, ÷ and the square root,
/// because a double has more than twice its precision plus two bits, and a wider range.
void run_on_doubles(Kernel kernel, const Source* operands, const Chunk& part, DType dtype, Kernels kernels) {
  if (dtype == f64) return run_into(kernel, operands, part, dtype);
  Buffer<> wide;
  kernel(operands, wide.data, part.count);
  narrow(kernels, dtype, wide.data, part.result, part.count);
}

Tensor map(Unary function, const Tensor& x, const TensorType& type, const Context& context) {
  const ChunkLoader loader(x);
  if (!is_floating(x.dtype())) {
    return in_chunks(type, cheap_grain, [&](const Chunk& part) {
      Buffer<std::int64_t> values;
      Buffer<> scratch;
      loader.integers(part.begin, part.count, values.data, scratch.data);
      map_integers(function, x.dtype(), values.data, part.count);
      store_integers(type.dtype, values.data, part.result, part.count);
    });
  }
  const Kernel basic = basic_kernel(context.kernels, function);
  return in_chunks(type, basic != nullptr ? cheap_grain : costly_grain, [&](const Chunk& part) {
    Buffer<> wide;
    Buffer<> scratch;
    const Source source = loader.doubles(context.kernels, part.begin, part.count, wide.data, scratch.data);
    if (basic != nullptr) return run_on_doubles(basic, &source, part, type.dtype, context.kernels);
    round_function(function, source, type.dtype, part.result, part.count, context);
  });
}

/// A dtype of one or two bytes has so few values that a large tensor is quicker to look up than to compute.
bool repays_a_table(Unary function, const Tensor& x, Kernels kernels) {
  constexpr std::int64_t uses_of_an_entry = 8;
  const std::size_t size = size_of(x.dtype());
  return size <= 2 && x.size() >= uses_of_an_entry << (8 * size) && is_floating(x.dtype()) &&
         !is_storage_only(x.dtype()) && basic_kernel(kernels, function) == nullptr;
}

template <class Bits>
Tensor map_by_table(Unary function, const Tensor& x, const TensorType& type, const Context& context) {
  const TensorType table_type{type.dtype, {std::int64_t{1} << (8 * sizeof(Bits))}};
  TensorBuffer arguments(table_type);
  std::iota(arguments.data<Bits>(), arguments.data<Bits>() + arguments.size(), Bits{0});
  const Tensor table = map(function, std::move(arguments).finish(), table_type, context);
  const Bits* values = elements_of<Bits>(table);
  const ChunkLoader loader(x);
  return in_chunks(type, cheap_grain, [&](const Chunk& part) {
    Buffer<Bits> buffer;
    const Source source = loader.elements(part.begin, part.count, buffer.data);
    auto* result = reinterpret_cast<Bits*>(part.result);
    for (std::size_t i = 0, count = part.count; i < count; ++i) result[i] = values[*source.at<Bits>(i)];
  });
}

Tensor zip_of_integers(Binary function, const Tensor& a, const Tensor& b, const TensorType& type) {
  const ChunkLoader left(a);
  const ChunkLoader right(b);
  return in_chunks(type, cheap_grain, [&](const Chunk& part) {
    Buffer<std::int64_t> values[2];
    Buffer<> scratch;
    left.integers(part.begin, part.count, values[0].data, scratch.data);
    right.integers(part.begin, part.count, values[1].data, scratch.data);
    zip_integers(function, a.dtype(), values[0].data, values[1].data, part.count);
    store_integers(type.dtype, values[0].data, part.result, part.count);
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

/// Rounding twice changes nothing, since f32 has twice the precision of f16 and two bits more. bf16 has its
/// range, but what f32 rounds there below 2^-126 is no tie of bf16 unless it was one: a sum is exact, a
/// product that loses bits is under 255²·2^-150, which is short of the least tie, and a quotient is at least
/// 2^-143 from any.
void run_on_floats(Kernel kernel, HalfCasts casts, const Source* operands, const Chunk& part, DType dtype) {
  Buffer<float> wide[3];
  Source sources[2];
  for (int k = 0; k < 2; ++k) {
    casts.to_f32(operands + k, wide[k].data, operands[k].repeats() ? block : part.count);
    sources[k] = {wide[k].data, operands[k].index_mask};
  }
  kernel(sources, wide[2].data, part.count);
  const Source result{wide[2].data};
  run_into(casts.from_f32, &result, part, dtype);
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
  const ChunkLoader left(a);
  const ChunkLoader right(b);
  const HalfCasts casts = half_casts(context.kernels, dtype);
  const bool fits_f32 = dtype == f32 || casts.to_f32 != nullptr;
  if (const Kernel native = fits_f32 ? basic_f32_kernel(context.kernels, function) : nullptr) {
    return in_chunks(type, cheap_grain, [&](const Chunk& part) {
      Buffer<float> buffers[2];
      const Source sources[] = {left.elements(part.begin, part.count, buffers[0].data),
                                right.elements(part.begin, part.count, buffers[1].data)};
      if (dtype == f32) return run_into(native, sources, part, f32);
      run_on_floats(native, casts, sources, part, dtype);
    });
  }
  const Kernel basic = basic_kernel(context.kernels, function);
  return in_chunks(type, basic != nullptr ? cheap_grain : costly_grain, [&](const Chunk& part) {
    Buffer<> wide[2];
    Buffer<> scratch;
    const Source sources[] = {
        left.doubles(context.kernels, part.begin, part.count, wide[0].data, scratch.data),
        right.doubles(context.kernels, part.begin, part.count, wide[1].data, scratch.data)};
    if (basic != nullptr) return run_on_doubles(basic, sources, part, type.dtype, context.kernels);
    round_function(function, sources[0], sources[1], dtype, part.result, part.count, context);
  });
}

Tensor select(std::span<const Tensor> operands, const TensorType& type, const Context& context) {
  const ChunkLoader readers[] = {ChunkLoader(operands[0]), ChunkLoader(operands[1]),
                                 ChunkLoader(operands[2])};
  const Kernel kernel = select_bits_kernel(context.kernels, size_of(type.dtype));
  return in_chunks(type, cheap_grain, [&](const Chunk& part) {
    Buffer<> buffers[3];
    Source sources[3];
    for (int k = 0; k < 3; ++k) sources[k] = readers[k].elements(part.begin, part.count, buffers[k].data);
    run_into(kernel, sources, part, type.dtype);
  });
}

/// Null where the cast goes through doubles.
Kernel direct_cast(DType from, const Cast& to, Kernels kernels) {
  if (to.mode == Cast::Mode::saturating) return nullptr;
  if (from == f32) return half_casts(kernels, to.dtype).from_f32;
  return to.dtype == f32 ? half_casts(kernels, from).to_f32 : nullptr;
}

Tensor cast(const Cast& to, const Tensor& x, const TensorType& type, const Context& context) {
  const ChunkLoader loader(x);
  const DType from = x.dtype();
  if (const Kernel direct = direct_cast(from, to, context.kernels)) {
    return in_chunks(type, cheap_grain, [&](const Chunk& part) {
      Buffer<float> buffer;
      const Source source = loader.elements(part.begin, part.count, buffer.data);
      run_into(direct, &source, part, to.dtype);
    });
  }
  return in_chunks(type, cheap_grain, [&](const Chunk& part) {
    Buffer<> wide;
    Buffer<> scratch;
    Buffer<std::int64_t> integers;
    const double* values = wide.data;
    if (is_floating(from) || (from == boolean && is_floating(to.dtype))) {
      const Source source = loader.doubles(context.kernels, part.begin, part.count, wide.data, scratch.data);
      values = spread(source, part.count, wide.data);
    } else {
      loader.integers(part.begin, part.count, integers.data, scratch.data);
      if (!is_floating(to.dtype)) return store_integers(to.dtype, integers.data, part.result, part.count);
      integers_to_doubles(from, integers.data, to.dtype, wide.data, part.count);
    }
    if (is_integer(to.dtype)) {
      doubles_to_integers(values, to.dtype, integers.data, part.count);
      return store_integers(to.dtype, integers.data, part.result, part.count);
    }
    if (to.mode == Cast::Mode::saturating && is_floating(to.dtype)) {
      const double limit = format_of(to.dtype).largest;
      std::transform(values, values + part.count, scratch.data,
                     [limit](double value) { return std::clamp(value, -limit, limit); });
      values = scratch.data;
    }
    narrow(context.kernels, to.dtype, values, part.result, part.count);
  });
}

Tensor compute(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& type,
               const Context& context) {
  if (const auto* of = std::get_if<Zip>(&primitive))
    return zip(of->function, operands[0], operands[1], type, context);
  if (const auto* of = std::get_if<Map>(&primitive)) {
    const Tensor& x = operands[0];
    if (!repays_a_table(of->function, x, context.kernels)) return map(of->function, x, type, context);
    return size_of(x.dtype()) == 1 ? map_by_table<std::uint8_t>(of->function, x, type, context)
                                   : map_by_table<std::uint16_t>(of->function, x, type, context);
  }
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
