#include <map>

#include <fmt/core.h>

#include "onnx/format/model.hpp"
#include "tensor/formats.hpp"

namespace halfulp::onnx {

std::optional<DType> find_dtype(std::int64_t code) {
  return std::in_range<int>(code) ? dtype_called(&NumberFormat::Names::onnx, static_cast<int>(code))
                                  : std::nullopt;
}

std::string name_of_code(std::int64_t code) {
  static const std::map<std::int64_t, std::string> names{{0, "undefined"},   {8, "string"},
                                                         {14, "complex64"},  {15, "complex128"},
                                                         {27, "float6e2m3"}, {28, "float6e3m2"}};
  return names.contains(code) ? names.at(code) : fmt::format("number {}", code);
}

DType dtype_of_code(std::int64_t code) {
  if (const auto dtype = find_dtype(code)) return *dtype;
  throw UnsupportedError(
      fmt::format("the ONNX element type {} is not supported; export with another type", name_of_code(code)));
}

std::int64_t code_of(DType dtype) { return format_of(dtype).names.onnx; }

}  // namespace halfulp::onnx
