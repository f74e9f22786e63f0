#pragma once

#include <optional>
#include <span>

#include <halfulp/graph.hpp>
#include <halfulp/numerics.hpp>

#include "engine/long_recipes.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/program_cache.hpp"
#include "kernels/running_sum.hpp"

namespace halfulp {

/// Computes one operation on tensors, under any numerics but `ideal`. Use it inside `with_threads`.
class Evaluator {
 public:
  explicit Evaluator(const Numerics& numerics = Exact{}, const Execution& execution = {});

  /// What one operation leaves for the next.
  struct Cache {
    kernels::ProgramCache programs;
    kernels::attention::Cache attention;
    LongRecipes recipes;
  };

  Tensor operator()(const Operation& operation, std::span<const Tensor> operands,
                    const TensorType& result) const;
  /// A pass or a scan gives each of its operations the same `cache`.
  Tensor operator()(const Operation& operation, std::span<const Tensor> operands, const TensorType& result,
                    Cache& cache) const;

  static constexpr std::size_t fewest_running_terms = 16;
  /// For an `AddAll` of so many terms of this type: a sum that can take them as they come, if that saves much
  /// memory and gives the same bits.
  std::optional<kernels::RunningSum> running_sum(const TensorType& type, std::size_t terms) const;

 private:
  Tensor natively(const Operation& operation, std::span<const Tensor> operands, const TensorType& result,
                  Cache& cache) const;
  /// Empty unless the kernel for attention covers it.
  std::optional<Tensor> as_attention(const Operation& operation, std::span<const Tensor> operands,
                                     Cache& cache) const;

  Numerics numerics_;
  kernels::Context context_;
  bool trap_;
};

/// Throws `TrapError` if `result` has a NaN or an infinity that it did not inherit from an operand.
void trap_if_made(const Operation& operation, std::span<const Tensor> operands, const Tensor& result);

}  // namespace halfulp
