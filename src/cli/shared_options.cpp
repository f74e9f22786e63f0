#include "cli/shared_options.hpp"

#include <charconv>

#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "io/model.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {

std::pair<std::string, std::int64_t> parse_setting(const char* flag, const std::string& setting) {
  if (const std::size_t sign = setting.rfind('='); sign != std::string::npos) {
    const char* end = setting.data() + setting.size();
    std::int64_t number = 0;
    const auto [unit, error] = std::from_chars(setting.data() + sign + 1, end, number);
    const std::size_t power = unit == end ? 0 : std::string_view("KMGT").find(*unit) + 1;
    if (error == std::errc() && number >= 0 && end - unit == (power > 0 ? 1 : 0) &&
        !__builtin_mul_overflow(number, std::int64_t{1} << 10 * power, &number)) {
      return {setting.substr(0, sign), number};
    }
  }
  throw ValueError(
      fmt::format("{} takes NAME=N with a whole number N, but got {}", flag, in_quotes(setting)));
}

void ModelOptions::declare(Options& options, const char* argument, const char* help) {
  options.argument(argument, path, help);
  options.text("--inputs", "FILE", inputs_path,
               "The inputs: safetensors, .npz, or a folder of .npy, shards or ONNX test data");
  options.list("--dim", "NAME=N", dimensions, "The extent of a dynamic axis that no input gives");
  options.flag("--round-inputs", round_inputs, "Round inputs that the model's dtypes cannot hold exactly");
  options.choice("--kinks", {"pytorch", "jax"}, kinks, "Whose gradients to give where no derivative exists");
  options.flag("--zero-annihilates", zero_annihilates,
               "A zero cotangent times an infinite or NaN slope is zero");
}

BindOptions ModelOptions::bind_options() const {
  BindOptions options{.conventions = {kinks == "jax" ? Kinks::jax : Kinks::pytorch, zero_annihilates},
                      .round_inputs = round_inputs};
  for (const std::string& setting : dimensions) {
    const auto [name, extent] = parse_setting("--dim", setting);
    options.dimensions[name] = extent;
  }
  return options;
}

NamedTensors ModelOptions::read_inputs(const Model& model) const {
  if (inputs_path.empty()) return {};
  TensorFile file = io::open_tensors(inputs_path, io::input_names(model), io::Side::inputs, model.outputs());
  io::take_unsupported(file, io::input_names(model));
  return file.read_all();
}

Model::Bound ModelOptions::bind(const Model& model, const NamedTensors& inputs) const {
  const BindOptions options = bind_options();
  Model::Bound bound = model.bind(inputs, options);
  const Conventions& held = bound.network.graph().conventions();
  if ((!kinks.empty() && held.kinks != options.conventions.kinks) ||
      (zero_annihilates && !held.zero_annihilates)) {
    throw ValueError(
        fmt::format("{} was saved with other conventions; leave out --kinks and --zero-annihilates, or "
                    "give them when you convert the ONNX model",
                    in_quotes(path)));
  }
  return bound;
}

ModelOptions::Loaded ModelOptions::load(std::string* model_sha256) const {
  const Model model = [&] {
    const io::Bytes file = io::read_file(io::model_file(path));
    if (model_sha256 != nullptr) *model_sha256 = sha256(file.data);
    return io::parse_model(file);
  }();
  const NamedTensors inputs = read_inputs(model);
  io::require_inputs(model, inputs);
  return {model, inputs, bind(model, inputs)};
}

void GradientOptions::declare(Options& options) {
  options.text("--grad", "OUTPUT", grad,
               "Differentiate this value, giving grad/<name> for each parameter and input");
  options.list("--wrt", "NAME", wrt, "Differentiate by these values instead");
  options.text("--cotangent", "ones|FILE", cotangent, "The seed for a --grad value that is not a scalar");
}

io::Request GradientOptions::request() const {
  io::Request request{.grad = grad, .wrt = wrt};
  if (cotangent == "ones") {
    request.cotangent = Tensor::scalar(1);
  } else if (!cotangent.empty()) {
    const TensorFile file = io::open_tensors(cotangent);
    const auto entry = file.entries.size() == 1 ? file.entries.begin() : file.entries.find(grad);
    if (entry == file.entries.end()) {
      throw NameError(fmt::format("{} holds no tensor named {}; give the cotangent that name",
                                  in_quotes(cotangent), in_quotes(grad)));
    }
    request.cotangent = entry->second.read();
  }
  return request;
}

void ExecutionOptions::declare(Options& options) {
  options.choice("--kernels", {"best", "avx512", "avx2", "neon", "scalar", "spec"}, kernels,
                 "Which code computes; it changes no exact result");
  options.integer("--threads", 0, 4096, threads, "How many threads compute; 0 is one for each core");
}

Execution ExecutionOptions::execution() const {
  return {.kernels = kernels_named(kernels), .threads = static_cast<int>(threads)};
}

}  // namespace halfulp::cli
