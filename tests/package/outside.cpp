// Fits w to 3, through both model formats. Exits with 0 if that worked.
#include <cstdio>

#include <halfulp/halfulp.hpp>

int main() try {
  using namespace halfulp;
  Tape tape;
  const Value error = tape.parameter("w", Tensor::scalar(0)) - 3;
  tape.output(error * error, "loss");
  save("outside.onnx", std::move(tape).seal());
  save("outside.halfulp", Model::load("outside.onnx").bind({}).network);
  const Network network = Model::load("outside.halfulp").bind({}).network;

  const Parameters gradients = network.forward(network.parameters()).backward(network["loss"]).parameters();
  const Training training = Training(network.parameters()).step(Sgd{.rate = 0.5}, gradients);
  const double w = training.parameters().of(network["w"]).item();
  std::printf("w = %g\n", w);
  return w == 3 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 2;
}
