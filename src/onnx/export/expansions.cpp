#include "onnx/export/expansions.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "onnx/import/operators.hpp"
#include "ops/idioms.hpp"
#include "ops/rules/rules.hpp"
#include "spec/binary.hpp"
#include "spec/structure.hpp"

namespace halfulp::onnx {
namespace {

using namespace primitive;
using spec::is_any_of;
using Expansion = std::optional<Value>;

/// The dtype that the operator runs in: this one if ONNX Runtime takes it, else a wider one.
DType carrier(const Primitive& primitive, DType dtype) {
  if (is_storage_only(dtype) && !is_any_of<Cast>(primitive)) return is_floating(dtype) ? f32 : i32;
  if (is_any_of<Cast, StopGradient, Reshape, Permute>(primitive)) return dtype;
  if (is_floating(dtype)) {
    return dtype == f64 || (dtype == f16 && !is_any_of<Scatter>(primitive)) ? dtype : f32;
  }
  if (dtype == i32 || is_any_of<Map, Broadcast, Slice, Concat, Gather>(primitive)) return dtype;
  const Zip* zip = std::get_if<Zip>(&primitive);
  if (zip == nullptr || zip->function == Binary::pow) return i64;
  const bool is_logical = spec::record_of(zip->function).definition.domain == Domain::bits;
  if (dtype == boolean) return zip->function == Binary::equal || is_logical ? dtype : i64;
  return size_of(dtype) == 2 && (zip->function == Binary::maximum || zip->function == Binary::minimum)
             ? i64
             : dtype;
}

bool depends_on_order(const Primitive& primitive) {
  if (const auto* reduce = std::get_if<Reduce>(&primitive))
    return is_extreme(reduce->kind) || is_index(reduce->kind);
  if (const auto* scatter = std::get_if<Scatter>(&primitive)) return is_extreme(scatter->kind);
  return is_any_of<ArgSort, MaxPool>(primitive);
}

Value carried(const Primitive& primitive, Values operands, DType dtype, DType wide) {
  const DType result = apply_primitive(primitive, operands).dtype();
  // Flipping the top bit gives u64 the order of i64.
  const bool flips = dtype == u64 && depends_on_order(primitive);
  const auto flipped = [&](const Value& x) { return flips ? x ^ 0x1p63 : x; };
  for (std::size_t i = is_any_of<Select>(primitive) ? 1 : 0; i < operands.size(); ++i) {
    if (operands[i].dtype() == dtype) operands[i] = cast(flipped(operands[i]), wide);
  }
  const Value y = apply_primitive(primitive, operands);
  return result == dtype ? flipped(cast(y, dtype)) : y;
}

Value shifted(Binary function, const Value& x, const Value& count) {
  if (x.dtype() == u64) return where(count < 64.0, zip(function, x, minimum(count, 63.0)), 0.0);
  const auto unsigned_shift = [&](const Value& bits) {
    return cast(zip(function, cast(bits, u64), cast(count, u64)), x.dtype());
  };
  if (function == Binary::shift_left || !is_signed_integer(x.dtype())) return unsigned_shift(x);
  const Value sign_bits = -cast(x < 0.0, x.dtype());
  return unsigned_shift(x ^ sign_bits) ^ sign_bits;
}

Expansion expand(const Zip& zip, const Values& v) {
  const bool real = is_floating(v[0].dtype());
  switch (zip.function) {
    case Binary::not_equal: return ~equal(v[0], v[1]);
    case Binary::fmod: return real ? Expansion() : v[0] - v[0] / v[1] * v[1];
    case Binary::mod: {
      if (!real) return std::nullopt;
      const Value rest = fmod(v[0], v[1]);
      return where(not_equal(rest, 0.0) & ((rest < 0.0) ^ (v[1] < 0.0)), rest + v[1], rest);
    }
    case Binary::shift_left:
    case Binary::shift_right: return shifted(zip.function, v[0], v[1]);
    default: return std::nullopt;
  }
}

/// ONNX leaves the values out of range undefined.
Value saturated_integer(const Cast& conversion, const Value& x) {
  const int bits = 8 * static_cast<int>(size_of(conversion.dtype));
  const bool has_sign = is_signed_integer(conversion.dtype);
  const double past_highest = std::ldexp(1.0, has_sign ? bits - 1 : bits),
               lowest = has_sign ? -past_highest : 0;
  const Value wide = cast(x, f64), least = x.constant(Tensor::scalar(lowest, conversion.dtype));
  const Value inside = apply_primitive(conversion, {where((wide > lowest) & (wide < past_highest), x, 0.0)});
  return where(wide >= past_highest, ~least, where(wide <= lowest, least, inside));
}

/// ONNX leaves a negative number open, and out of range gives NaN even where rounding would come back inside.
Value power_of_two(const Cast& conversion, const Value& x) {
  const NumberFormat& format = format_of(conversion.dtype);
  const Value inside = minimum(maximum(x, format.smallest_normal()), format.largest);
  const Value is_number = (x > 0.0) & (x < 1.5 * format.largest);
  return apply_primitive(conversion, {where(is_number, inside, std::nan(""))});
}

Expansion expand(const Cast& conversion, const Values& v) {
  const DType from = v[0].dtype(), to = conversion.dtype;
  // Runtimes cast the stored formats to and from few others.
  if (is_storage_only(from) && to != from && to != carrier(Reshape{}, from))
    return apply_primitive(conversion, {cast(v[0], carrier(Reshape{}, from))});
  if (is_floating(from) && is_integer(to) && is_sub_byte(to)) {
    const double highest = format_of(to).largest, lowest = is_signed_integer(to) ? -highest - 1 : 0;
    return cast(minimum(maximum(cast(v[0], i32), lowest), highest), to);
  }
  if (format_of(to).is_positive && from != to && conversion.mode != Cast::Mode::saturating)
    return from == f64 ? power_of_two(conversion, v[0]) : apply_primitive(conversion, {cast(v[0], f64)});
  if (is_floating(from) && is_integer(to)) return saturated_integer(conversion, v[0]);
  // ONNX saturates only to float8, and in the exported opset not an infinity to the fnuz ones.
  const bool onnx_saturates = size_of(to) == 1 && format_of(to).has_negative_zero;
  if (conversion.mode == Cast::Mode::saturating && is_floating(to) && !onnx_saturates) {
    const Value x = cast(v[0], f64);
    const double largest = format_of(to).largest;
    return cast(where(abs(x) > largest, sign(x) * largest, x), to);
  }
  return from == to && conversion.mode != Cast::Mode::saturating ? Expansion(v[0]) : std::nullopt;
}

/// The same bits, as a multiple of a whole number: Floor has no slope for whoever differentiates the model.
Expansion expand(const StopGradient& /*stop*/, const Values& v) {
  if (!is_floating(v[0].dtype())) return v[0];
  const Value x = cast(v[0], f64);
  if (v[0].dtype() != f64) return cast(floor(x * 0x1p149) * 0x1p-149, v[0].dtype());
  // No one scale makes every f64 value whole and keeps it finite.
  const Value large = floor(x), middle = floor(x * 0x1p960) * 0x1p-960;
  const Value small = floor(x * 0x1p960 * 0x1p114) * 0x1p-114 * 0x1p-960;
  return where(equal(large, x), large, where(equal(middle, x), middle, small));
}

Expansion expand(const AddAll& /*sum*/, const Values& v) {
  if (is_floating(v[0].dtype())) return std::nullopt;
  Value total = v[0];
  for (std::size_t i = 1; i < v.size(); ++i) total = total + v[i];
  return total;
}

Expansion expand(const ProdOfOthers& /*product*/, const Values& v) {
  const Value x = is_floating(v[0].dtype()) ? cast(v[0], f64) : v[0];
  const Value before = idioms::products_before(x, x.rank() - 1);
  return cast(before * flip(idioms::products_before(flip(x, -1), x.rank() - 1), -1), v[0].dtype());
}

Expansion expand(const MatMul& product, const Values& v) {
  if (v.size() == 2 || (v[0].rank() == 2 && v[0].size() > 0 && is_floating(v[0].dtype())))
    return std::nullopt;
  return apply_primitive(product, {v[0], v[1]}) + v[2];
}

/// Any side of a convolution, as a matrix product for each group.
Value conv_by_matmul(const Conv& form, const Value& a, const Value& b, const Shape& result) {
  const Shape& image_shape = form.side == Conv::Side::image ? result : a.shape();
  const Shape& filter_shape = form.side == Conv::Side::filter ? result : b.shape();
  const Shape positions = rules::window_positions("conv", form.window, form.image_extents);
  const int64_t n = image_shape[0], g = form.groups, c = filter_shape[1], o = filter_shape[0] / g;
  const int64_t p = element_count(positions), t = element_count(form.window.size);
  const auto columns = [&](const Value& image) {
    return reshape(permute(reshape(unfold(image, form.window), {n, g, c, p, t}), {1, 0, 3, 2, 4}),
                   {g, n * p, c * t});
  };
  const auto rows = [&](const Value& response) {
    return reshape(permute(reshape(response, {n, g, o, p}), {1, 0, 3, 2}), {g, n * p, o});
  };
  if (form.side == Conv::Side::filter) return reshape(matmul(rows(b), columns(a), {.a = true}), result);
  const Value filter = reshape(b, {g, o, c * t});
  if (form.side == Conv::Side::response) {
    return reshape(permute(reshape(matmul(columns(a), filter, {.b = true}), {g, n, p, o}), {1, 0, 3, 2}),
                   result);
  }
  const Value taps = permute(reshape(matmul(rows(a), filter), {g, n, p, c, t}), {1, 0, 3, 2, 4});
  return fold(reshape(taps, joined(joined({n, g * c}, positions), form.window.size)), form.window,
              form.image_extents);
}

Expansion expand(const Conv& form, const Values& v) {
  if (v.size() == 3) return apply_primitive(form, {v[0], v[1]}) + v[2];
  const bool has_kernel = (v[0].dtype() == f32 || v[0].dtype() == f16) && form.window.size.size() <= 3;
  if (has_kernel && form.side != Conv::Side::filter && v[0].size() > 0 && v[1].size() > 0)
    return std::nullopt;
  return conv_by_matmul(form, v[0], v[1], apply_primitive(form, v).shape());
}

/// [positions..., taps...]: the row-major position in the image of each tap. There is no padding.
Value tap_positions(const Value& like, const Window& window, const Shape& image) {
  const int64_t rank = std::ssize(image);
  const Shape positions = rules::window_positions("unfold", window, image);
  Value flat = like.constant(Tensor::scalar(0, i64));
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value start = positions_along(like, positions[axis], axis, 2 * rank);
    const Value tap = positions_along(like, window.size[axis], rank + axis, 2 * rank);
    flat = flat * static_cast<double>(image[axis]) + start * static_cast<double>(window.stride[axis]) +
           tap * static_cast<double>(window.dilation[axis]);
  }
  return flat;
}

Expansion expand(const Unfold& unfolding, const Values& v) {
  const int64_t outer = v[0].rank() - std::ssize(unfolding.window.size);
  const Shape image = extents_of(v[0], outer, v[0].rank());
  const Value planes = reshape(v[0], joined(extents_of(v[0], 0, outer), {element_count(image)}));
  return gather(planes, tap_positions(v[0], unfolding.window, image), -1);
}

Expansion expand(const Fold& folding, const Values& v) {
  const Shape outer = extents_of(v[0], 0, v[0].rank() - 2 * std::ssize(folding.image_extents));
  const Value targets = tap_positions(v[0], folding.window, folding.image_extents);
  const Value terms = reshape(v[0], {element_count(outer), targets.size()});
  const Value zeros = v[0].constant(
      Tensor::filled({v[0].dtype(), {terms.extent(0), element_count(folding.image_extents)}}, 0));
  const Value sums = scatter_add(zeros, broadcast_like(reshape(targets, {targets.size()}), terms), terms, 1);
  return reshape(sums, joined(outer, folding.image_extents));
}

Expansion expand(const MaxPool& pool, const Values& v) {
  const Value& x = v[0];
  const Window& window = pool.window;
  const auto within_size = [&](const Shape& pads) {
    return std::equal(pads.begin(), pads.end(), window.size.begin(), std::less());
  };
  const bool real = is_floating(x.dtype());
  if (!pool.indices && real && x.rank() <= 5 && within_size(window.pad_before) &&
      within_size(window.pad_after)) {
    return std::nullopt;
  }
  const auto taps_of = [&](const Value& planes, const Operand& fill) {
    const Value padded =
        pad(planes, joined({0, 0}, window.pad_before), joined({0, 0}, window.pad_after), fill);
    const Value taps = unfold(padded, {window.size, window.stride, window.dilation});
    return reshape(taps, joined(extents_of(taps, 0, x.rank()), {element_count(window.size)}));
  };
  const Value values = taps_of(x, real ? Operand(-std::numeric_limits<double>::infinity()) : min(x));
  if (!pool.indices && !real) return max(values, -1);
  const Shape image = extents_of(x, 2, x.rank());
  const Value positions = taps_of(reshape(iota(x, element_count(image)), joined({1, 1}, image)), -1.0);
  const Value attains = cast((positions >= 0.0) & equal(values, max(values, -1, true)), i64);
  const Value winner = argmax(attains + 2.0 * cast(not_equal(values, values), i64), -1, true);
  // Reading the winner, not reducing, gives the gradient of a tie to the first alone.
  return squeeze(gather_elements(pool.indices ? broadcast_like(positions, values) : values, winner, -1),
                 Axes{-1});
}

Expansion expand(const Pad& padding, const Values& v) {
  Value x = v[0];
  if (x.size() == 0) return broadcast(v[1], padding.shape);
  if (padding.shape.empty()) return x;
  if (padding.step == Shape(x.rank(), 1)) return std::nullopt;
  // Along each axis, gathers from the elements and one slice of the fill after them.
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (padding.step[axis] == 1 && padding.shape[axis] == x.extent(axis)) continue;
    Shape sources(padding.shape[axis], x.extent(axis)), thin = x.shape();
    for (int64_t i = 0; i < x.extent(axis); ++i) sources[padding.start[axis] + i * padding.step[axis]] = i;
    thin[axis] = 1;
    x = gather(concat({x, broadcast(v[1], thin)}, axis),
               x.constant(Tensor::of_integers({padding.shape[axis]}, sources)), axis);
  }
  return x;
}

