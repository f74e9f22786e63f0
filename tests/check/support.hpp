#pragma once

#include <functional>
#include <string>

#include <halfulp/check.hpp>
#include <halfulp/halfulp.hpp>

#include "support/tensors.hpp"

// The backends of these tests are halfulp's `emulated` and `fast` numerics, which share no code with the
// budgets.
namespace halfulp::test {

/// Changes a value while a network is recorded, to plant a fault. It gets the name that the value will have.
using Tamper = std::function<Value(const std::string& name, const Value& value)>;

class Builder {
 public:
  explicit Builder(Tamper tamper, Conventions conventions) : tape(conventions), tamper_(std::move(tamper)) {}
  Value given(const std::string& name, const Tensor& value) { return tape.parameter(name, value); }
  Value named(const std::string& name, const Value& value);
  Value output(const std::string& name, const Value& value);

  Tape tape;

 private:
  Tamper tamper_;
};
/// `matmul` with no further arguments, to pass as a function.
inline Value product(const Value& a, const Value& b) { return matmul(a, b); }

using Build = std::function<void(Builder&)>;

Network network_of(const Build& build, const Tamper& tamper = {}, Conventions conventions = {});
/// y = formula(a, b)
Network network_of(const Tensor& a, const Tensor& b,
                   const std::function<Value(const Value&, const Value&)>& formula);
Network network_of(const Tensor& x, const std::function<Value(const Value&)>& formula);

/// Two transformer blocks and a classifier, with the outputs "logits" and "loss".
Build transformer(DType dtype, std::uint64_t seed = 1);
/// Convolutions, a ReLU and max pooling, with the same outputs.
Build convnet(const Tensor& image, std::uint64_t seed = 1);

enum class Dump : std::uint8_t { outputs, everything, gradients };
/// A plain loop in the accumulator that real backends use for `dtype`.
Emulated loop_for(DType dtype);
/// The gradients are those of "loss", and come with the outputs.
NamedTensors dump_of(const Network& network, const Numerics& numerics, Dump what);

Report checked(const Network& network, const NamedTensors& against, const CheckOptions& options = {});
Tensor transformed(const Tensor& x, const std::function<double(double)>& function);

::testing::AssertionResult passes(const Report& report);
/// With a `hypothesis`, that must be among the explanations.
::testing::AssertionResult blames(const Report& report, const std::string& name,
                                  const std::string& hypothesis = {});

}  // namespace halfulp::test
