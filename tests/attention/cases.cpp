#include "attention/cases.hpp"

#include <cmath>
#include <functional>
#include <random>

#include "tensor/formats.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

using std::int64_t;

/// The same on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  double bell() {
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += 2 * uniform() - 1;
    return sum;
  }
  int64_t below(int64_t count) { return static_cast<int64_t>(engine_() % count); }

 private:
  std::mt19937_64 engine_;
};

struct Matrices {
  Shape shape;
  std::vector<double> values;

  Matrices(Shape extents, Random& random) : shape(std::move(extents)), values(element_count(shape)) {
    for (double& value : values) value = random.bell();
  }
  /// `change` is given the value, its row and its column.
  void map(const std::function<double(double, int64_t, int64_t)>& change) {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = change(values[i], i / shape[3] % shape[2], i % shape[3]);
  }
  void map(const std::function<double(double)>& change) {
    for (double& value : values) value = change(value);
  }
  void repeat_first_row() {
    map([&](double, int64_t, int64_t column) { return values[column]; });
  }

  Tensor tensor(DType dtype, Random& random) const {
    Tensor plain = Tensor::of(shape, values, dtype);
    const auto stored_as = [&](const Axes& order) {
      return permuted(permuted(plain, order).contiguous(), order);
    };
    const auto reversed = [&](const Tensor& x) {
      Strides strides = x.strides();
      strides[2] = -strides[2];
      return x.view(shape, strides, -strides[2] * (shape[2] - 1));
    };
    switch (random.below(5)) {
      case 0: return stored_as({0, 2, 1, 3});
      case 1: return stored_as({0, 1, 3, 2});
      case 2: return reversed(reversed(plain).contiguous());
      default: return plain;
    }
  }
};

double largest_in(DType dtype) { return decode_float(format_of(dtype).overflow_bits - 1, dtype); }

std::optional<Tensor> draw_mask(Hiding hiding, DType dtype, const Extents& e, Random& random) {
  const auto mask = [&](Shape shape, double hidden, const std::function<bool(int64_t, int64_t)>& sees) {
    Matrices masks(std::move(shape), random);
    const bool bools = hidden == 0;
    hidden =
        std::isinf(hidden) && format_of(dtype).has_infinity ? hidden : std::max(hidden, -largest_in(dtype));
    masks.map([&](double, int64_t i, int64_t j) { return sees(i, j) ? static_cast<double>(bools) : hidden; });
    return masks.tensor(bools ? boolean : dtype, random);
  };
  const int64_t begin = random.below(2) * random.below(e.keys),
                end = begin + 1 + random.below(e.keys - begin);
  const auto unpadded = [&](int64_t, int64_t j) { return begin <= j && j < end; };
  const auto holes = [&](int64_t i, int64_t) { return i % 4 != 2 && random.below(3) != 0; };
  const Shape padding{e.batch, 1, 1, e.keys}, full{1, e.key_heads * e.group, e.queries, e.keys};
  switch (hiding) {
    case Hiding::padding_by_bools: return mask(padding, 0, unpadded);
    case Hiding::padding_by_infinity: return mask(padding, -HUGE_VAL, unpadded);
    case Hiding::padding_by_a_billion: return mask(padding, -1e9, unpadded);
    case Hiding::rows_by_lowest:
      return mask(full, -largest_in(dtype), [&](int64_t i, int64_t j) { return begin <= j && j <= i; });
    case Hiding::holes_by_bools: return mask(full, 0, holes);
    case Hiding::holes_by_infinity: return mask(full, -HUGE_VAL, holes);
    case Hiding::slopes: {
      Matrices masks(full, random);
      const double slope = 9 * random.uniform();
      masks.map([&](double x, int64_t i, int64_t j) { return x + slope * static_cast<double>(j - i); });
      return masks.tensor(dtype, random);
    }
    case Hiding::nothing:
    case Hiding::causal:
    case Hiding::window:
    case Hiding::count: break;
  }
  return std::nullopt;
}

}  // namespace

