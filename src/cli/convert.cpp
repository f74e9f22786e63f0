#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "cli/shared_options.hpp"
#include "io/lent_model.hpp"
#include "io/model.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

class ConvertCommand final : public Command {
 public:
  void declare(Options& options) override {
    in_.declare(options, "IN", "A model or a tensor file");
    options.argument("OUT", out_,
                     "Ends in .onnx or .halfulp for a model, or .safetensors or .npz for tensors");
    options.list("--keep", "NAME", keep_, "Make this value an output too");
    options.flag("--keep-all", keep_all_, "Make every named value an output");
    gradient_.declare(options);
  }

  void list_outputs(io::Outputs& outputs) const override { outputs.add_file("OUT", out_); }

  Status run() override {
    const std::string extension = io::extension_of(out_);
    const bool to_model = extension == ".onnx" || extension == ".halfulp";
    if (!to_model && extension != ".safetensors" && extension != ".npz") {
      throw UsageError(fmt::format("{} names no format; end it in .onnx, .halfulp, .safetensors or .npz",
                                   in_quotes(out_)));
    }
    io::Request request = gradient_.request();
    request.keep = keep_;
    request.keep_all = keep_all_;
    if (to_model) {
      save(out_, io::with_requested_outputs(network_of(Model::load(in_.path)), request));
    } else if (!request.grad.empty() || !request.wrt.empty() || !keep_.empty() || keep_all_) {
      throw UsageError(
          "--grad and --keep add outputs to a model; end OUT in .onnx or .halfulp, or use `halfulp run`");
    } else {
      convert_tensors();
    }
    return Status::success;
  }

 private:
  Network network_of(const Model& model) const {
    const NamedTensors inputs = in_.read_inputs(model);
    try {
      return in_.bind(model, inputs).network;
    } catch (const UsageError& error) {
      if (!inputs.empty()) throw;
      throw UsageError(fmt::format("a converted model has fixed shapes, but {} (--inputs FILE, --dim NAME=N)",
                                   error.what()));
    }
  }

  /// A model gives its parameters, and the initializers that are not trained, such as running statistics.
  void convert_tensors() const {
    if (io::is_folder(in_.path)) return save_tensors(out_, io::open_tensors(in_.path).read_all());
    const io::Bytes bytes = io::read_file(in_.path);
    if (io::is_stablehlo(bytes)) {
      throw UsageError(fmt::format(
          "{} is a program, whose weights have no names; end OUT in .halfulp or .onnx", in_quotes(in_.path)));
    }
    if (io::is_safetensors(bytes) || io::extension_of(in_.path) != ".onnx") {
      const TensorFile file = io::parse_tensors(bytes);
      if (!file.metadata.contains(io::format_key)) return save_tensors(out_, file.read_all(), file.metadata);
    }
    const Network network = network_of(io::parse_model(bytes));
    NamedTensors weights = network.parameters().named();
    for (const auto& [name, id] : network.graph().names()) {
      const Node& node = network.graph().node(id);
      if (node.kind == Node::Kind::constant && !node.label && is_floating(node.type.dtype))
        weights.emplace(name, *node.value);
    }
    save_tensors(out_, weights);
  }

  ModelOptions in_;
  std::string out_;
  std::vector<std::string> keep_;
  bool keep_all_ = false;
  GradientOptions gradient_;
};

}  // namespace

std::unique_ptr<Command> convert_command() { return std::make_unique<ConvertCommand>(); }

}  // namespace halfulp::cli
