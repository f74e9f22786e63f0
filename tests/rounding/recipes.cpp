#include "recipes.hpp"

#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "fuzz/random.hpp"
#include "spec/unary.hpp"

namespace halfulp::rounding {
namespace {

using namespace primitive;

/// Writes the steps of a recipe over (x[r, c], y[r, c], v[c], w[c, k]). Each step gives a value of x's shape.
/// A statement draws at most once, so that a seed means the same under every compiler.
class Writer {
 public:
  explicit Writer(const Call& call)
      : random_(call.integer("seed"), 0),
        matrix_(call[3]),
        pool_{broadcast_like(call[2], call[0]), call[1], call[0]} {}

  Value result() {
    for (auto steps = random_.between(1, 6); steps > 0; --steps) pool_.push_back(step(latest()));
    switch (random_.between(0, 9)) {
      case 0: return reduced(pool_.back(), false);
      case 1: return matmul(pool_.back(), matrix_);
      case 2: return sum(pool_.back());
      default: return pool_.back();
    }
  }

 private:
  template <class Choice>
  Choice one_of(std::initializer_list<Choice> choices) {
    return choices.begin()[random_.between(0, std::ssize(choices) - 1)];
  }
  Value any() { return pool_[random_.between(0, std::ssize(pool_) - 1)]; }
  Value latest() { return random_.one_in(5) ? any() : pool_.back(); }
  Value other() {
    return random_.one_in(4) ? full_like(pool_[0], one_of({0.0, 1.0, -1.0, 0.5, 3.0, 0.1})) : any();
  }
  std::int64_t axis() { return random_.one_in(3) ? 0 : 1; }

  /// At the cap, which many recipes reach, MPFR's erf takes a tenth of a second in its tails.
  static Value moderate(const Value& a) { return clip(a, -4.0, 4.0); }

  Value function_of(const Value& a) {
    const spec::UnaryRecord& record =
        spec::unary_records.at(random_.between(0, static_cast<int>(Unary::round)));
    if (record.function == Unary::erf || record.function == Unary::erfc)
      return map(record.function, moderate(a));
    if (record.reals.low == -HUGE_VAL || random_.one_in(8)) return map(record.function, a);
    return map(record.function, record.reals.high == 1 ? tanh(a) : abs(a) + record.reals.low);
  }

  Value composite_of(const Value& a) {
    switch (random_.between(0, 7)) {
      case 0: return softmax(a, axis());
      case 1: return log_softmax(a, axis());
      case 2: return layer_norm(a);
      case 3: return rms_norm(a);
      case 4: return gelu(moderate(a));
      case 5: return silu(a);
      case 6: return softplus(a);
      default: return relu(a);
    }
  }

  Value combined(const Value& a, const Value& b) {
    using enum Binary;
    const Binary function = random_.one_in(12)
                                ? one_of({pow, mod, fmod})
                                : one_of({add, add, sub, sub, mul, mul, mul, div, maximum, minimum});
    return random_.one_in(3) ? zip(function, b, a) : zip(function, a, b);
  }

  Value reduced(const Value& a, bool keep) {
    const auto reduction = random_.one_in(12) ? prod : one_of({sum, sum, mean, mean, max, min});
    return reduction(a, axis(), keep);
  }

  Value compared(const Value& a) {
    using enum Binary;
    const Binary comparison = one_of({equal, not_equal, less, less_equal, greater, greater_equal});
    return zip(comparison, a, random_.one_in(3) ? reduced(a, true) : other());
  }

  /// The same number by an inexact route.
  Value detoured(const Value& a) {
    switch (random_.between(0, 3)) {
      case 0: return a / 3.0 * 3.0;
      case 1: return (a + 0x1p70) - 0x1p70;
      case 2: return sign(a) * sqrt(a * a);
      default: return add_all({a, exp(pool_[0]), -exp(pool_[0])});
    }
  }

  Value moved(const Value& a) {
    const std::int64_t along = axis();
    switch (random_.between(0, 4)) {
      case 0: return cumsum(a, along);
      case 1: return flip(a, along);
      case 2: return gather_elements(any(), argsort(a, along), along);
      case 3: return a - gather_elements(any(), argmax(a, along, true), along);
      default: return cast(cast(a, one_of({f32, bf16, i32})), f64);
    }
  }

  Value step(const Value& a) {
    const std::int64_t choice = random_.between(0, 19);
    if (choice < 4) return function_of(a);
    if (choice < 6) return composite_of(a);
    if (choice < 11) return combined(a, other());
    if (choice < 14) {
      const Value statistic = reduced(a, true);
      return combined(latest(), statistic);
    }
    if (choice < 15) return matmul(function_of(matmul(a, matrix_)), matrix_, {.b = true});
    if (choice < 17) {
      const Value condition = compared(a), chosen = latest();
      return where(condition, chosen, other());
    }
    return choice < 18 ? detoured(a) : moved(a);
  }

  fuzzing::Random random_;
  Value matrix_;
  Values pool_;
};

}  // namespace

Value random_recipe(Draw& draw) {
  static const Recipe recipe(random_recipe_name, [](const Call& call) { return Writer(call).result(); });
  const Value any = draw.floats(2), x = reshape(any, {any.size() / any.extent(-1), any.extent(-1)});
  Values operands{x};
  for (const Shape& shape : {x.shape(), Shape{x.extent(1)}, Shape{x.extent(1), draw.between(1, 4)}})
    operands.push_back(draw.of_type({x.dtype(), shape}));
  return recipe(operands, {{"seed", draw.between(0, 1 << 30)}});
}

}  // namespace halfulp::rounding
