#include "ideal/cap.hpp"

#include <vector>

#include "ideal/scalar.hpp"
#include "spec/heartbeat.hpp"

namespace halfulp::ideal {
namespace {

using namespace primitive;

constexpr std::int64_t grain = 256;

/// Whether it underflows in every dtype.
bool is_negligible(mpfr_srcptr x) { return spec::rounded(x, f64) == 0; }

void set_point(Interval& x, mpfr_srcptr value) {
  set_empty(x);
  include(x, {value}, {value});
  name_if_point(x);
}

/// Every value and tie of every dtype has at most `least_bits`, so an interval that holds just one such
/// number becomes it. A wide interval stays, since any choice in it would be a guess.
void take_simple_number(Interval& x) {
  if (!x.is_finite() || x.is_point()) return;
  if (x.contains(0)) {
    if (is_negligible(x.low) && is_negligible(x.high)) set(x, mpfr_signbit(x.high) ? -0.0 : 0.0);
    return;
  }
  if (!mpfr_regular_p(x.low) || !mpfr_regular_p(x.high)) return;
  const Inside least = least_of(x), greatest = greatest_of(x);
  Real first(least_bits), last(least_bits);
  mpfr_set(first, least.get(), MPFR_RNDU);
  mpfr_set(last, greatest.get(), MPFR_RNDD);
  if (mpfr_equal_p(first, last)) set_point(x, first);
}

/// With one origin, elements are twins wherever they overlap.
RealTensor with_one_origin(const RealTensor& x, int bits) {
  const RealTensor from = x.enclosed(bits), copy(x.type(), bits);
  spec::for_each_index(x.size(), grain, [&](std::int64_t i) {
    set(copy.intervals()[i], from.intervals()[i]);
    copy.intervals()[i].origin = 0;
  });
  return copy;
}

/// A remainder jumps where its quotient is whole, which neither operand shows alone.
void take_whole_quotients(const RealTensor& remainders, Binary function, std::span<const RealTensor> operands,
                          int bits) {
  const RealTensor a = operands[0].enclosed(bits), b = operands[1].enclosed(bits);
  spec::for_each_index(remainders.size(), grain, [&](std::int64_t i) {
    Interval& remainder = remainders.intervals()[i];
    if (remainder.is_point() || !remainder.contains(0)) return;
    Scratch quotient(bits);
    divide(quotient, a.intervals()[i], b.intervals()[i]);
    take_simple_number(quotient);
    if (!quotient.is_point() || !mpfr_integer_p(quotient.low)) return;
    set(remainder, mpfr_signbit((function == Binary::mod ? b : a).intervals()[i].high) ? -0.0 : 0.0);
  });
}

bool compares(const Primitive& primitive) {
  if (const auto* zip = std::get_if<Zip>(&primitive)) return is_comparison(zip->function);
  if (const auto* reduce = std::get_if<Reduce>(&primitive)) return is_index(reduce->kind);
  if (const auto* pool = std::get_if<MaxPool>(&primitive)) return pool->indices;
  return std::holds_alternative<ArgSort>(primitive);
}

}  // namespace

RealTensor evaluate_at_cap(const Primitive& primitive, std::span<const RealTensor> operands,
                           const TensorType& result, int bits) {
  std::vector<RealTensor> inputs(operands.begin(), operands.end());
  if (compares(primitive)) {
    for (RealTensor& input : inputs) input = with_one_origin(input, bits);
  }
  RealTensor value = evaluate(primitive, inputs, result, bits);
  if (value.known() != nullptr) return value;

  const auto* zip = std::get_if<Zip>(&primitive);
  if (zip != nullptr && (zip->function == Binary::mod || zip->function == Binary::fmod))
    take_whole_quotients(value, zip->function, inputs, bits);
  spec::for_each_index(value.size(), grain, [&](std::int64_t i) {
    Interval& x = value.intervals()[i];
    // The least of several places is the first of the equal values.
    is_floating(result.dtype) ? take_simple_number(x) : set_integer(x, integer_of(x.low));
  });
  return value.simplified();
}

}  // namespace halfulp::ideal
