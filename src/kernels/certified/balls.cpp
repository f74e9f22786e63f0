#include "kernels/certified/balls.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/certified/arithmetic.hpp"
#include "spec/structure.hpp"
#include "spec/unary.hpp"
#include "tensor/buffer.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;

bool only_moves(const Primitive& primitive) {
  return spec::is_any_of<Select, StopGradient, Unfold, Reshape, Permute, Broadcast, Slice, Pad, Concat,
                         Gather>(primitive);
}

/// For a primitive that rounds nothing. A float may be wider than its step says, after a `carrying` cast.
Balls exactly(const Primitive& primitive, std::span<const Balls> operands, TensorType type,
              const Arithmetic& on) {
  const bool keeps_dtype = std::holds_alternative<Cast>(primitive) || !is_floating(type.dtype);
  const bool widens = std::ranges::any_of(operands, [](const Balls& x) { return x.high.dtype() == f64; });
  std::vector<Tensor> highs;
  highs.reserve(operands.size());
  for (const Balls& x : operands) highs.push_back(widens ? on.wide(x.high) : x.high);
  if (!keeps_dtype) type.dtype = highs[0].dtype();
  return Balls(on.rounded(primitive, highs, type));
}

Balls cast(const Cast& to, const Balls& x, const Arithmetic& on) {
  const DType from = x.high.dtype();
  if (to.mode != Cast::Mode::carrying || !is_floating(to.dtype))
    return is_floating(from) ? on.stepped(to, x, to.dtype) : on.of_high_parts(to, {&x, 1}, to.dtype);
  if (is_floating(from)) return {on.wide(x.high), x.low, x.radius};
  Balls y = on.of_high_parts(Cast{f64}, {&x, 1}, f64);
  if (format_of(from).precision <= format_of(f64).precision) return y;
  // A whole number is its multiple of 2^16 and the rest, each of which is a double.
  const Balls step(Tensor::filled(x.high.type(), 1 << 16));
  const Balls rest = on.of_high_parts(Zip{Binary::fmod}, std::array{x, step}, from);
  const Balls multiple = on.of_high_parts(Zip{Binary::sub}, std::array{x, rest}, from);
  return on.zip(Binary::add, on.of_high_parts(Cast{f64}, {&multiple, 1}, f64),
                on.of_high_parts(Cast{f64}, {&rest, 1}, f64));
}

/// An operand is empty and the result is not, so only an addend or a base can be left.
Balls of_nothing(const Primitive& primitive, std::span<const Balls> operands, const TensorType& type,
                 const Arithmetic& on) {
  if (std::holds_alternative<Scatter>(primitive)) return operands[0];
  if (operands.size() > 2) return operands[2];
  std::vector<Tensor> highs;
  for (const Balls& x : operands) highs.push_back(on.wide(x.high));
  return Balls(on.rounded(primitive, highs, {is_floating(type.dtype) ? f64 : type.dtype, type.shape}));
}

