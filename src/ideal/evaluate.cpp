#include <algorithm>

#include "ideal/choices.hpp"
#include "ideal/real_tensor.hpp"
#include "ideal/scalar.hpp"
#include "ideal/summation.hpp"
#include "spec/heartbeat.hpp"
#include "spec/spec.hpp"
#include "spec/structure.hpp"
#include "tensor/views.hpp"

namespace halfulp::ideal {
namespace {

using namespace primitive;
using std::int64_t;

/// Whether `exact` gives the real-number result, on operands that are known.
bool never_rounds(const Primitive& primitive, DType from, DType to) {
  if (const auto* cast = std::get_if<Cast>(&primitive); cast && is_floating(to)) {
    return cast->mode != Cast::Mode::carrying || (is_floating(from) && (to == f64 || to == from));
  }
  return !is_floating(to) || spec::is_any_of<Select, Pad, Concat, Gather, MaxPool>(primitive);
}

void set_index(Interval& out, const Places& places) {
  if (places.first == places.last) return set_integer(out, places.first);
  set_integers(out, places.first, places.last);
  out.origin = fresh_origin();
}

class Evaluation {
 public:
  Evaluation(const Primitive& primitive, std::span<const RealTensor> operands, const RealTensor& result,
             int bits)
      : primitive_(primitive),
        dtype_(operands[0].type().dtype),
        out_(result.intervals()),
        size_(result.size()),
        bits_(bits) {
    for (const RealTensor& operand : operands) in_.push_back(operand.intervals());
  }

  void operator()(const spec::Elementwise&) const {
    spec::for_each_index(size_, 128, [&](int64_t position) {
      elementwise(out_[position], position);
      name_if_point(out_[position]);
    });
  }

  void operator()(const spec::Moved& moved) const {
    spec::for_each_index(size_, 1024,
                         [&](int64_t position) { set(out_[position], at(moved.source(position))); });
  }

  void operator()(const spec::Grouped& grouped) const {
    const auto visit = [&, group = std::vector<spec::Element>(), summation = Summation(),
                        values = std::vector<const Interval*>()](int64_t position) mutable {
      grouped.members(position, group);
      values.clear();
      for (const spec::Element& member : group) values.push_back(&at(member));
      Interval& out = out_[position];
      if (!is_index(grouped.kind)) return reduce(out, grouped.kind, values, summation);
      const Places places = places_of_extreme(values, grouped.kind == Reduction::argmax);
      set_index(out, {grouped.index_of(group, places.first), grouped.index_of(group, places.last)});
    };
    spec::for_each_index(size_, 16, visit);
  }

  void operator()(const spec::Contracted& contracted) const {
    spec::Heartbeat::share_out(size_, 8, [&](int64_t begin, int64_t end) {
      std::vector<spec::Factors> products;
      std::vector<const Interval*> terms;
      std::optional<RealTensor> room;
      Summation summation;
      for (int64_t position = begin; position < end; ++position) {
        contracted.terms(position, products);
        if (!room || room->size() < std::ssize(products))
          room.emplace(TensorType{f64, {std::ssize(products)}}, bits_);
        terms.clear();
        for (Interval* term = room->intervals(); const spec::Factors& factors : products) {
          spec::Heartbeat::step();
          multiply(*term, in_[0][factors.first], in_[1][factors.second]);
          terms.push_back(term++);
        }
        if (in_.size() > 2) terms.push_back(&in_[2][position]);
        Interval& out = out_[position];
        summation.add_up(out, terms);
        finish(out);
      }
    });
  }

  void operator()(const spec::Lines& lines) const {
    spec::for_each_index(lines.count, 1, [&](int64_t line) {
      std::vector<const Interval*> values;
      std::vector<Interval*> results;
      for (int64_t i = 0; i < lines.length; ++i) {
        values.push_back(&in_[0][lines.position(line, i)]);
        results.push_back(&out_[lines.position(line, i)]);
      }
      if (const auto* sorting = std::get_if<ArgSort>(&primitive_)) return sort(results, values, *sorting);
      if (const auto* sums = std::get_if<CumSum>(&primitive_)) {
        accumulate(results, values, sums->exclusive);
      } else {
        multiply_others(results, values);
      }
      for (Interval* result : results) finish(*result);
    });
  }

 private:
  const Interval& at(const spec::Element& element) const { return in_[element.operand][element.position]; }

  void finish(Interval& out) const {
    if (!is_floating(dtype_)) wrap(out, dtype_);
    name_if_point(out);
  }

  void elementwise(Interval& out, int64_t position) const {
    const Interval& x = in_[0][position];
    if (const auto* unary = std::get_if<Map>(&primitive_)) return map(out, unary->function, x, dtype_);
    if (const auto* binary = std::get_if<Zip>(&primitive_)) {
      return zip(out, binary->function, x, in_[1][position], dtype_);
    }
    if (const auto* cast = std::get_if<Cast>(&primitive_)) {
      if (is_floating(dtype_) || is_floating(cast->dtype)) return convert(out, x, *cast);
      set(out, x);
      return wrap(out, cast->dtype);
    }
    set(out, in_[x.is_zero() ? 2 : 1][position]);
    if (x.is_point()) return;
    include(out, in_[2][position]);
    out.origin = mixed(out.origin, x.origin);
  }

