#include "engine/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "kernels/kernels.hpp"
#include "spec/structure.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using namespace primitive;

/// An operand explains a result that is no worse than it.
enum Severity : std::uint8_t { finite, infinite, not_a_number };

Severity severity_at(const Tensor& tensor, std::int64_t position) {
  const double value = tensor.at(position);
  return std::isnan(value) ? not_a_number : (std::isinf(value) ? infinite : finite);
}

Severity worst_of(const Tensor& tensor) {
  const auto any = [&](Unary test) {
    const Tensor found = kernels::evaluate(Map{test}, {&tensor, 1}, {boolean, tensor.shape()},
                                           {kernels::resolve(Kernels::best)})
                             .contiguous();
    return std::memchr(found.data(), 1, found.size()) != nullptr;
  };
  if (!is_floating(tensor.dtype()) || tensor.size() == 0) return finite;
  return any(Unary::isnan) ? not_a_number : (any(Unary::isinf) ? infinite : finite);
}

bool is_elementwise(const Operation& operation) {
  const Primitive* primitive = operation.primitive();
  return primitive != nullptr && spec::is_any_of<Map, Zip, Cast, AddAll>(*primitive);
}

}  // namespace

void trap_if_made(const Operation& operation, std::span<const Tensor> operands, const Tensor& result) {
  const Severity worst = worst_of(result);
  if (worst == finite) return;
  const bool elementwise = is_elementwise(operation);
  Severity inherited = finite;
  for (const Tensor& operand : operands)
    inherited = std::max(inherited, elementwise ? finite : worst_of(operand));
  if (inherited >= worst) return;

  for (std::int64_t position = 0; position < result.size(); ++position) {
    Severity explained = inherited;
    for (const Tensor& operand : operands) {
      if (elementwise) explained = std::max(explained, severity_at(operand, position));
    }
    if (severity_at(result, position) > explained) {
      throw TrapError(fmt::format("{} made {} at {}", printable(operation.name()),
                                  element_to_string(result, position),
                                  to_string(index_of(position, result.shape()))));
    }
  }
}

}  // namespace halfulp
