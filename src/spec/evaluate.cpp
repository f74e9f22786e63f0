#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "spec/heartbeat.hpp"
#include "spec/integers.hpp"
#include "spec/order.hpp"
#include "spec/spec.hpp"
#include "spec/structure.hpp"
#include "spec/sums.hpp"
#include "tensor/buffer.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::spec {
namespace {

using namespace primitive;
using std::int64_t;
using std::uint64_t;

/// Arithmetic on the elements of a floating-point dtype.
struct Floats {
  using Number = double;
  DType dtype;

  double value(uint64_t bits) const { return decode_float(bits, dtype); }
  uint64_t bits(double value) const { return encode_float(value, dtype); }
  double map(Unary function, double x) const { return unary(function, x, dtype); }
  double zip(Binary function, double a, double b) const { return binary(function, a, b, dtype); }

  double reduce(Reduction kind, std::span<const double> values) const {
    const NumberFormat& format = format_of(dtype);
    const double highest = format.has_infinity ? HUGE_VAL : format.largest;
    switch (kind) {
      case Reduction::sum: return sum(values, dtype);
      case Reduction::mean: return mean(values, dtype);
      case Reduction::prod: return product(values, dtype);
      case Reduction::max: return std::accumulate(values.begin(), values.end(), -highest, maximum);
      case Reduction::min: return std::accumulate(values.begin(), values.end(), highest, minimum);
      case Reduction::argmax:
      case Reduction::argmin: break;
    }
    return static_cast<double>(place_of_extreme(values, kind == Reduction::argmax));
  }
  double contract(std::span<const double> a, std::span<const double> b) const { return dot(a, b, dtype); }
  void accumulate(std::span<double> line, bool exclusive) const { prefix_sums(line, exclusive, dtype); }
  void multiply_others(std::span<double> line) const { products_of_others(line, dtype); }

  static uint64_t convert(double x, const Cast& cast) {
    if (cast.dtype == boolean) return x != 0 ? 1 : 0;
    if (is_floating(cast.dtype)) {
      const double limit = cast.mode == Cast::Mode::saturating ? format_of(cast.dtype).largest : HUGE_VAL;
      return encode_float(std::clamp(x, -limit, limit), cast.dtype);
    }
    const Integer truncated = std::isnan(x) ? 0 : static_cast<Integer>(std::clamp(x, -0x1p64, 0x1p64));
    return integer_bits(std::clamp(truncated, lowest_integer(cast.dtype), highest_integer(cast.dtype)),
                        cast.dtype);
  }
};

/// The same for an integer dtype or bool.
struct Integers {
  using Number = Integer;
  DType dtype;

  Integer value(uint64_t bits) const { return integer_value(bits, dtype); }
  uint64_t bits(Integer value) const { return integer_bits(value, dtype); }
  Integer map(Unary function, Integer x) const { return integer_unary(function, x, dtype); }
  Integer zip(Binary function, Integer a, Integer b) const { return integer_binary(function, a, b, dtype); }

  Integer reduce(Reduction kind, std::span<const Integer> values) const {
    const auto fold = [&](Binary function, Integer total) {
      for (const Integer value : values) total = zip(function, total, value);
      return total;
    };
    switch (kind) {
      case Reduction::sum: return fold(Binary::add, 0);
      case Reduction::mean: return zip(Binary::div, fold(Binary::add, 0), std::ssize(values));
      case Reduction::prod: return fold(Binary::mul, 1);
      case Reduction::max: return fold(Binary::maximum, lowest_integer(dtype));
      case Reduction::min: return fold(Binary::minimum, highest_integer(dtype));
      case Reduction::argmax:
      case Reduction::argmin: break;
    }
    return place_of_extreme(values, kind == Reduction::argmax);
  }
  Integer contract(std::span<const Integer> a, std::span<const Integer> b) const {
    Integer total = 0;
    for (std::size_t i = 0; i < a.size(); ++i) total += zip(Binary::mul, a[i], b[i]);
    return total;
  }
  static void accumulate(std::span<Integer> line, bool exclusive) {
    Integer total = 0;
    for (Integer& term : line) {
      total += term;
      term = exclusive ? total - term : total;
    }
  }
  void multiply_others(std::span<Integer> line) const {
    std::vector<Integer> after(line.size() + 1, 1);
    for (std::size_t i = line.size(); i-- > 0;) after[i] = zip(Binary::mul, line[i], after[i + 1]);
    Integer before = 1;
    for (std::size_t i = 0; i < line.size(); ++i) {
      before = zip(Binary::mul, before, std::exchange(line[i], zip(Binary::mul, before, after[i + 1])));
    }
  }

