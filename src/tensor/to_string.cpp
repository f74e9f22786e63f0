#include <algorithm>
#include <charconv>
#include <cmath>

#include <fmt/format.h>

#include <halfulp/tensor.hpp>

#include "tensor/float_environment.hpp"
#include "tensor/formats.hpp"

namespace halfulp {

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

std::string element_to_string(const Tensor& tensor, std::int64_t position) {
  const DType dtype = tensor.dtype();
  if (dtype == boolean) return tensor.integer_at(position) != 0 ? "true" : "false";
  if (dtype == u64) return std::to_string(tensor.bits_at(position));
  if (is_integer(dtype)) return std::to_string(tensor.integer_at(position));

  const DefaultFloatEnvironment environment;
  const double value = tensor.at(position);
  if (std::isnan(value)) return "nan";
  for (int digits = 0; dtype != f64 && std::isfinite(value) && digits < 9; ++digits) {
    const std::string text = fmt::format("{:.{}e}", value, digits);
    double read = 0;
    std::from_chars(text.data(), text.data() + text.size(), read);
    if (round_to(read, dtype) == value) return fmt::format("{}", read);
  }
  return fmt::format("{}", value);
}

std::string to_string(const Tensor& tensor) {
  constexpr std::int64_t shown = 6;
  std::string text = to_string(tensor.type()) + " {";
  for (std::int64_t i = 0; i < std::min(shown, tensor.size()); ++i) {
    text += (i > 0 ? ", " : "") + element_to_string(tensor, i);
  }
  return text + (tensor.size() > shown ? ", ...}" : "}");
}

}  // namespace halfulp
