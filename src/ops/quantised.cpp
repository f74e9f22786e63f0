// Products of integer levels, as inference engines store and compute them.
#include "ops/quantised.hpp"

#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// The last axis as [blocks, block], with zeros to fill the last block.
Value in_blocks(const Value& x, std::int64_t blocks, std::int64_t block) {
  Shape after(x.rank());
  after.back() = blocks * block - x.extent(-1);
  const Value whole = after.back() == 0 ? x : pad(x, Shape(x.rank()), after);
  return reshape(whole, joined(extents_of(x, 0, x.rank() - 1), {blocks, block}));
}

/// Undoes `in_blocks`.
Value out_of_blocks(const Value& x, std::int64_t extent) {
  const Value whole = reshape(x, joined(extents_of(x, 0, x.rank() - 2), {x.extent(-2) * x.extent(-1)}));
  return whole.extent(-1) == extent ? whole : slice(whole, -1, 0, extent);
}

/// Each block rounded to the levels -127 to 127 of its largest magnitude.
Value through_int8(const Value& blocks) {
  const Value top = max(abs(blocks), -1, true);
  return round(blocks * (127.0 / where(equal(top, 0.0), 1.0, top))) * (top / 127.0);
}

Value packed_matmul_recipe(const Call& call) {
  constexpr std::string_view name = "packed_matmul";
  const Value &x = call[0], &bytes = call[1], &scales = call[2], &zero_points = call[3];
  const std::int64_t bits = call.integer("bits"),
                     block = require_bounded(name, "block", call.integer("block"));
  if (bits != 2 && bits != 4 && bits != 8) throw ValueError("packed_matmul: bits must be 2, 4 or 8");
  if (x.rank() == 0 || bytes.rank() != 2 || bytes.extent(1) * (8 / bits) < x.extent(-1))
    refuse_shapes(name, {x, bytes}, "expected [..., k] x [n, bytes], with at least k levels in a row");
  const std::int64_t inner = x.extent(-1), blocks = (inner + block - 1) / block;
  const Shape by_block{bytes.extent(0), blocks};
  if (scales.shape() != by_block) refuse_shapes(name, {x, bytes, scales}, "each block needs one scale");
  require_broadcasts(name, zero_points, by_block);

  const Value levels = cast(in_blocks(slice(unpacked_levels(bytes, bits), 1, 0, inner), blocks, block), f64);
  const Value zeros = broadcast(zero_points, by_block), steps = unsqueeze(scales, {2});
  const Value weights = out_of_blocks((levels - unsqueeze(zeros, {2})) * steps, inner);
  const std::optional<Value> bias = call.size() > 4 ? std::optional(call[4]) : std::nullopt;
  if (call.integer("allow_int8") == 0) return linear(x, weights, bias);

  const Value rows = or_as(x, out_of_blocks(through_int8(in_blocks(x, blocks, block)), inner));
  Value y = linear(rows, weights, bias);
  if (call.dtype() != f32) return y;
  // Integer kernels sum the unsigned levels, and then take off the zero points' share. That cancels in f32,
  // which a narrower result does not show.
  const Value share = linear(sum(in_blocks(rows, blocks, block), -1), zeros * scales);
  return computed_as(y, linear(rows, out_of_blocks(levels * steps, inner), bias) - share);
}

Value scaled_sums_recipe(const Call& call) {
  for (const Value& operand : call.operands()) require_broadcasts("scaled_sums", operand, call[2].shape());
  const Value scale = call[0] * call[1];
  const double alpha = call.real("alpha");
  Value y = cast(call[2], f64) * (alpha == 1 ? scale : alpha * scale);
  if (call.size() > 3) return y + call[3];
  return y;
}

}  // namespace

Value unpacked_levels(const Value& bytes, std::int64_t bits) {
  Values levels;
  for (std::int64_t shift = 0; shift < 8; shift += bits)
    levels.push_back(shift_right(bytes, static_cast<double>(shift)) & static_cast<double>((1 << bits) - 1));
  Shape shape = bytes.shape();
  shape.back() *= 8 / bits;
  return reshape(stack(levels, -1), shape);
}

template <>
std::vector<Builtin> builtins_of<Family::quantised>() {
  using namespace parameters;
  return {
      {{"packed_matmul", packed_matmul_recipe},
       "linear(x, (levels - zero_points) * scales, bias), with levels of 2, 4 or 8 bits in bytes[out, ...], "
       "the lowest first, and scales[out, blocks]; `allow_int8` tells `check` that a backend may round each "
       "block of x to int8",
       Form::layer,
       {{"x"}, {"bytes", false, Domain::integers, 0, 255}, {"scales"}, {"zero_points"}, {"bias", true}},
       {integer("bits", 4), integer("block", 32), flag("allow_int8")},
       {{{"bits", std::int64_t{2}}}, {{"allow_int8", std::int64_t{1}}}},
       {{{2, 6}, {3, 3}, {3, 1}, {3, 1}, {3}}, {{1, 2, 35}, {2, 18}, {2, 2}, {}}}},
      {{"scaled_sums", scaled_sums_recipe},
       "alpha * a_scale * b_scale * sums + bias, of the integer sums of a quantised product",
       Form::layer,
       {{"a_scale"}, {"b_scale"}, {"sums", false, Domain::integers, -1e6, 1e6}, {"bias", true}},
       {{"alpha", 1.0}},
       {{{"alpha", 0.75}}},
       {{{}, {3}, {2, 3}, {3}}, {{2, 1}, {}, {2, 4}}}},
  };
}

}  // namespace halfulp
