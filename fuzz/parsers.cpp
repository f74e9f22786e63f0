// libFuzzer's entry for each parser. $HALFULP_PARSER chooses one, so that the library is linked once. Any
// bytes must give a result or a halfulp::Error; what loads is then used, since a parser can also let nonsense
// through.
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>

#include <halfulp/halfulp.hpp>

#include "check/names/patterns.hpp"
#include "emulated/emulated.hpp"
#include "io/folders.hpp"
#include "io/model.hpp"
#include "io/tensor_file.hpp"

namespace halfulp {
namespace {

void use(const TensorFile& file) {
  for (const auto& [name, entry] : file.entries) sha256(entry.read());
}

void use(const Model& model) {
  NamedTensors inputs;
  for (Model::Input& input : model.inputs()) {
    for (std::int64_t& extent : input.shape) extent = extent < 0 ? 2 : extent;
    if (!input.has_default) inputs.emplace(input.name, Tensor::filled({input.dtype, input.shape}, 1));
  }
  const auto [network, feeds] = model.bind(inputs);
  const Run run = network.forward(network.parameters(), feeds, Exact{}, {.threads = 1});
  for (const Symbol output : network.outputs()) {
    const TensorType& type = run.of(output).type();
    if (is_floating(type.dtype)) run.vjp(output, Tensor::filled(type, 1));
  }
}

void allowing_refusal(const auto& work) {
  try {
    work();
  } catch (const Error&) {
    return;
  }
}

/// The small texts that users write share one corpus, and each of their parsers is given all of it.
void read_as_settings(const io::Bytes& bytes) {
  allowing_refusal([&] { Profile::from_json(bytes.text()); });
  allowing_refusal([&] {
    const std::string settings = emulated::to_string(emulated::parse(bytes.text()));
    if (emulated::to_string(emulated::parse(settings)) != settings) std::abort();
  });
  // These are read from a file, in any of its encodings. The seeds' shards are beside it.
  const std::string path = "settings.json";
  std::ofstream(path, std::ios::binary) << bytes.text();
  allowing_refusal([&] { use(io::open_index(path)); });
  allowing_refusal([&] {
    const checking::Patterns patterns(load_renames(path));
    for (const char* name : {"blk.03.out", "model.layers.12.self_attn.q_proj.weight", ""})
      patterns.match(name);
  });
}

using Parser = void (*)(const io::Bytes&);
const std::map<std::string, Parser> parsers{
    {"onnx", [](const io::Bytes& bytes) { use(io::parse_model(bytes)); }},
    {"halfulp", [](const io::Bytes& bytes) { use(Model(io::parse_network(bytes))); }},
    {"safetensors", [](const io::Bytes& bytes) { use(io::parse_safetensors(bytes)); }},
    {"npz", [](const io::Bytes& bytes) { use(io::parse_numpy(bytes)); }},
    {"settings", read_as_settings},
};

Parser chosen_parser() {
  const char* name = std::getenv("HALFULP_PARSER");
  if (name == nullptr || !parsers.contains(name)) {
    std::cerr << "set HALFULP_PARSER to onnx, halfulp, safetensors, npz or settings\n";
    std::_Exit(2);
  }
  // Small limits keep each input quick, and put the refusals within reach.
  set_limits({.elements = 1 << 13, .nodes = 1 << 12, .nesting = 16, .memory_bytes = 1 << 26});
  return parsers.at(name);
}

}  // namespace
}  // namespace halfulp

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const halfulp::Parser parse = halfulp::chosen_parser();
  halfulp::allowing_refusal(
      [&] { parse(halfulp::io::bytes_of(std::string(data, data + size), "fuzzed/input")); });
  return 0;
}
