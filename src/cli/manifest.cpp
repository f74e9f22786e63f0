#include "cli/manifest.hpp"

#include <filesystem>

#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "emulated/emulated.hpp"
#include "io/file.hpp"
#include "io/network_format.hpp"
#include "io/schema.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

using io::Json;
namespace fs = std::filesystem;

constexpr int manifest_version = 1;

/// Calls `visit(key, field)` for each option but the paths.
template <class Of, class Visit>
void settings(Of& options, const Visit& visit) {
  visit("numerics", options.numerics);
  visit("arithmetic", options.arithmetic);
  visit("max_bits", options.max_bits);
  visit("route", options.route);
  visit("keep", options.keep);
  visit("keep_all", options.keep_all);
  visit("grad", options.gradient.grad);
  visit("wrt", options.gradient.wrt);
  visit("dim", options.model.dimensions);
  visit("round_inputs", options.model.round_inputs);
  visit("kinks", options.model.kinks);
  visit("zero_annihilates", options.model.zero_annihilates);
}

std::string relative_to(const std::string& manifest, const std::string& path) {
  if (path.empty()) return path;
  // The file's own name stays, since a link such as a model cache's may point to a blob.
  const auto place = [](const fs::path& file) {
    return fs::weakly_canonical(fs::absolute(file).parent_path());
  };
  // Nothing says where a stream ends up, nor where one came from.
  if (io::is_written_directly(manifest) || (io::is_written_directly(path) && !io::is_folder(path))) {
    return fs::absolute(path);
  }
  const std::string relative = (place(path) / fs::path(path).filename()).lexically_proximate(place(manifest));
  return relative == "ones" ? "./ones" : relative;
}

std::string resolved_from(const std::string& manifest, const std::string& path) {
  return path.empty() ? path : (fs::path(manifest).parent_path() / path).string();
}

/// The values forwards, then the gradients backwards, so that the first to differ is nearest the cause.
std::multimap<std::int64_t, const io::Result*> in_computing_order(const Graph& graph,
                                                                  const io::Results& results) {
  std::multimap<std::int64_t, const io::Result*> ordered;
  for (const io::Result& result : results) {
    const bool is_value = graph.names().contains(result.name);
    const std::int64_t id = graph.named(result.name.substr(is_value ? 0 : io::gradient_prefix.size()));
    ordered.emplace(is_value ? id : 2 * std::int64_t{graph.size()} - id, &result);
  }
  return ordered;
}

}  // namespace

void RunOptions::declare(Options& options) {
  model.declare(options);
  options.list("--keep", "NAME", keep, "Give this value too");
  options.flag("--keep-all", keep_all, "Give every named value that the model computes");
  gradient.declare(options);
  options.choice("--route", {"scan", "recorded"}, route,
                 "Compute the gradients at once, or record and replay them");
  options.choice("--numerics", {"exact", "ideal", "fast", "emulated"}, numerics, "How results are rounded");
  options.text("--arithmetic", "SETTINGS", arithmetic,
               "What `emulated` emulates, such as unit=h100 or operands=bf16,accumulator=f32");
  options.integer("--max-bits", 64, 1 << 20, max_bits, "The highest precision that `ideal` tries");
}

io::Request RunOptions::request() const {
  io::Request request = gradient.request();
  request.keep = keep;
  request.keep_all = keep_all;
  request.route = route == "recorded" ? io::Route::recorded : io::Route::scan;
  request.numerics = numerics_named(numerics);
  if (auto* ideal = std::get_if<Ideal>(&request.numerics)) ideal->max_bits = static_cast<int>(max_bits);
  if (auto* settings = std::get_if<Emulated>(&request.numerics)) {
    if (!arithmetic.empty()) *settings = emulated::parse(arithmetic);
  } else if (!arithmetic.empty()) {
    throw UsageError("--arithmetic needs --numerics emulated");
  }
  return request;
}

io::JsonObject digest_of(std::string_view name, const Tensor& tensor) {
  io::JsonObject json = io::with_type({{"name", name}}, tensor.type());
  json["sha256"] = sha256(tensor);
  return json;
}

Json manifest_of(const std::string& path, const RunOptions& options, const std::string& model_sha256,
                 const Model::Bound& bound, const io::Results& results) {
  const std::string& cotangent = options.gradient.cotangent;
  io::JsonObject run{{"model", relative_to(path, options.model.path)},
                     {"inputs", relative_to(path, options.model.inputs_path)},
                     {"cotangent", cotangent == "ones" ? cotangent : relative_to(path, cotangent)}};
  settings(options, [&](const char* key, const auto& field) { run[key] = io::to_json(field); });

  const Graph& graph = bound.network.graph();
  const auto digests = [&](const std::vector<Binding>& bindings) {
    io::JsonArray list;
    for (const auto& [symbol, tensor] : bindings)
      list.push_back(digest_of(graph.name_of(graph.id_of(symbol)), tensor));
    return list;
  };
  io::JsonArray outputs;
  for (const auto& [time, result] : in_computing_order(graph, results)) {
    outputs.push_back(digest_of(result->name, result->tensor));
  }

  return {{"halfulp_manifest", manifest_version},
          {"contract", contract_version},
          {"run", std::move(run)},
          {"model_sha256", model_sha256},
          {"inputs", digests(bound.feeds)},
          {"parameters", digests(bound.network.parameters().field())},
          {"results", std::move(outputs)}};
}

RunOptions options_from(const std::string& path, const Json& manifest) {
  const Json* version = manifest.is_object() ? io::optional_member(manifest, "halfulp_manifest") : nullptr;
  if (version == nullptr)
    throw FileError("it is not a manifest; write one with `halfulp run --manifest FILE`");
  if (io::as<std::int64_t>(*version, "halfulp_manifest") != manifest_version) {
    throw UnsupportedError(
        fmt::format("it has manifest version {}, and this release reads version {}; use a newer halfulp",
                    io::as<std::int64_t>(*version, "halfulp_manifest"), manifest_version));
  }
  const Json& run = io::member(manifest, "run");
  RunOptions options;
  options.model.path = resolved_from(path, io::field<std::string>(run, "model"));
  options.model.inputs_path = resolved_from(path, io::field<std::string>(run, "inputs"));
  const std::string cotangent = io::field<std::string>(run, "cotangent");
  options.gradient.cotangent = cotangent == "ones" ? cotangent : resolved_from(path, cotangent);
  settings(options, [&]<class Field>(const char* key, Field& field) { field = io::field<Field>(run, key); });
  return options;
}

}  // namespace halfulp::cli
