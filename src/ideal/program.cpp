#include "ideal/program.hpp"

#include <halfulp/numerics.hpp>

#include "ideal/cap.hpp"
#include "ideal/interval.hpp"
#include "ideal/rounding.hpp"
#include "spec/heartbeat.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::ideal {
namespace {

constexpr double tiny = 0x1p-800;

/// An interval that only reaches below the bound is widened too, so that no precision decides a sign that a
/// higher one would give up.
void blur_tiny_elements(const RealTensor& product) {
  const spec::MpfrScope scope;
  const Real below(2, -tiny), above(2, tiny);
  spec::for_each_index(product.size(), 4096, [&](std::int64_t i) {
    Interval& x = product.intervals()[i];
    if (x.is_zero() || !mpfr_less_p(x.low, above) || !mpfr_greater_p(x.high, below)) return;
    if (mpfr_lessequal_p(x.low, below) && mpfr_greaterequal_p(x.high, above)) return;
    include(x, {below}, {above});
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
