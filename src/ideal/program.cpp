#include "ideal/program.hpp"

#include <cmath>

#include <halfulp/numerics.hpp>

#include "ideal/cap.hpp"
#include "ideal/interval.hpp"
#include "ideal/rounding.hpp"
#include "spec/heartbeat.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::ideal {
namespace {

constexpr int tiny_exponent = -800;

void blur_tiny_elements(const RealTensor& product) {
  const double tiny = std::ldexp(1, tiny_exponent);
  spec::for_each_index(product.size(), 4096, [&](std::int64_t i) {
    Interval& x = product.intervals()[i];
    if (!x.is_within(tiny_exponent) || x.is_zero()) return;
    set_between(x, -tiny, tiny, false);
    x.origin = fresh_origin();
  });
}

}  // namespace

RealTensor evaluate(const Program& program, std::span<const RealTensor> operands, int bits) {
  const DType dtype = program.steps.back().type.dtype;
  const bool blurs = bits < bits_for_tiny_products && is_floating(dtype) && dtype != f64;
  const auto step = [&](const Primitive& primitive, std::span<const RealTensor> inputs,
                        const TensorType& type) {
    RealTensor value = evaluate(primitive, inputs, type, bits);
    if (blurs && std::holds_alternative<primitive::MatMul>(primitive) && is_floating(type.dtype))
      blur_tiny_elements(value);
    return value;
  };
  return step_through(program, operands, step);
}

Tensor correctly_rounded(const Program& program, std::span<const Tensor> operands) {
  const std::vector<RealTensor> reals(operands.begin(), operands.end());
  const int cap = Ideal().max_bits;
  std::optional<Rounded> rounded;
  for (const int bits : precisions(cap)) {
    rounded = round(evaluate(program, reals, bits), rounded ? &*rounded : nullptr);
    if (!rounded->doubt) return rounded->values;
  }
  const auto step = [&](const Primitive& primitive, std::span<const RealTensor> inputs,
                        const TensorType& type) { return evaluate_at_cap(primitive, inputs, type, cap); };
  return round(step_through<RealTensor>(program, reals, step), &*rounded).values;
}

}  // namespace halfulp::ideal
