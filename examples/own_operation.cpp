// Adds an operation through the public headers alone, and has the fuzzer test its derivative rule.
#include <iostream>

#include <halfulp/halfulp.hpp>

namespace {

using halfulp::Call;
using halfulp::Value;

/// sqrt(mean(x^2) + eps) over the last axis.
Value level_of(const Call& call) { return sqrt(mean(call[0] * call[0], -1, true) + call.real("eps")); }

/// The level of x, times a gain that is not trained.
Value level(const Value& x, const Value& gain, double eps) {
  static const halfulp::Recipe recipe("level", [](const Call& call) { return call[1] * level_of(call); },
                                      {[](const Call& call, const Value& g) {
                                         const auto n = static_cast<double>(call[0].extent(-1));
                                         return g * call[1] * call[0] / (n * level_of(call));
                                       },
                                       halfulp::Rule::no_cotangent()});
  return recipe({x, gain}, {{"eps", eps}});
}

}  // namespace

int main() try {
  halfulp::Tape tape;
  const Value x = tape.parameter("x", halfulp::Tensor::of({2}, {1, 7}));
  const Value y = sum(level(x, tape.constant(halfulp::Tensor::scalar(2)), 0));
  const halfulp::Network network = std::move(tape).seal();
  const halfulp::Run run = network.forward(network.parameters());
  std::cout << "y = " << to_string(run.of(y)) << "\ndy/dx = " << to_string(run.backward(y).of(x)) << '\n';

  const auto record = [](halfulp::Draw& draw) {
    const Value operand = draw.floats(1);
    return level(operand, draw.of_type({operand.dtype(), {}}), 1e-3);
  };
  const halfulp::FuzzReport report = halfulp::fuzz({.cases = 100, .operations = {{"level", record}}});
  std::cout << report.cases << " cases, " << report.failures.size() << " failures\n";
  if (!report.failures.empty()) std::cout << report.text();
  return report.failures.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