  void reduce(Interval& out, Reduction kind, std::span<const Interval* const> values,
              Summation& summation) const {
    Scratch spare(bits_);
    if (values.empty()) {
      const Tensor nothing = Tensor::filled({dtype_, {0}}, 0);
      const Tensor neutral = spec::evaluate(Reduce{kind, {0}}, {&nothing, 1}, {dtype_, {}});
      return set(out, *RealTensor(neutral).enclosed(bits_).intervals());
    }
    set(out, *values[0]);
    // The mean of equal numbers keeps their origin, so that centring them gives exactly zero.
    const auto is_twin = [&](const Interval* value) { return !value->is_point() && are_twins(*value, out); };
    if (kind == Reduction::mean && std::all_of(values.begin(), values.end(), is_twin)) return;
    if (is_sum(kind)) {
      summation.add_up(out, values);
    } else {
      for (const Interval* value : values.subspan(1)) combine(out, kind, *value, spare);
    }
    if (kind == Reduction::mean) {
      Scratch count(bits_);
      set_integer(count, std::ssize(values));
      divide(spare, out, count);
      is_floating(dtype_) ? set(out, spare) : map_real(out, Unary::trunc, spare);
    }
    finish(out);
  }

  void accumulate(std::span<Interval* const> results, std::span<const Interval* const> values,
                  bool exclusive) const {
    const std::size_t lag = exclusive ? 1 : 0;
    if (exclusive) set(*results[0], 0.0);
    for (std::size_t i = lag; i < values.size(); ++i) {
      spec::Heartbeat::step();
      i == lag ? set(*results[i], *values[0]) : add(*results[i], *results[i - 1], *values[i - lag]);
    }
  }

  void multiply_others(std::span<Interval* const> results, std::span<const Interval* const> values) const {
    Scratch running(bits_);
    Scratch spare(bits_);
    set(running, 1.0);
    for (std::size_t i = 0; i < values.size(); ++i) {
      set(*results[i], running);
      combine(running, Reduction::prod, *values[i], spare);
    }
    set(running, 1.0);
    for (std::size_t i = values.size(); i-- > 0;) {
      combine(*results[i], Reduction::prod, running, spare);
      combine(running, Reduction::prod, *values[i], spare);
    }
  }

  static void sort(std::span<Interval* const> results, std::span<const Interval* const> values,
                   const ArgSort& sorting) {
    const std::vector<Places> places = sorted_places(values, sorting.descending);
    for (std::size_t i = 0; i < places.size(); ++i) set_index(*results[i], places[i]);
  }

  const Primitive& primitive_;
  DType dtype_;
  std::vector<const Interval*> in_;
  Interval* out_;
  int64_t size_;
  int bits_;
};

/// The result, where it takes no interval arithmetic.
std::optional<RealTensor> shortcut(const Primitive& primitive, std::span<const RealTensor> operands,
                                   const TensorType& result) {
  const RealTensor& x = operands[0];
  std::vector<Tensor> known;
  for (const RealTensor& operand : operands) {
    if (operand.known() != nullptr) known.push_back(*operand.known());
  }
  if (known.size() == operands.size()) {
    if (std::optional<Tensor> view = view_of(primitive, known[0])) return RealTensor(std::move(*view));
    if (!never_rounds(primitive, x.type().dtype, result.dtype)) return std::nullopt;
    return RealTensor(spec::evaluate(primitive, known, result));
  }
  const auto* cast = std::get_if<Cast>(&primitive);
  const bool carried = cast && cast->mode == Cast::Mode::carrying && is_floating(result.dtype);
  if (carried || spec::is_any_of<Reshape, StopGradient>(primitive)) return x.retyped(result);
  return std::nullopt;
}

}  // namespace

RealTensor evaluate(const Primitive& primitive, std::span<const RealTensor> operands,
                    const TensorType& result, int bits) {
  if (std::optional<RealTensor> quick = shortcut(primitive, operands, result)) return std::move(*quick);

  spec::Signature signature{{}, result.shape};
  std::vector<RealTensor> enclosed;
  for (const RealTensor& operand : operands) {
    signature.operands.push_back(operand.type().shape);
    enclosed.push_back(operand.enclosed(bits));
  }
  const RealTensor out(result, bits);
  if (spec::takes_index(primitive)) {
    if (operands[1].known() == nullptr) {
      index_loosely(primitive, enclosed, out);
      if (!is_floating(result.dtype)) {
        spec::for_each_index(out.size(), 1024, [&](int64_t i) { wrap(out.intervals()[i], result.dtype); });
      }
      return out.simplified();
    }
    signature.index = *operands[1].known();
  }
  std::visit(Evaluation(primitive, enclosed, out, bits), spec::structure_of(primitive, signature));
  return out.simplified();
}

}  // namespace halfulp::ideal
