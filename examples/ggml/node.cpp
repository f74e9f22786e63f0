// Blocks are decoded from their layouts. ggml's own decoder is under test too, and so is not called.
#include "node.hpp"

#include <ggml-backend.h>

#include <array>
#include <cmath>

namespace {

using Block = const std::uint8_t*;

double half_at(Block bytes) {
  const int bits = bytes[0] | bytes[1] << 8, exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double finite =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  const double magnitude = exponent < 31 ? finite : fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

/// Of `count` bytes, the low halves come first, and then the high ones.
int nibble(Block bytes, int count, int i) { return bytes[i % count] >> (i < count ? 0 : 4) & 15; }

/// An f16 scale, and 32 signed bytes.
double q8_0(Block block, int i) { return half_at(block) * static_cast<std::int8_t>(block[2 + i]); }

/// An f16 scale, and 32 nibbles whose zero is 8.
double q4_0(Block block, int i) { return half_at(block) * (nibble(block + 2, 16, i) - 8); }

/// An E8M0 scale, and 32 E2M1 floats.
double mxfp4(Block block, int i) {
  constexpr std::array magnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  const int code = nibble(block + 1, 16, i);
  return std::ldexp(code < 8 ? magnitudes[code] : -magnitudes[code - 8], block[0] - 127);
}

/// Q4_K has two f16 factors, 12 bytes of multipliers and 256 nibbles. Each group of 32 nibbles has one 6-bit
/// multiplier for the scale (side 0) and one for the minimum (side 1). Those of the first four groups are the
/// low bits of a byte each. The others have a nibble of the last four bytes, under the spare bits of those.
double q4_k_factor(Block block, int side, int group) {
  const int own = block[4 + 4 * side + group % 4];
  const int multiplier = group < 4 ? own & 63 : (own >> 6) * 16 + nibble(block + 12, 4, 4 * side + group % 4);
  return half_at(block + (side == 0 ? 0 : 2)) * multiplier;
}
double q4_k(Block block, int i) {
  return q4_k_factor(block, 0, i / 32) * nibble(block + 16 + i / 64 * 32, 32, i % 64);
}
double q4_k_minimum(Block block, int i) { return q4_k_factor(block, 1, i / 32); }

Array decoded(const ggml_tensor* tensor, const std::vector<std::uint8_t>& bytes,
              double (*element)(Block, int)) {
  const std::int64_t* ne = tensor->ne;
  const std::size_t* nb = tensor->nb;
  const std::int64_t width = ggml_blck_size(tensor->type);
  Array array{"f32", shape_of(tensor)};
  for (std::int64_t row = 0; row < ggml_nrows(tensor); ++row) {
    const Block first =
        &bytes[row % ne[1] * nb[1] + row / ne[1] % ne[2] * nb[2] + row / ne[1] / ne[2] * nb[3]];
    for (std::int64_t i = 0; i < ne[0]; ++i)
      array.numbers.push_back(element(first + i / width * nb[0], i % width));
  }
  return array;
}

}  // namespace

const char* dtype_of(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32: return "f32";
    case GGML_TYPE_F16: return "f16";
    case GGML_TYPE_BF16: return "bf16";
    case GGML_TYPE_I32: return "i32";
    case GGML_TYPE_I64: return "i64";
    default: throw NotCovered(std::string("the type ") + ggml_type_name(type));
  }
}

Contents contents_of(const ggml_tensor* tensor) {
  const ggml_type type = tensor->type;
  std::vector<std::uint8_t> bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  switch (type) {
    case GGML_TYPE_Q8_0: return {type, decoded(tensor, bytes, q8_0)};
    case GGML_TYPE_Q4_0: return {type, decoded(tensor, bytes, q4_0)};
    case GGML_TYPE_MXFP4: return {type, decoded(tensor, bytes, mxfp4)};
    case GGML_TYPE_Q4_K: return {type, decoded(tensor, bytes, q4_k), decoded(tensor, bytes, q4_k_minimum)};
    default: break;
  }
  Shape strides;
  for (int i = GGML_MAX_DIMS; i-- > 0;) strides.push_back(tensor->nb[i] / ggml_type_size(type));
  Array array = strided_array(dtype_of(type), shape_of(tensor), strides, bytes);
  // `check` would allow arithmetic as narrow as the inputs, and ggml's is meant to be f32.
  if (type == GGML_TYPE_F16 || type == GGML_TYPE_BF16) array.dtype = "f32";
  return {type, std::move(array)};
}

Node::Node(const ggml_tensor* about_to_run) : tensor(about_to_run) {
  for (int i = 0; i < GGML_MAX_SRC; ++i) {
    if (tensor->src[i] != nullptr) sources[i] = contents_of(tensor->src[i]);
  }
}