  static uint64_t convert(Integer x, const Cast& cast) {
    if (!is_floating(cast.dtype)) return integer_bits(x, cast.dtype);
    if (x > -(Integer{1} << 53) && x < Integer{1} << 53) return Floats::convert(static_cast<double>(x), cast);
    // A double would round it first. Its two halves are exact.
    const Integer low = x % (Integer{1} << 32);
    const double halves[] = {static_cast<double>(x - low), static_cast<double>(low)};
    const double nearest = sum(halves, cast.dtype);
    return Floats::convert(std::isfinite(nearest) ? nearest : halves[0], cast);
  }
};

template <class Arithmetic>
class Evaluation {
  using Number = typename Arithmetic::Number;

 public:
  Evaluation(const Primitive& primitive, std::span<const Tensor> operands, const TensorBuffer& result)
      : primitive_(primitive), operands_(operands), result_(result), arithmetic_{operands[0].dtype()} {}

  void operator()(const Elementwise&) const {
    each_position([&](int64_t position) { result_.set_bits(position, elementwise(position)); });
  }

  void operator()(const Moved& moved) const {
    each_position([&](int64_t position) {
      const Element source = moved.source(position);
      result_.set_bits(position, operands_[source.operand].bits_at(source.position));
    });
  }

  void operator()(const Grouped& grouped) const {
    each_position(
        [&, group = std::vector<Element>(), values = std::vector<Number>()](int64_t position) mutable {
          grouped.members(position, group);
          values.clear();
          for (const Element& member : group) values.push_back(at(member.operand, member.position));
          const Number result = arithmetic_.reduce(grouped.kind, values);
          if (!is_index(grouped.kind)) return set(position, result);
          result_.set_bits(position, grouped.index_of(group, static_cast<std::size_t>(result)));
        });
  }

  void operator()(const Contracted& contracted) const {
    each_position([&, products = std::vector<Factors>(), a = std::vector<Number>(),
                   b = std::vector<Number>()](int64_t position) mutable {
      contracted.terms(position, products);
      a.clear();
      b.clear();
      for (const Factors& factors : products) {
        a.push_back(at(0, factors.first));
        b.push_back(at(1, factors.second));
      }
      if (operands_.size() > 2) {
        a.push_back(at(2, position));
        b.push_back(1);
      }
      set(position, arithmetic_.contract(a, b));
    });
  }

  void operator()(const Lines& lines) const {
    parallel_for(lines.count, 1, [&](int64_t begin, int64_t end) {
      std::vector<Number> values(lines.length);
      for (int64_t line = begin; line < end; ++line) {
        for (int64_t i = 0; i < lines.length; ++i) values[i] = at(0, lines.position(line, i));
        if (const auto* sort = std::get_if<ArgSort>(&primitive_)) {
          const std::vector<int64_t> order = sorted_places(values, sort->descending);
          for (int64_t i = 0; i < lines.length; ++i) result_.set_bits(lines.position(line, i), order[i]);
          continue;
        }
        if (const auto* sums = std::get_if<CumSum>(&primitive_)) {
          arithmetic_.accumulate(values, sums->exclusive);
        } else {
          arithmetic_.multiply_others(values);
        }
        for (int64_t i = 0; i < lines.length; ++i) set(lines.position(line, i), values[i]);
      }
    });
  }

 private:
  Number at(std::size_t operand, int64_t position) const {
    return arithmetic_.value(operands_[operand].bits_at(position));
  }
  void set(int64_t position, Number value) const { result_.set_bits(position, arithmetic_.bits(value)); }

  void each_position(const auto& visit) const { for_each_index(result_.size(), 64, visit); }

  uint64_t elementwise(int64_t position) const {
    const Number x = at(0, position);
    if (const auto* cast = std::get_if<Cast>(&primitive_)) return Arithmetic::convert(x, *cast);
    if (std::holds_alternative<Select>(primitive_)) return operands_[x != 0 ? 1 : 2].bits_at(position);
    const auto* map = std::get_if<Map>(&primitive_);
    const Number y = map ? arithmetic_.map(map->function, x)
                         : arithmetic_.zip(std::get<Zip>(primitive_).function, x, at(1, position));
    return result_.type().dtype == boolean ? uint64_t{y != 0} : arithmetic_.bits(y);
  }

  static std::vector<int64_t> sorted_places(const std::vector<Number>& values, bool descending) {
    std::vector<int64_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
      return descending ? sorts_before(values[j], values[i]) : sorts_before(values[i], values[j]);
    });
    return order;
  }

  const Primitive& primitive_;
  std::span<const Tensor> operands_;
  const TensorBuffer& result_;
  Arithmetic arithmetic_;
};

}  // namespace

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result) {
  const DefaultFloatEnvironment environment;
  TensorBuffer buffer(result);
  const Structure structure = structure_of(primitive, signature_of(primitive, operands, result.shape));
  if (is_floating(operands[0].dtype())) {
    std::visit(Evaluation<Floats>(primitive, operands, buffer), structure);
  } else {
    std::visit(Evaluation<Integers>(primitive, operands, buffer), structure);
  }
  return std::move(buffer).finish();
}

}  // namespace halfulp::spec
