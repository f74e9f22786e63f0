#include <array>

#include <fmt/core.h>

#include "onnx/format/model.hpp"
#include "tensor/formats.hpp"

namespace halfulp::onnx {

std::optional<DType> find_dtype(std::int64_t code) {
  return std::in_range<int>(code) ? dtype_called(&NumberFormat::Names::onnx, static_cast<int>(code))
                                  : std::nullopt;
}

std::string name_of_code(std::int64_t code) {
  // By `TensorProto.DataType`. The ONNX library that Debian has does not know the later ones.
  static constexpr std::array names{
      "undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "double",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  return code >= 0 && code < std::ssize(names) ? names.at(code) : fmt::format("number {}", code);
}

DType dtype_of_code(std::int64_t code) {
  if (const auto dtype = find_dtype(code)) return *dtype;
  throw UnsupportedError(
      fmt::format("the ONNX element type {} is not supported; export with another type", name_of_code(code)));
}

std::int64_t code_of(DType dtype) { return format_of(dtype).names.onnx; }

}  // namespace halfulp::onnx
