#include <algorithm>

#include <fmt/core.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <halfulp/graph.hpp>

#include "cli/manifest.hpp"
#include "cli/terminal.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

using io::Json;

/// What a manifest says went in and came out.
struct Digests {
  struct Tensor {
    std::string list, name, digest;
  };

  explicit Digests(const Json& manifest)
      : contract(io::field<std::int64_t>(manifest, "contract")),
        model(lower_case(io::field<std::string>(manifest, "model_sha256"))) {
    for (const char* list : digest_lists) {
      for (const Json& entry : io::field<io::JsonArray>(manifest, list)) {
        tensors.push_back(
            {list, io::field<std::string>(entry, "name"),
             to_string(io::type_from(entry)) + " " + lower_case(io::field<std::string>(entry, "sha256"))});
      }
    }
  }

  static std::string lower_case(std::string_view hex) { return boost::to_lower_copy(printable(hex)); }

  std::int64_t contract;
  std::string model;
  std::vector<Tensor> tensors;
};

/// The constants that were parameters when the manifest was written, as running statistics were under
/// contract 1. Their bits and their gradients' are still compared.
std::vector<Digests::Tensor> former_parameters(const Digests& recorded, const Graph& graph) {
  std::vector<Digests::Tensor> constants;
  for (const auto& [list, name, digest] : recorded.tensors) {
    if (list != "parameters" || !graph.names().contains(name)) continue;
    const Node& node = graph.node(graph.named(name));
    if (node.kind != Node::Kind::constant || !is_floating(node.type.dtype)) continue;
    constants.push_back({list, name, to_string(node.type) + " " + sha256(*node.value)});
  }
  return constants;
}

struct Difference {
  std::string list, name, recorded, replayed;
};

std::vector<Difference> differences_between(const Digests& recorded, const Digests& replayed) {
  std::map<std::pair<std::string_view, std::string_view>, std::string> unmatched;
  for (const auto& tensor : replayed.tensors) unmatched[{tensor.list, tensor.name}] = tensor.digest;
  std::vector<Difference> differences;
  for (const auto& tensor : recorded.tensors) {
    const auto match = unmatched.extract({tensor.list, tensor.name});
    if (match && match.mapped() == tensor.digest) continue;
    differences.push_back({tensor.list, tensor.name, tensor.digest, match ? match.mapped() : "nothing"});
  }
  for (const auto& [key, digest] : unmatched) {
    differences.push_back({std::string(key.first), std::string(key.second), "nothing", digest});
  }
  return differences;
}

class VerifyCommand final : public Command {
 public:
  void declare(Options& options) override {
    options.argument("MANIFEST", path_, "A file from `halfulp run --manifest`");
    options.text("--model", "FILE", model_, "The model, if it has moved");
    options.text("--inputs", "FILE", inputs_, "The inputs, if they have moved");
    how_.declare(options);
    options.flag("--json", json_, "Print JSON");
  }

  Status run() override {
    const Json manifest = io::read_json(path_);
    RunOptions what;
    std::optional<Digests> recorded;
    io::locating([&] { return in_quotes(path_); },
                 [&] {
                   what = options_from(path_, manifest);
                   recorded.emplace(manifest);
                 });
    if (!model_.empty()) what.model.path = model_;
    if (!inputs_.empty()) what.model.inputs_path = inputs_;
    const Digests replayed = replay(what, *recorded);

    const std::vector<Difference> differences = differences_between(*recorded, replayed);
    const bool same_model = recorded->model == replayed.model;
    const bool same_contract = recorded->contract == replayed.contract;
    // A new contract changes only some results, so the bits decide.
    const bool verified = differences.empty() && same_model;
    if (json_) {
      io::JsonArray names;
      for (const Difference& difference : differences) names.emplace_back(difference.name);
      print(io::indented({{"verified", verified},
                          {"first_difference", names.empty() ? Json() : names[0]},
                          {"differences", names},
                          {"same_model", same_model},
                          {"same_contract", same_contract}}));
      return verified ? Status::success : Status::fault;
    }

    if (!same_model) print(fmt::format("the model file differs: {}\n", in_quotes(what.model.path)));
    if (differences.empty()) {
      print(fmt::format("{}all {} tensors have the recorded bits\n", verified ? "verified: " : "",
                        replayed.tensors.size()));
    } else {
      const Difference& first = differences[0];
      print(fmt::format(
          "first difference: {}, among the {}\n  recorded {}\n  replayed {}\n{} of {} tensors differ\n",
          in_quotes(first.name), first.list, first.recorded, first.replayed, differences.size(),
          std::max(recorded->tensors.size(), replayed.tensors.size())));
    }
    if (!same_contract) {
      const bool explains = same_model && !differences.empty() && differences[0].list != "inputs";
      print(fmt::format("the contract changed: recorded under version {}, replayed under {}{}\n",
                        recorded->contract, replayed.contract,
                        explains
                            ? "; CHANGELOG.md lists the results that changed with it. If this is one, write "
                              "the manifest again"
                            : ""));
    }
    return verified ? Status::success : Status::fault;
  }

 private:
  Digests replay(RunOptions what, const Digests& recorded) const {
    std::string model_sha256;
    const Model::Bound bound = what.model.load(&model_sha256).bound;
    const std::vector<Digests::Tensor> constants = former_parameters(recorded, bound.network.graph());
    if (!constants.empty() && !what.gradient.grad.empty() && what.gradient.wrt.empty()) {
      what.gradient.wrt = io::wrt_names(bound.network, {.grad = what.gradient.grad});
      for (const Digests::Tensor& constant : constants) what.gradient.wrt.push_back(constant.name);
    }
    Progress progress("replaying");
    Execution execution = how_.execution();
    execution.progress = std::ref(progress);
    const io::Results results = io::Job(bound, what.request()).run(execution);
    Digests replayed(manifest_of(path_, what, model_sha256, bound, results));
    replayed.tensors.insert(replayed.tensors.end(), constants.begin(), constants.end());
    return replayed;
  }

  std::string path_;
  std::string model_;
  std::string inputs_;
  ExecutionOptions how_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace halfulp::cli
