#include <nanobind/stl/map.h>

#include <halfulp/io.hpp>

#include "check/names/suggestions.hpp"
#include "cli/cli.hpp"
#include "io/model.hpp"
#include "io/reproducer.hpp"
#include "io/tensor_file.hpp"
#include "python/binding.hpp"
#include "python/lending.hpp"
#include "tensor/text.hpp"

namespace halfulp::python {
namespace {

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
    require_unchanged(each.tensor);
    tensors.append(nb::make_tuple(to_bytes(each.location), each.offset, each.tensor));
  }
  return tensors;
}

/// `work` reads a model, which may be StableHLO.
template <class Work>
auto reading_models(Caller caller, const Work& work) {
  std::optional<decltype(work())> result;
  without_gil([&] { io::with_stablehlo_reader(stablehlo_reader(caller), [&] { result = work(); }); });
  return *result;
}

Model parse_model(const nb::bytes& content, const nb::bytes& path, const nb::list& external) {
  std::vector<onnx::ExternalTensor> held;
  for (const nb::handle each : external) {
    held.push_back(
        {to_text(nb::cast<nb::bytes>(each[0])), nb::cast<std::uint64_t>(each[1]), nb::cast<Tensor>(each[2])});
  }
  const io::Bytes bytes = io::bytes_of(to_text(content), to_text(path));
  return reading_models(Caller::python, [&] { return io::parse_model(bytes, held); });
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
           [](const nb::bytes& path, bool mapped) {
             const std::string name = to_text(path);
             return reading_models(Caller::python, [&] {
               return Model::load(name, mapped ? Loading::mapped : Loading::copied);
             });
           })
      .def("parse_model", &parse_model);
}

void bind_saving(nb::module_& module) {
  const nb::arg any;
  const auto optional = nb::arg().none();
  module.def(
      "save",
      [](const nb::bytes& path, const Network& network, const std::optional<Parameters>& parameters) {
        const std::string name = to_text(path);
        without_gil([&] { save(name, network, parameters); });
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
           [](const nb::bytes& path, const std::vector<std::string>& order, bool outputs,
              const std::vector<std::string>& others, bool mapped) {
             const std::string name = to_text(path);
             const io::Side side = outputs ? io::Side::outputs : io::Side::inputs;
             const Loading loading = mapped ? Loading::mapped : Loading::copied;
             io::Refusals refusals;
             const nb::dict tensors = to_dict(without_gil(
                 [&] { return io::read_tensors(name, order, side, loading, others, &refusals); }));
             return nb::make_tuple(tensors, refusals);
           })
      .def("save_tensors", [](const nb::bytes& path, const nb::dict& tensors,
                              const std::map<std::string, std::string>& metadata) {
        const std::string name = to_text(path);
        const NamedTensors named = named_tensors(tensors);
        without_gil([&] { save_tensors(name, named, metadata); });
      });
  module.def("write_reproducer", [](const nb::bytes& folder, const Network& network,
                                    const std::map<std::string, nb::dict>& files, const std::string& notes) {
    std::map<std::string, NamedTensors> tensor_files;
    for (const auto& [name, tensors] : files) tensor_files.emplace(name, named_tensors(tensors));
    io::write_reproducer(to_text(folder), network, tensor_files, notes);
  });
}

/// `run` gives the inputs and the results, or a message.
NamedTensors run_backend(nb::handle run, cli::BackendJob& job) {
  const nb::gil_scoped_acquire gil;
  const Conventions& conventions = job.options.conventions;
  nb::dict loading;
  loading["kinks"] = conventions.kinks == Kinks::jax ? "jax" : "pytorch";
  loading["zero_annihilates"] = conventions.zero_annihilates;
  loading["dimensions"] = job.options.dimensions;
  loading["round_inputs"] = job.options.round_inputs;
  const nb::object inputs = job.inputs ? nb::object(to_dict(*job.inputs)) : nb::none();
  const nb::object answer =
      run(job.backend, to_bytes(job.model_path), loading, inputs, job.seed, job.grad, job.cotangent);
  if (nb::isinstance<nb::bytes>(answer)) throw Error(printable(to_text(nb::cast<nb::bytes>(answer))));
  job.inputs = named_tensors(nb::cast<nb::dict>(answer[0]));
  return named_tensors(nb::cast<nb::dict>(answer[1]));
}

int run_command(const nb::list& given, const std::vector<std::string>& backend_names, nb::handle run) {
  const cli::Backends backends{backend_names, [run](cli::BackendJob& job) { return run_backend(run, job); }};
  std::vector<std::string> arguments{"halfulp"};
  for (const nb::handle argument : given) arguments.push_back(to_text(nb::cast<nb::bytes>(argument)));
  std::vector<const char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());
  pointers.push_back(nullptr);
  return reading_models(Caller::command, [&] {
    return cli::main(static_cast<int>(arguments.size()), pointers.data(), backends);
  });
}

}  // namespace

void bind_files(nb::module_& module) {
  bind_model(module);
  bind_saving(module);
  bind_pickles();
  bind_lending(module);
  module.def("differ_by_unit_axes", &checking::differ_by_unit_axes);
  module.def("main", &run_command);
}

}  // namespace halfulp::python
