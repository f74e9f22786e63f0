#include "fuzz/case.hpp"

#include <fmt/core.h>

#include <halfulp/io.hpp>

#include "io/file.hpp"

namespace halfulp::fuzzing {
namespace {

// Neither holds any text of the case, so a user's names cannot become code.
constexpr std::string_view in_cpp =
    R"(#include <halfulp/halfulp.hpp>
#include <iostream>

// Prints the value and the gradients of this case. Run it in this folder.
int main() {
  const auto inputs = halfulp::load_tensors("inputs.safetensors");
  const auto [network, feeds] = halfulp::Model::load("model.halfulp").bind(inputs);
  const auto run = network.forward(network.parameters(), feeds);
  const auto gradients = run.vjp(network["y"], halfulp::load_tensors("cotangent.safetensors").at("y"));
  std::cout << "y = " << to_string(run.of("y")) << '\n';
  for (const auto& [name, input] : inputs) std::cout << "grad/" << name << " = " << to_string(gradients.of(name)) << '\n';
}
)";

constexpr std::string_view in_python =
    R"("""Prints the value and the gradients of this case. Run it in this folder."""

import halfulp

inputs = halfulp.load_tensors("inputs.safetensors")
run = halfulp.load("model.halfulp").run(inputs)
gradients = run.vjp("y", halfulp.load_tensors("cotangent.safetensors")["y"])
print("y =", run["y"])
for name in inputs:
    print(f"grad/{name} =", gradients[name])
)";

}  // namespace

void save_failure(const FuzzFailure& failure, std::uint64_t seed) {
  const std::string& folder = failure.folder;
  const FuzzCase& smallest = *failure.smallest;
  write_case(smallest, folder);
  save_tensors(folder + "/cotangent.safetensors", {{"y", smallest.cotangent}});
  io::write_file(
      folder + "/failure.txt",
      fmt::format("{}: {}\n\n{}\nTo replay it, repeat the campaign with --seed {} --first {} --cases 1\n",
                  failure.property, failure.message, failure.listing, seed, failure.number));
  const Graph& graph = smallest.network.graph();
  if (!has_gradient(graph.node(graph.named("y")).type.dtype)) return;  // the programs would find no gradient
  io::write_file(folder + "/reproduce.cpp", in_cpp);
  io::write_file(folder + "/reproduce.py", in_python);
}

}  // namespace halfulp::fuzzing