Expansion expand(const Map& map, const Values& v) { return expansion(map.function, v[0]); }
Expansion expand(const Reduce& reduce, const Values& v) { return reduce.axes.empty() ? v[0] : Expansion(); }
Expansion expand(const Scatter& /*scatter*/, const Values& v) {
  return v[1].size() == 0 ? v[0] : Expansion();
}

/// Every other primitive is one operator.
template <class Kind>
Expansion expand(const Kind& /*kind*/, const Values& v) {
  return v[0].rank() == 0 && (std::is_same_v<Kind, Slice> || std::is_same_v<Kind, Permute>) ? v[0]
                                                                                            : Expansion();
}

}  // namespace

bool runs_wider(const Primitive& primitive, DType dtype) { return carrier(primitive, dtype) != dtype; }

std::optional<Value> expansion(const Primitive& primitive, const Values& operands) {
  const DType dtype = operands[is_any_of<Select>(primitive) ? 1 : 0].dtype();
  if (const DType wide = carrier(primitive, dtype); wide != dtype)
    return carried(primitive, operands, dtype, wide);
  // Where the addend is a second operator, the product alone could overflow f16.
  const bool adds_apart = operands.size() == 3 && (is_any_of<Conv>(primitive) ||
                                                   (is_any_of<MatMul>(primitive) && operands[0].rank() > 2));
  if (dtype == f16 && adds_apart) return carried(primitive, operands, dtype, f32);
  return std::visit([&](const auto& kind) { return expand(kind, operands); }, primitive);
}

}  // namespace halfulp::onnx