AttentionCase draw_case(Data data, Hiding hiding, DType dtype, const Extents& e, std::uint64_t seed) {
  Random random(seed);
  const int64_t heads = e.key_heads * e.group;
  Matrices q({e.batch, heads, e.queries, e.depth}, random),
      k({e.batch, e.key_heads, e.keys, e.depth}, random);
  Matrices v({e.batch, e.key_heads, e.keys, e.width}, random),
      g({e.batch, heads, e.queries, e.width}, random);
  AttentionOptions options{.causal = hiding == Hiding::causal || hiding == Hiding::slopes,
                           .window = hiding == Hiding::window ? 1 + random.below(5) : 0};
  if (random.below(3) == 0) options.scale = 0.3;
  const double largest = largest_in(dtype);
  switch (data) {
    case Data::constant_queries: q.repeat_first_row(); break;
    case Data::constant_keys: k.repeat_first_row(); break;
    case Data::constant_values: v.repeat_first_row(); break;
    case Data::all_constant:
      for (Matrices* x : {&q, &k, &v, &g}) x->repeat_first_row();
      break;
    case Data::zero_queries: q.map([](double x) { return 0 * x; }); break;
    case Data::cotangent_of_ones: g.map([](double) { return 1; }); break;
    case Data::padded_cotangent:
      g.map([](double x, int64_t i, int64_t) { return i % 3 == 0 ? x : 0; });
      break;
    case Data::confident: {
      // The first column puts the keys on a line, at whose two ends they stand well apart.
      const auto place = [&](int64_t j) { return j == 0 ? -1 : j + 1 == e.keys ? 1 : 0; };
      k.map([&](double x, int64_t j, int64_t t) { return t == 0 ? 10 * place(j) + x / 8 : x; });
      q.map([&](double x, int64_t, int64_t t) {
        return t == 0 ? std::copysign(5 + 15 * random.uniform(), x) : x;
      });
      options.scale = 1;
      break;
    }
    case Data::wide_scores: options.scale = 200; break;
    case Data::key_offset:
      k.map([&](double x, int64_t, int64_t t) { return t == 0 ? std::min(0x1p21, largest) : x; });
      break;
    case Data::huge_key_offset:
      k.map([&](double x, int64_t, int64_t t) { return t == 0 ? std::min(0x1p33, largest) : x; });
      break;
    case Data::value_offset:
      v.map([&](double x, int64_t, int64_t t) { return t == 0 ? std::min(0x1p24, largest) : x; });
      break;
    case Data::one_signed:
      for (Matrices* x : {&q, &k, &v, &g}) {
        const double zero = random.below(2) == 0 ? 0.0 : -0.0;
        x->map([&](double y, int64_t, int64_t t) { return t == 0 ? -std::abs(y) : t == 1 ? zero : y; });
      }
      break;
    case Data::small_integers:
      for (Matrices* x : {&q, &k, &v, &g}) x->map([](double y) { return std::round(y); });
      break;
    case Data::extreme:
      for (Matrices* x : {&v, &g}) {
        const double size = random.below(2) == 0 ? largest / 3 : 4 * decode_float(1, dtype);
        x->map([&](double y) { return y * size; });
      }
      break;
    case Data::normal:
    case Data::count: break;
  }
  return {q.tensor(dtype, random),
          k.tensor(dtype, random),
          v.tensor(dtype, random),
          g.tensor(dtype, random),
          draw_mask(hiding, dtype, e, random),
          options};
}

Network network_of(const AttentionCase& drawn, Conventions conventions) {
  Tape tape(conventions);
  const Value q = tape.parameter("q", drawn.q), k = tape.parameter("k", drawn.k),
              v = tape.parameter("v", drawn.v);
  AttentionOptions options = drawn.options;
  if (drawn.mask) options.mask = tape.constant(*drawn.mask);
  const Value y = attention(q, k, v, options);
  tape.output(y, "y");
  const Adjoints gradients = tape.vjp(y, tape.constant(drawn.cotangent), {q, k, v});
  tape.output(gradients.of(q), "dq");
  tape.output(gradients.of(k), "dk");
  tape.output(gradients.of(v), "dv");
  return std::move(tape).seal();
}

}  // namespace halfulp::test
