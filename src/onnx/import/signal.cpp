#include <algorithm>

#include "onnx/import/operators.hpp"
#include "tensor/shape.hpp"

// Fourier transforms, as matrix products in f64, and their windows.
namespace halfulp::onnx {
namespace {

/// sin(pi/2 * quarters / n) in f64. The angle is reduced in integers, so the zeros are exact.
Value sine_of_quarters(const Value& quarters, int64_t n) {
  const auto right = static_cast<double>(n);
  const Value reduced = right - abs(mod(quarters + right, 4 * right) - 2 * right);
  return sin(acos(quarters.constant(Tensor::scalar(0, f64))) * (cast(reduced, f64) / right));
}

struct Transform {
  int64_t length;
  bool inverse, one_sided;
};

/// Of x[..., samples, 1 or 2], where the last axis holds the real and imaginary parts.
Value transformed(const Value& x, const Transform& t) {
  const int64_t half = t.length / 2 + 1, parts = x.extent(-1);
  const bool to_real = t.inverse && t.one_sided;
  const int64_t from = std::min(x.extent(-2), to_real ? half : t.length);
  const int64_t to = t.one_sided && !t.inverse ? half : t.length;
  const auto length = static_cast<double>(t.length);

  const Value quarters = iota(x, t.length) * 4.0, samples = positions_along(x, from, 0, 2);
  const Value turns = mod(samples * iota(x, to), length);
  const Value cosine = gather(sine_of_quarters(quarters + length, t.length), turns);
  const Value sine = gather(sine_of_quarters(t.inverse ? quarters : -quarters, t.length), turns);
  // [from, its parts, to, its parts]
  Value matrix = slice(stack({stack({cosine, sine}, 2), stack({-sine, cosine}, 2)}, 1), 1, 0, parts);
  if (to_real) {
    // Each term stands for its conjugate too, unless it is its own.
    const Value alone = unsqueeze(equal(mod(samples * 2.0, length), 0.0), {2, 3});
    matrix = slice(where(alone, matrix, 2.0 * matrix), 3, 0, 1);
  }
  const Shape outer = extents_of(x, 0, x.rank() - 2), spectrum = extents_of(matrix, 2, 4);
  const Value rows = reshape(slice(x, -2, 0, from), {element_count(outer), from * parts});
  const Value sums = matmul(rows, reshape(matrix, {from * parts, element_count(spectrum)}));
  return reshape(t.inverse ? sums / length : sums, joined(outer, spectrum));
}

const Value& signal_of(const Site& n, int64_t least_rank, int64_t most_rank) {
  const Value& x = n.ranked(0, least_rank, most_rank);
  n.require(is_floating(x.dtype()) && (x.extent(-1) == 1 || x.extent(-1) == 2),
            "the signal must be floats with a last extent of 1 or 2");
  return x;
}

Value fourier(const Site& n) {
  const Value& x = signal_of(n, 2, any_rank);
  const int64_t stated = n.has(2) ? n.known_integer(2) : n.integer("axis", n.opset() < 20 ? 1 : -2);
  const int64_t axis = normal_axis(n.op_type(), stated, x.shape());
  n.require(axis < x.rank() - 1, "the last axis cannot be transformed");
  const bool inverse = n.flag("inverse"), one_sided = n.flag("onesided");
  const int64_t natural = inverse && one_sided ? 2 * (x.extent(axis) - 1) : x.extent(axis);
  const Transform t{n.bounded("dft_length", {n.has(1) ? n.known_integer(1) : natural}, 1, 1)[0], inverse,
                    one_sided};
  const Attributes attributes{
      {"axis", axis}, {"length", t.length}, {"inverse", int64_t{inverse}}, {"one_sided", int64_t{one_sided}}};
  return composite("dft", {x}, attributes, [=](const Call& c) {
    return transpose(transformed(transpose(c[0], axis, -2), t), axis, -2);
  });
}

Value short_time_fourier(const Site& n) {
  // PyTorch's exporters leave out the last axis of a real signal.
  const Value x = n[0].rank() == 2 ? unsqueeze(n[0], {2}) : signal_of(n, 3, 3);
  const int64_t natural = n.has(2) ? n[2].size() : x.extent(1);
  const Shape sizes =
      n.bounded("the frames", {n.has(3) ? n.known_integer(3) : natural, n.known_integer(1)}, 2, 1);
  const Transform t{sizes[0], false, n.flag("onesided", true)};
  const Attributes attributes{{"length", sizes[0]}, {"step", sizes[1]}, {"one_sided", int64_t{t.one_sided}}};
  Values operands{x};
  if (n.has(2)) operands.push_back(n.ranked(2, 1, 1));
  return composite("stft", operands, attributes, [=](const Call& c) {
    const Value frames = unfold(transpose(c[0]), {{sizes[0]}, {sizes[1]}});
    return transformed(permute(c.size() == 2 ? frames * c[1] : frames, {0, 2, 3, 1}), t);
  });
}

/// sin^2(pi * i / period), in which a window's sum of cosines has no cancellation.
Value squared_sines(const Site& n) {
  const int64_t size = n.bounded("the size", {n.known_integer(0)}, 1, 0)[0];
  const int64_t period = std::max<int64_t>(1, n.flag("periodic", true) ? size : size - 1);
  const Value sine = sine_of_quarters(iota(n[0], size) * 2.0, period);
  return sine * sine;
}

Value as_window(const Site& n, const Value& weights) {
  return carried_to(weights, dtype_of_code(n.integer("output_datatype", 1)));
}

/// (a + b*u + c*u^2) / (a + b + c)
template <int a, int b, int c>
Value cosine_window(const Site& n) {
  const Value u = squared_sines(n);
  return as_window(n, (a + u * (b + c * u)) / (a + b + c));
}

Value hamming_window(const Site& n) {
  // Before opset 29 the coefficients are 25/46 and 21/46.
  if (n.opset() < 29 && !n.has("alpha") && !n.has("beta")) return cosine_window<2, 21, 0>(n);
  const double alpha = n.real("alpha", 0.54), beta = n.real("beta", 0.46);
  return as_window(n, (alpha - beta) + 2 * beta * squared_sines(n));
}

constexpr Operator table[] = {
    {"BlackmanWindow", 1, "output_datatype periodic", cosine_window<0, 9, 16>},
    {"DFT", 3, "axis inverse onesided", fourier},
    {"HammingWindow", 1, "alpha beta output_datatype periodic", hamming_window},
    {"HannWindow", 1, "output_datatype periodic", cosine_window<0, 1, 0>},
    {"STFT", 4, "onesided", short_time_fourier},
};

}  // namespace

Operators signal_operators() { return table; }

}  // namespace halfulp::onnx
