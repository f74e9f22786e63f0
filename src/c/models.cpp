#include "c/boundary.hpp"
#include "c/handles.hpp"
#include "emulated/emulated.hpp"
#include "io/job.hpp"
#include "io/model.hpp"

using namespace halfulp;
using namespace halfulp::c;

namespace {

NamedTensors all_of(const halfulp_tensors* tensors) {
  return tensors != nullptr ? tensors->file.read_all() : NamedTensors();
}

std::vector<std::string> names_in(const char* const* list) {
  std::vector<std::string> names;
  while (list != nullptr && *list != nullptr) names.emplace_back(*list++);
  return names;
}

io::Request request_from(const halfulp_run_options& options) {
  io::Request request{.keep = names_in(options.keep), .wrt = names_in(options.wrt)};
  if (options.grad != nullptr) request.grad = options.grad;
  if (options.cotangent != nullptr) request.cotangent = options.cotangent->tensor;
  if (options.numerics != nullptr) request.numerics = numerics_named(options.numerics);
  if (options.arithmetic == nullptr) return request;
  if (!std::holds_alternative<Emulated>(request.numerics)) {
    throw UsageError("the option `arithmetic` needs the numerics \"emulated\"");
  }
  request.numerics = emulated::parse(options.arithmetic);
  return request;
}

}  // namespace

halfulp_model::halfulp_model(Model held)
    : model(std::move(held)), inputs(model.inputs()), outputs(model.outputs()) {
  for (const Model::Input& input : inputs) {
    input_names.push_back(input.name.c_str());
    input_types.push_back(type_to_c(input.dtype, input.shape));
  }
  for (const std::string& name : outputs) output_names.push_back(name.c_str());
}

Model::Bound halfulp_model::fed_with(const halfulp_tensors* given) const {
  const NamedTensors tensors = all_of(given);
  io::require_inputs(model, tensors);
  return model.bind(tensors);
}

halfulp_status halfulp_model_load(const char* path, halfulp_model** model) {
  return guarded([&] {
    auto& made = cleared(model, "model");
    // A mapped file would need a handler of SIGBUS in the host's process.
    made = new halfulp_model(Model::load(text(path, "path"), Loading::copied));
  });
}

halfulp_status halfulp_model_save(const halfulp_model* model, const halfulp_tensors* inputs,
                                  const char* path) {
  return guarded([&] { save(text(path, "path"), given(model, "model").model.bind(all_of(inputs)).network); });
}

void halfulp_model_free(halfulp_model* model) { delete model; }

halfulp_status halfulp_model_inputs(const halfulp_model* model, const char* const** names,
                                    const halfulp_type** types, size_t* count) {
  return guarded([&] {
    auto& length = cleared(count, "count");
    auto& first_name = cleared(names, "names");
    auto& first_type = cleared(types, "types");
    first_name = given(model, "model").input_names.data();
    first_type = model->input_types.data();
    length = model->inputs.size();
  });
}

halfulp_status halfulp_model_outputs(const halfulp_model* model, const char* const** names, size_t* count) {
  return guarded([&] {
    auto& length = cleared(count, "count");
    auto& first = cleared(names, "names");
    first = given(model, "model").output_names.data();
    length = model->outputs.size();
  });
}

halfulp_status halfulp_run(const halfulp_model* model, const halfulp_tensors* inputs,
                           const halfulp_run_options* options, halfulp_tensors** results) {
  return guarded([&] {
    auto& made = cleared(results, "results");
    const halfulp_run_options chosen = options != nullptr ? *options : halfulp_run_options{};
    const io::Job job(given(model, "model").fed_with(inputs), request_from(chosen));
    made = new halfulp_tensors(TensorFile::of(io::with_enclosures(job.run({.threads = chosen.threads}))));
  });
}
