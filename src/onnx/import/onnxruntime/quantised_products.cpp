// Products and look-ups whose weights are levels.
#include <fmt/core.h>

#include "onnx/import/onnxruntime/operators.hpp"
#include "ops/quantised.hpp"
#include "tensor/shape.hpp"

namespace halfulp::onnx::onnxruntime {
namespace {

Item optional_input(const Site& n, std::size_t input) { return n.has(input) ? n.items()[input] : Item{}; }

int64_t bits_of(const Site& n) {
  const int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) n.unsupported(fmt::format("bits = {}", bits), "use 2, 4 or 8");
  return bits;
}

/// The zero point that packed levels have by default.
double middle_level(int64_t bits) { return 1 << (bits - 1); }

/// An input in the shape that the attributes give it. Older quantisers wrote them flat.
Value shaped(const Site& n, std::size_t input, std::string_view name, const Shape& shape) {
  n.require(n[input].size() == element_count(shape), fmt::format("{} must be {}", name, to_string(shape)));
  return reshape(n[input], shape);
}

Value matmul_n_bits(const Site& n) {
  if (n.flag("weight_prepacked")) n.unsupported("weight_prepacked", "check the model before it is prepacked");
  const Shape sizes =
      n.bounded("K, N and block_size", {n.integer("K"), n.integer("N"), n.integer("block_size")}, 3, 1);
  const int64_t inner = sizes[0], columns = sizes[1], bits = bits_of(n);
  int64_t block = sizes[2];
  const int64_t blocks = (inner + block - 1) / block;
  const Value& x = n.ranked(0, 1, any_rank);
  n.require(x.extent(-1) == inner && n[1].dtype() == u8 && block * bits % 8 == 0,
            "A needs K columns, and B whole bytes for each block");
  if (n[1].size() == 0) {
    // A projection that was left out.
    const Shape shape = joined(extents_of(x, 0, x.rank() - 1), {columns});
    return broadcast(n.has(5) ? n[5] : idioms::number(x, 0), shape);
  }
  const Value bytes = shaped(n, 1, "B", {columns, blocks * block * bits / 8});
  Value scales = shaped(n, 2, "scales", {columns, blocks});
  Value zero_points = full_like(scales, middle_level(bits));
  if (n.has(3) && is_floating(n[3].dtype())) {
    zero_points = shaped(n, 3, "zero_points", scales.shape());
  } else if (n.has(3)) {
    const Value packed = shaped(n, 3, "zero_points", {columns, (blocks * bits + 7) / 8});
    zero_points = cast(slice(unpacked_levels(packed, bits), 1, 0, blocks), x.dtype());
  }
  if (n.has(4)) {
    // Each column of A names its block.
    const Value groups = idioms::non_negative_index(slice(n.ranked(4, 1, 1), 0, 0, inner), blocks);
    scales = gather(scales, groups, 1);
    zero_points = gather(zero_points, groups, 1);
    block = 1;
  }
  Values operands{x, bytes, scales, zero_points};
  if (n.has(5)) operands.push_back(n[5]);
  const bool allow_int8 = n.integer("accuracy_level", 0) == 4 && !n.has(4);
  return apply_as(x.dtype(), "packed_matmul", operands,
                  {{"bits", bits}, {"block", block}, {"allow_int8", int64_t{allow_int8}}});
}

/// Only the rows that are gathered are unpacked.
Value gather_blocks(const Site& n) {
  const Value &data = n.ranked(0, 1, any_rank), &scales = n.ranked(2, data.rank(), data.rank());
  const int64_t axis = normal_axis(n.op_type(), n.integer("gather_axis", 0), data.shape());
  const int64_t blocked = normal_axis(n.op_type(), n.integer("quantize_axis", 1), data.shape());
  const int64_t bits = data.dtype() == u8 ? bits_of(n) : 8, last = data.rank() - 1;
  n.require(bits == 8 || axis != last, "packed levels cannot be gathered along their last axis");
  Shape levels = data.shape();
  levels[last] *= 8 / bits;
  const int64_t stated = n.bounded("block_size", {n.integer("block_size", 128)}, 1, 0)[0];
  const int64_t block = stated > 0 ? stated : std::max<int64_t>(levels[blocked], 1);
  Shape by_block = levels;
  by_block[blocked] = (levels[blocked] + block - 1) / block;
  n.require(scales.extent(blocked) == by_block[blocked], "each block needs one scale");

  // An index that is out of range gives zeros.
  const auto extent = static_cast<double>(levels[axis]);
  const Value given = cast(reshape(n[1], {n[1].size()}), i64),
              is_valid = (given >= -extent) & (given < extent);
  const Value indices = where(is_valid, where(given < 0.0, given + extent, given), 0.0);
  const auto for_each_level = [&](const Value& parameter) {
    const Value all = broadcast(parameter, by_block);
    const auto size = static_cast<double>(block);
    if (axis == blocked) return gather(all, indices / size, axis);
    return gather(gather(all, indices, axis), iota(all, levels[blocked]) / size, blocked);
  };
  const auto unpacked = [&](const Value& x) { return bits == 8 ? x : unpacked_levels(x, bits); };
  // Every dtype of a scale holds the levels and their differences.
  Value y = cast(unpacked(gather(data, indices, axis)), scales.dtype());
  if (n.has(3)) {
    const Value zero_points = slice(unpacked(n.ranked(3, data.rank(), data.rank())), last, 0, by_block[last]);
    y = y - cast(for_each_level(zero_points), scales.dtype());
  } else if (data.dtype() == u8) {
    y = y - middle_level(bits);
  }
  y = where(idioms::along(is_valid, axis, y.rank()), y * for_each_level(scales), 0.0);
  return reshape(y, joined(joined(extents_of(y, 0, axis), n[1].shape()), extents_of(y, axis + 1, y.rank())));
}

/// The levels of one factor of a product.
struct Factor {
  Value levels, scale;
  Item zero_point;
};

Factor factor_in(const Site& n, std::size_t levels, std::size_t scale, std::size_t zero_point) {
  return {n[levels], n[scale], optional_input(n, zero_point)};
}

Value sums_of(const Site& n, const Factor& a, const Factor& b) {
  return n.value_as("MatMulInteger", {a.levels, b.levels, a.zero_point, b.zero_point});
}

/// A scale that is a vector runs along the columns of the result, of whichever factor it is.
Value float_product(const Site& n, const Factor& a, const Factor& b, const OptionalValue& bias) {
  const auto scale = [](const Value& x) { return x.size() == 1 ? reshape(x, {}) : x; };
  Values operands{scale(a.scale), scale(b.scale), sums_of(n, a, b)};
  if (bias) operands.push_back(*bias);
  return halfulp::apply("scaled_sums", operands);
}

Value integer_to_float(const Site& n) {
  return float_product(n, factor_in(n, 0, 2, 4), factor_in(n, 1, 3, 5), n.maybe(6));
}

Value dynamic_product(const Site& n) {
  const Items a = n.as("DynamicQuantizeLinear", {n[0]});
  return float_product(n, {std::get<Value>(a[0]), std::get<Value>(a[1]), a[2]}, factor_in(n, 1, 2, 3),
                       n.maybe(4));
}

Items quantised_attention(const Site& n) {
  n.ranked(0, 3, 3);
  n.ranked(1, 2, 2);
  const Value projected = float_product(n, factor_in(n, 0, 3, 6), factor_in(n, 1, 4, 7), n[2]);
  return self_attention(n, projected, n.maybe(5), n.maybe(8), {});
}

Value quantised_gemm(const Site& n) {
  Factor a = factor_in(n, 0, 1, 2), b = factor_in(n, 3, 4, 5);
  n.require(a.levels.rank() == 2 && b.levels.rank() == 2 && a.scale.size() == 1 && b.scale.rank() <= 1,
            "it needs two matrices, with one scale for A and at most one for each column of B");
  if (n.flag("transA")) a.levels = transpose(a.levels);
  if (n.flag("transB")) b.levels = transpose(b.levels);
  const Value sums = n.has(6) ? sums_of(n, a, b) + n[6] : sums_of(n, a, b);
  const double alpha = n.real("alpha", 1);
  n.require(n.has(7) == n.has(8), "y_scale and y_zero_point go together");
  if (!n.has(7))
    return halfulp::apply("scaled_sums", {reshape(a.scale, {}), b.scale, sums}, {{"alpha", alpha}});
  const Value step = alpha * cast(reshape(a.scale, {}), f64) * cast(b.scale, f64);
  return n.value_as("QuantizeLinear",
                    {cast(sums, f64) * step, cast(reshape(n[7], {}), f64), reshape(n[8], {})});
}

constexpr Operator quantised_product_table[] = {
    {"com.microsoft.DynamicQuantizeMatMul", 5, "", dynamic_product},
    {"com.microsoft.GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis", gather_blocks},
    {"com.microsoft.MatMulIntegerToFloat", 7, "", integer_to_float},
    {"com.microsoft.MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked", matmul_n_bits},
    {"com.microsoft.QAttention", 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     quantised_attention},
    {"com.microsoft.QGemm", 9, "alpha transA transB", quantised_gemm},
};

}  // namespace

Operators quantised_product_operators() { return quantised_product_table; }

}  // namespace halfulp::onnx::onnxruntime
