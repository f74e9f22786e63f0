// Writes starting inputs for the parsers' fuzzers into DIR/<parser>/, from the library's own writers.
#include <iostream>

#include <halfulp/fuzz.hpp>
#include <halfulp/io.hpp>

#include "io/file.hpp"

int main(int argc, char** argv) try {
  using namespace halfulp;
  if (argc != 2) throw UsageError("usage: fuzz_seeds DIR");
  const auto path = [&](const std::string& parser, int number) {
    const std::string folder = argv[1] + ("/" + parser);
    io::make_folder(folder);
    return folder + "/seed-" + std::to_string(number) + "." + parser;
  };
  constexpr int models = 140, tensor_files = 20;
  for (int number = 0; number < models; ++number) {
    const FuzzCase each = fuzz_case(0, number);
    save(path("halfulp", number), each.network);
    if (number < tensor_files) {
      save_tensors(path("safetensors", number), each.inputs);
      NamedTensors for_numpy = each.inputs;
      std::erase_if(for_numpy, [](const auto& entry) {
        const DType dtype = entry.second.dtype();
        return dtype == bf16 || format_of(dtype).names.npy.empty();
      });
      save_tensors(path("npz", number), for_numpy);
    }
    try {
      save(path("onnx", number), each.network);
    } catch (const UnsupportedError&) {
      continue;
    }
  }
  for (const std::string name : {"a", "b"})
    save_tensors(argv[1] + ("/" + name) + ".safetensors", {{name, Tensor::of({2}, {1, 2})}});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
