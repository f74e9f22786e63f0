#include <algorithm>

#include "onnx/import/operators.hpp"

// Fourier transforms and their windows.
namespace halfulp::onnx {
namespace {

Value fourier(const Site& n) {
  const int64_t stated = n.has(2) ? n.known_integer(2) : n.integer("axis", n.opset() < 20 ? 1 : -2);
  Attributes attributes{
      {"axis", stated}, {"inverse", int64_t{n.flag("inverse")}}, {"one_sided", int64_t{n.flag("onesided")}}};
  if (n.has(1)) attributes.push_back({"length", n.bounded("dft_length", {n.known_integer(1)}, 1, 1)[0]});
  return halfulp::apply("dft", {n[0]}, attributes);
}

Value short_time_fourier(const Site& n) {
  // PyTorch's exporters leave out the last axis of a real signal.
  const Value x = n[0].rank() == 2 ? unsqueeze(n[0], {2}) : n.ranked(0, 3, 3);
  const int64_t natural = n.has(2) ? n[2].size() : x.extent(1);
  const Shape sizes =
      n.bounded("the frames", {n.has(3) ? n.known_integer(3) : natural, n.known_integer(1)}, 2, 1);
  const Attributes attributes{
      {"length", sizes[0]}, {"step", sizes[1]}, {"one_sided", int64_t{n.flag("onesided", true)}}};
  Values operands{x};
  if (n.has(2)) operands.push_back(n.ranked(2, 1, 1));
  return halfulp::apply("stft", operands, attributes);
}

/// sin^2(pi * i / period), in which a window's sum of cosines has no cancellation.
Value squared_sines(const Site& n) {
  const int64_t size = n.bounded("the size", {n.known_integer(0)}, 1, 0)[0];
  const int64_t period = std::max<int64_t>(1, n.flag("periodic", true) ? size : size - 1);
  const Value sine = idioms::sine_of_quarters(iota(n[0], size) * 2.0, period);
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

constexpr Operator signal_table[] = {
    {"BlackmanWindow", 1, "output_datatype periodic", cosine_window<0, 9, 16>},
    {"DFT", 3, "axis inverse onesided", fourier},
    {"HammingWindow", 1, "alpha beta output_datatype periodic", hamming_window},
    {"HannWindow", 1, "output_datatype periodic", cosine_window<0, 1, 0>},
    {"STFT", 4, "onesided", short_time_fourier},
};

}  // namespace

Operators signal_operators() { return signal_table; }

}  // namespace halfulp::onnx
