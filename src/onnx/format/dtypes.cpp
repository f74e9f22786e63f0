#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "onnx/format/model.hpp"

namespace halfulp::onnx {
namespace {

struct Code {
  const char* name;
  std::optional<DType> dtype;
};
// By `TensorProto.DataType`.
constexpr std::array<Code, 29> codes{{
    {"undefined"},      {"float", f32},
    {"uint8", u8},      {"int8", i8},
    {"uint16", u16},    {"int16", i16},
    {"int32", i32},     {"int64", i64},
    {"string"},         {"bool", boolean},
    {"float16", f16},   {"double", f64},
    {"uint32", u32},    {"uint64", u64},
    {"complex64"},      {"complex128"},
    {"bfloat16", bf16}, {"float8e4m3fn", f8e4m3fn},
    {"float8e4m3fnuz"}, {"float8e5m2", f8e5m2},
    {"float8e5m2fnuz"}, {"uint4"},
    {"int4"},           {"float4e2m1"},
    {"float8e8m0"},     {"uint2"},
    {"int2"},           {"float6e2m3"},
    {"float6e3m2"},
}};

bool is_known(std::int64_t code) { return code >= 0 && code < std::ssize(codes); }

}  // namespace

std::optional<DType> find_dtype(std::int64_t code) {
  return is_known(code) ? codes[code].dtype : std::nullopt;
}

std::string name_of_code(std::int64_t code) {
  return is_known(code) ? codes[code].name : fmt::format("number {}", code);
}

DType dtype_of_code(std::int64_t code) {
  if (const auto dtype = find_dtype(code)) return *dtype;
  throw UnsupportedError(
      fmt::format("the ONNX element type {} is not supported; export with another type", name_of_code(code)));
}

std::int64_t code_of(DType dtype) {
  return std::find_if(codes.begin(), codes.end(), [&](const Code& code) { return code.dtype == dtype; }) -
         codes.begin();
}

}  // namespace halfulp::onnx
