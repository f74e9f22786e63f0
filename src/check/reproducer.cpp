#include "check/reproducer.hpp"

#include <halfulp/run.hpp>

#include "check/region.hpp"
#include "io/reproducer.hpp"

namespace halfulp {
namespace {

constexpr const char* inputs_file = "inputs.safetensors";
constexpr const char* expected_file = "expected.safetensors";
constexpr const char* got_file = "got.safetensors";

}  // namespace

std::vector<std::string> checking::reproducer_files() {
  return io::reproducer_files({inputs_file, expected_file, got_file});
}

void Report::write_reproducer(const std::string& folder) const {
  if (!first_bad) throw UsageError("no tensor is at fault, so there is no reproducer to write");
  if (!failing_region) {
    throw LimitError(
        "the failing region has over 512 MiB of the module's weights, so it was not kept; supply tensors "
        "inside it, "
        "or judge the model that from_torch gives");
  }
  const auto& [network, inputs, output, got] = *failing_region;
  Feeds feeds;
  for (const auto& [name, tensor] : inputs) feeds.push_back({network[name], tensor});
  const Run run = network.plan({.roots = network.outputs()}).run(network.parameters(), feeds);
  io::write_reproducer(
      folder, network,
      {{inputs_file, inputs}, {expected_file, {{output, run.of(output)}}}, {got_file, {{output, got}}}},
      "inputs.safetensors    its inputs, as the backend had them\n"
      "expected.safetensors  its result, with each operation rounded once\n"
      "got.safetensors       what the backend gave\n\n"
      "halfulp check model.onnx --inputs inputs.safetensors --against got.safetensors\n\n" +
          text());
}

}  // namespace halfulp
