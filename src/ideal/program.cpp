#include "ideal/program.hpp"

#include <halfulp/numerics.hpp>

#include "ideal/rounding.hpp"

namespace halfulp::ideal {

Tensor correctly_rounded(const Program& program, std::span<const Tensor> operands) {
  const std::vector<RealTensor> reals(operands.begin(), operands.end());
  std::optional<Rounded> rounded;
  for (const int bits : precisions(Ideal().max_bits)) {
    rounded = round(evaluate(program, reals, bits), rounded ? &*rounded : nullptr);
    if (!rounded->doubt) break;
  }
  return rounded->values;
}

}  // namespace halfulp::ideal
