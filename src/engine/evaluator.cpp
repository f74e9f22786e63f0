#include "engine/evaluator.hpp"

#include "emulated/emulated.hpp"
#include "engine/attention_form.hpp"
#include "ops/composite.hpp"
#include "ops/scaled_matmul.hpp"

namespace halfulp {

Evaluator::Evaluator(const Numerics& numerics, const Execution& execution)
    : numerics_(numerics),
      context_{kernels::resolve(execution.kernels), std::holds_alternative<Fast>(numerics), execution.tiers},
      trap_(execution.trap) {}

Tensor Evaluator::operator()(const Operation& operation, std::span<const Tensor> operands,
                             const TensorType& result) const {
  Cache cache;
  return (*this)(operation, operands, result, cache);
}

Tensor Evaluator::operator()(const Operation& operation, std::span<const Tensor> operands,
                             const TensorType& result, Cache& cache) const {
  const Primitive* primitive = operation.primitive();
  const auto* arithmetic = std::get_if<Emulated>(&numerics_);
  Tensor value = arithmetic == nullptr ? natively(operation, operands, result, cache)
                 : primitive != nullptr
                     ? emulated::evaluate(*primitive, operands, result, *arithmetic, context_)
                     : emulated::evaluate(operation.composite()->program(), operands, *arithmetic, context_,
                                          as_scaled_product(*operation.composite()));
  if (trap_) trap_if_made(operation, operands, value);
  return value;
}

Tensor Evaluator::natively(const Operation& operation, std::span<const Tensor> operands,
                           const TensorType& result, Cache& cache) const {
  if (std::optional<Tensor> value = as_attention(operation, operands, cache)) {
    cache.programs.clear();
    cache.recipes.clear();
    return std::move(*value);
  }
  cache.attention.clear();
  const auto compute = [&](const Operation& part, std::span<const Tensor> inputs, const TensorType& type) {
    if (part.composite() != nullptr)
      return cache.programs.evaluate(part.composite()->program(), inputs, context_);
    cache.programs.clear();
    return kernels::evaluate(*part.primitive(), inputs, type, context_);
  };
  if (const Composite* composite = operation.composite(); composite != nullptr && is_long(*composite))
    return cache.recipes.evaluate(*composite, operands, compute);
  cache.recipes.clear();
  return compute(operation, operands, result);
}

std::optional<Tensor> Evaluator::as_attention(const Operation& operation, std::span<const Tensor> operands,
                                              Cache& cache) const {
  const Composite* composite = operation.composite();
  if (composite == nullptr || context_.kernels == Kernels::spec) return std::nullopt;
  const kernels::attention::Form* form = attention_form(*composite);
  if (form == nullptr) return std::nullopt;
  return cache.attention.evaluate(*form, composite->program(), operands, context_);
}

std::optional<kernels::RunningSum> Evaluator::running_sum(const TensorType& type, std::size_t terms) const {
  constexpr std::int64_t fewest_elements = 1024;
  if (terms < fewest_running_terms || !is_floating(type.dtype) || element_count(type.shape) < fewest_elements)
    return std::nullopt;
  // An emulated order depends on the number of terms, and a trap looks at each.
  if (std::holds_alternative<Emulated>(numerics_) || trap_ || context_.kernels == Kernels::spec)
    return std::nullopt;
  return kernels::RunningSum(type, context_);
}

}  // namespace halfulp
