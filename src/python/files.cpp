#include <nanobind/stl/map.h>

#include <halfulp/io.hpp>

#include "cli/cli.hpp"
#include "io/external.hpp"
#include "io/model.hpp"
#include "io/tensor_file.hpp"
#include "python/binding.hpp"

namespace halfulp::python {
namespace {

std::optional<Parameters> optional_parameters(const Parameters* parameters) {
  return parameters != nullptr ? std::optional(*parameters) : std::nullopt;
}

/// A large file is mapped, and Python lives on while its files are written again. So what it loads is a copy.
NamedTensors copies_of(const io::TensorFile& file) {
  NamedTensors tensors;
  for (const auto& [name, entry] : file.entries) {
    const Tensor read = entry.read().contiguous();
    tensors.emplace(name, Tensor::copy_of(read.type(), {read.data(), read.size() * size_of(read.dtype())}));
  }
  return tensors;
}

nb::list inputs_of(const Model& model) {
  nb::list inputs;
  for (const Model::Input& input : model.inputs()) {
    inputs.append(nb::make_tuple(input.name, input.dtype, input.shape, input.dimensions, input.has_default));
  }
  return inputs;
}

nb::list external_of(const Model& model) {
  nb::list tensors;
  for (const onnx::ExternalTensor& each : io::external_tensors(model)) {
    tensors.append(nb::make_tuple(to_bytes(each.location), each.offset, each.tensor));
  }
  return tensors;
}

Model parse_model(const nb::bytes& content, const nb::bytes& path, const nb::list& external) {
  std::vector<onnx::ExternalTensor> held;
  for (const nb::handle each : external) {
    held.push_back(
        {to_text(nb::cast<nb::bytes>(each[0])), nb::cast<std::uint64_t>(each[1]), nb::cast<Tensor>(each[2])});
  }
  const io::Bytes bytes = io::bytes_of(to_text(content), to_text(path));
  return without_gil([&] { return io::parse_model(bytes, held); });
}

nb::tuple bind(const Model& model, const nb::dict& inputs, const nb::dict& initializers, BindOptions options,
               bool whole) {
  options.initializers = named_tensors(initializers);
  const NamedTensors named = named_tensors(inputs);
  if (whole) io::require_inputs(model, named);
  Model::Bound bound = without_gil([&] { return model.bind(named, options); });
  return nb::make_tuple(std::move(bound.network), to_pairs(bound.feeds));
}

void bind_model(nb::module_& module) {
  nb::class_<BindOptions>(module, "BindOptions")
      .def(nb::init<Conventions, std::map<std::string, std::int64_t>, bool>());
  nb::class_<Model>(module, "Model")
      .def(nb::init<Network>())
      .def("inputs", &inputs_of)
      .def("outputs", &Model::outputs)
      .def("external", &external_of)
      .def("bind", &bind);
  module.def("model_file", [](const nb::bytes& path) { return to_bytes(io::model_file(to_text(path))); })
      .def("read_file",
           [](const nb::bytes& path) {
             const std::string name = to_text(path);
             return to_bytes(without_gil([&] { return io::read_file(name); }).text());
           })
      .def("load_model",
           [](const nb::bytes& path) {
             const std::string name = to_text(path);
             return without_gil([&] {
               return io::parse_model(io::bytes_of(std::string(io::read_file(name).text()), name));
             });
           })
      .def("parse_model", &parse_model);
}

void bind_saving(nb::module_& module) {
  const nb::arg any;
  const auto optional = nb::arg().none();
  module.def(
      "save",
      [](const nb::bytes& path, const Network& network, const Parameters* parameters) {
        const std::string name = to_text(path);
        without_gil([&] { save(name, network, optional_parameters(parameters)); });
      },
      any, any, optional);
  module
      .def("to_bytes",
           [](const Network& network) {
             return to_bytes(without_gil([&] { return io::network_to_string(network); }));
           })
      .def("from_bytes",
           [](const nb::bytes& content) {
             const io::Bytes bytes = io::bytes_of(to_text(content));
             return without_gil([&] { return io::parse_network(bytes); });
           })
      .def("load_tensors",
           [](const nb::bytes& path, const std::vector<std::string>& order, bool outputs) {
             const std::string name = to_text(path);
             const io::Side side = outputs ? io::Side::outputs : io::Side::inputs;
             return to_dict(without_gil([&] { return copies_of(io::open_tensors(name, order, side)); }));
           })
      .def("save_tensors", [](const nb::bytes& path, const nb::dict& tensors,
                              const std::map<std::string, std::string>& metadata) {
        const std::string name = to_text(path);
        const NamedTensors named = named_tensors(tensors);
        without_gil([&] { save_tensors(name, named, metadata); });
      });
}

int run_command(const nb::list& given) {
  std::vector<std::string> arguments{"halfulp"};
  for (const nb::handle argument : given) arguments.push_back(to_text(nb::cast<nb::bytes>(argument)));
  std::vector<const char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());
  pointers.push_back(nullptr);
  return without_gil([&] { return cli::main(static_cast<int>(arguments.size()), pointers.data()); });
}

}  // namespace

void bind_files(nb::module_& module) {
  bind_model(module);
  bind_saving(module);
  module.def("main", &run_command);
}

}  // namespace halfulp::python