Balls enclosed(const Primitive& primitive, std::span<const Balls> operands, const TensorType& type,
               const Arithmetic& on) {
  const Balls& x = operands[0];
  if (only_moves(primitive)) return on.rearranged(primitive, operands, type.shape);
  if (std::ranges::any_of(operands, [](const Balls& each) { return each.high.size() == 0; }))
    return of_nothing(primitive, operands, type, on);
  if (std::ranges::all_of(operands, &Balls::is_exact) && !may_round(primitive, x.high.dtype(), type.dtype))
    return exactly(primitive, operands, type, on);
  if (const auto* to = std::get_if<Cast>(&primitive)) return cast(*to, x, on);
  if (!is_floating(x.high.dtype())) {
    const auto* zip = std::get_if<Zip>(&primitive);
    if (zip != nullptr && type.dtype == boolean &&
        (zip->function == Binary::bit_and || zip->function == Binary::bit_or))
      return on.logic(zip->function, x, operands[1]);
    // Division by an integer that is not known could raise an error that the true one does not.
    const bool divides = zip != nullptr && (zip->function == Binary::div || zip->function == Binary::mod ||
                                            zip->function == Binary::fmod || zip->function == Binary::pow);
    const bool is_safe =
        std::holds_alternative<Map>(primitive) ||
        (zip != nullptr && (!divides || (zip->function != Binary::pow && operands[1].is_exact())));
    return is_safe ? on.of_high_parts(primitive, operands, type.dtype) : Arithmetic::unknown(type);
  }
  return std::visit(Overloaded{[&](const Map& of) { return on.map(of.function, x); },
                               [&](const Zip& of) { return on.zip(of.function, x, operands[1]); },
                               [&](const AddAll&) {
                                 Balls total = x;
                                 for (const Balls& term : operands.subspan(1))
                                   total = on.zip(Binary::add, total, term);
                                 return total;
                               },
                               [&](const Reduce& of) { return on.reduced(of, x, type.shape); },
                               [&](const CumSum&) { return on.summed(primitive, operands, type.shape); },
                               [&](const Fold&) { return on.summed(primitive, operands, type.shape); },
                               [&](const Scatter& of) {
                                 return of.kind == Reduction::sum && operands[1].is_exact()
                                            ? on.summed(primitive, operands, type.shape)
                                            : Arithmetic::unknown(type);
                               },
                               [&](const ProdOfOthers&) { return on.products_of_others(x); },
                               [&](const MatMul&) { return on.contracted(primitive, operands, type.shape); },
                               [&](const Conv&) { return on.contracted(primitive, operands, type.shape); },
                               [&](const MaxPool& of) {
                                 return of.indices ? Arithmetic::unknown(type) : on.chosen(of, x, type.shape);
                               },
                               // What this tier cannot tell, the last can.
                               [&](const auto&) { return Arithmetic::unknown(type); }},
                    primitive);
}

}  // namespace

bool may_round(const Primitive& primitive, DType from, DType to) {
  if (!is_floating(to) || only_moves(primitive)) return false;
  return std::visit(
      Overloaded{[](const Map& of) { return spec::record_of(of.function).result == spec::Result::rounded; },
                 [](const Zip& of) {
                   return of.function != Binary::maximum && of.function != Binary::minimum &&
                          of.function != Binary::fmod;
                 },
                 [&](const Cast& of) {
                   if (of.mode != Cast::Mode::carrying || from == to) return false;
                   return to != f64 || format_of(from).precision > format_of(f64).precision;
                 },
                 [](const Reduce& of) { return !is_extreme(of.kind); },
                 [](const Scatter& of) { return !is_extreme(of.kind); }, [](const MaxPool&) { return false; },
                 [](const auto&) { return true; }},
      primitive);
}

Balls evaluate(const Primitive& primitive, std::span<const Balls> operands, const TensorType& type, Tier tier,
               const Context& context) {
  if (element_count(type.shape) == 0) return Balls(Tensor::filled(type, 0));
  const Arithmetic on(tier, context);
  const Balls y = enclosed(primitive, operands, type, on);
  return tier == Tier::first ? on.without_low(y) : y;
}

Balls rounded_to(DType dtype, const Balls& x, const Context& context) {
  return Arithmetic(Tier::second, context).stepped(Cast{dtype}, x, dtype, true);
}

Balls without_low(const Balls& x, const Context& context) {
  return Arithmetic(Tier::first, context).without_low(x);
}

std::vector<std::int64_t> unknown_positions(const Balls& x) {
  std::vector<std::int64_t> positions;
  if (!x.radius) return positions;
  const Tensor radii = x.radius->contiguous();
  const auto* radius = elements_of<double>(radii);
  for (std::int64_t i = 0, size = radii.size(); i < size; ++i) {
    if (std::isnan(radius[i])) positions.push_back(i);
  }
  return positions;
}

}  // namespace halfulp::kernels::certified
