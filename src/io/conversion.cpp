#include <cmath>

#include <fmt/core.h>

#include "io/model.hpp"
#include "kernels/kernels.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

/// Holds every element exactly.
long double value_at(const Tensor& tensor, std::int64_t position) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  if (is_floating(tensor.dtype())) return tensor.at(position);
  if (tensor.dtype() == u64) return tensor.bits_at(position);
  return tensor.integer_at(position);
}

}  // namespace

Tensor converted(const Tensor& tensor, DType dtype, std::string_view name, bool may_round) {
  if (tensor.dtype() == dtype) return tensor;
  const DefaultFloatEnvironment environment;
  Tensor result = kernels::evaluate(primitive::Cast{dtype}, std::span(&tensor, 1), {dtype, tensor.shape()},
                                    {kernels::resolve(Kernels::best)});
  if (may_round && is_floating(dtype)) return result;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const long double before = value_at(tensor, i);
    const long double after = value_at(result, i);
    if (before == after || (std::isnan(before) && std::isnan(after))) continue;
    throw DTypeError(fmt::format(
        "{} is {}, but the model takes {}, which cannot hold its element {} = {}; {}", in_quotes(name),
        name_of(tensor.dtype()), name_of(dtype), to_string(index_of(i, tensor.shape())),
        element_to_string(tensor, i),
        is_floating(dtype) ? "convert it, or allow rounding with --round-inputs (round_inputs in code)"
                           : "correct the input"));
  }
  return result;
}

}  // namespace halfulp::io
