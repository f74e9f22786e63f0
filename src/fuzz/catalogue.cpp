#include "fuzz/catalogue.hpp"

#include <halfulp/nn.hpp>

#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp::fuzzing {
namespace {

using namespace primitive;

DType any_integer_dtype(Draw& d) { return d.one_of({i8, i16, i32, i64, u8, u16, u32, u64}); }

Value integers(Draw& d, std::int64_t least_rank) {
  const DType dtype = any_integer_dtype(d);
  return d.of_type({dtype, list_between(d, d.between(least_rank, 3), 1, 3)});
}

Value bits(Draw& d) { return d.flag() ? integers(d, 0) : d.of_type({boolean, list_between(d, 2, 1, 3)}); }

Value operand_in(Draw& d, Domain domain) {
  switch (domain) {
    case Domain::floats: return any_floats(d);
    case Domain::integers: return integers(d, 0);
    case Domain::bits: return bits(d);
    case Domain::booleans: return d.of_type({boolean, list_between(d, 2, 1, 3)});
    case Domain::numbers:
    case Domain::any: break;
  }
  return any_numbers(d);
}

Value unary_operand(Draw& d, Unary function) {
  const spec::UnaryRecord& record = spec::record_of(function);
  const auto [low, high] = record.reals;
  if (std::isfinite(low) || std::isfinite(high)) return d.floats(0, {low == 0 ? positive.low : low, high});
  // Rounding an integer, or asking whether it is finite, shows nothing.
  const bool is_idle = record.is_step_function() && function != Unary::sign && function != Unary::invert;
  return operand_in(d, is_idle ? Domain::floats : record.definition.domain);
}

Value binary_row(Draw& d, Binary function) {
  const Domain domain = spec::record_of(function).definition.domain;
  const Value a = function == Binary::pow ? d.floats(0, positive) : operand_in(d, domain);
  const bool divides = function == Binary::div || function == Binary::mod || function == Binary::fmod;
  const bool restricted = divides && is_integer(a.dtype());
  const Value b = beside(d, a, narrower(d, a.shape()), restricted ? Draw::Range{1, 9} : Draw::anywhere);
  return !restricted && function != Binary::pow && d.flag() ? zip(function, b, a) : zip(function, a, b);
}

/// Constant whole exponents, for which a base may be zero or negative.
Value whole_power(Draw& d) {
  const Value x = d.floats();
  std::vector<double> exponents;
  for (const std::int64_t exponent : list_between(d, x.size(), 0, 3))
    exponents.push_back(static_cast<double>(exponent));
  return pow(x, x.constant(Tensor::of(x.shape(), exponents, x.dtype())));
}

Value selection(Draw& d) {
  const Value a = any_numbers(d);
  const Value b = beside(d, a, narrower(d, a.shape()));
  const Value condition = d.of_type({boolean, narrower(d, a.shape())});
  return d.flag() ? where(condition, a, b) : where(condition, b, a);
}

Value conversion(Draw& d, const std::vector<DType>& small_floats) {
  const Value x = any_numbers(d);
  const DType dtype = d.between(0, 3) > 0 ? one_of_either(d, {f64, f32, f32, f16, bf16}, small_floats)
                                          : (d.between(0, 4) > 0 ? any_integer_dtype(d) : boolean);
  return cast(x, dtype,
              is_floating(dtype) && d.between(0, 3) == 0 ? Cast::Mode::saturating : Cast::Mode::rounding);
}

Value many_terms(Draw& d) {
  Values terms{any_numbers(d)};
  for (auto more = d.between(1, 3); more > 0; --more) terms.push_back(beside(d, terms[0], terms[0].shape()));
  return add_all(terms);
}

}  // namespace

Value any_floats(Draw& d, std::int64_t least_rank) { return d.floats(least_rank, Draw::anywhere, true); }

Value any_numbers(Draw& d, std::int64_t least_rank) {
  return d.between(0, 11) == 0 ? integers(d, least_rank) : any_floats(d, least_rank);
}

Value floats_shaped(Draw& d, const Shape& shape) { return beside(d, d.floats(), shape); }

Value beside(Draw& d, const Value& x, const Shape& shape, Draw::Range range) {
  return d.of_type({x.dtype(), shape}, range);
}

Shape narrower(Draw& d, Shape shape) {
  if (d.between(0, 2) > 0) return shape;
  shape.erase(shape.begin(), shape.begin() + d.between(0, std::ssize(shape)));
  for (std::int64_t& extent : shape) extent = d.flag() ? extent : 1;
  return shape;
}

Shape list_between(Draw& d, std::int64_t count, std::int64_t low, std::int64_t high) {
  Shape list(count);
  for (std::int64_t& entry : list) entry = d.between(low, high);
  return list;
}

std::int64_t any_axis(Draw& d, const Value& x) { return d.between(-x.rank(), x.rank() - 1); }

Axes some_axes(Draw& d, const Value& x) {
  Axes axes;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (d.flag()) axes.push_back(d.flag() ? axis : axis - x.rank());
  }
  if (axes.empty() && x.rank() > 0) axes.push_back(any_axis(d, x));
  return axes;
}

DType one_of_either(Draw& d, std::vector<DType> common, const std::vector<DType>& rare) {
  common.insert(common.end(), rare.begin(), rare.end());
  return common[d.between(0, std::ssize(common) - 1)];
}

Catalogue catalogue_with(const std::vector<DType>& small_floats) {
  std::vector<FuzzOperation> rows;
  for (int i = 0; i < unary_count; ++i) {
    const auto function = static_cast<Unary>(i);
    rows.push_back({std::string(name_of(function)),
                    [function](Draw& d) { return map(function, unary_operand(d, function)); }});
  }
  for (int i = 0; i < binary_count; ++i) {
    const auto function = static_cast<Binary>(i);
    rows.push_back({std::string(name_of(function)), [function](Draw& d) { return binary_row(d, function); }});
  }
  rows.insert(rows.end(), {{"whole_pow", whole_power},
                           {"where", selection},
                           {"cast", [small_floats](Draw& d) { return conversion(d, small_floats); }},
                           {"add_all", many_terms},
                           {"step", [](Draw& d) { return step(any_floats(d)); }},
                           {"stop_gradient", [](Draw& d) { return stop_gradient(any_floats(d)); }}});
  std::vector<FuzzOperation> written;
  for (const auto& part : {tensor_rows(), layer_rows(), image_rows(), sequence_rows(), stored_rows()})
    written.insert(written.end(), part.begin(), part.end());
  for (const auto& part : {builtin_rows(written), written}) rows.insert(rows.end(), part.begin(), part.end());
  return {small_floats, std::move(rows)};
}

const Catalogue& catalogue() {
  static const Catalogue whole = [] {
    std::vector<DType> small_floats;
    for (const DType dtype : all_dtypes) {
      if (is_floating(dtype) && size_of(dtype) == 1 && !is_storage_only(dtype)) small_floats.push_back(dtype);
    }
    return catalogue_with(small_floats);
  }();
  return whole;
}

}  // namespace halfulp::fuzzing
