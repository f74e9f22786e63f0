// A dump can agree with the model and still say nothing about the backend. This finds the ways.
#include "check/coverage.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "check/report/wording.hpp"
#include "io/request.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

bool only_repeats_its_operand(const Graph& graph, const Node& node) {
  const Primitive* primitive = node.operation->primitive();
  if (primitive == nullptr) return false;
  if (const auto* cast = std::get_if<p::Cast>(primitive))
    return cast->dtype == graph.node(node.operands[0]).type.dtype;
  return std::holds_alternative<p::Reshape>(*primitive) || std::holds_alternative<p::Permute>(*primitive) ||
         std::holds_alternative<p::Broadcast>(*primitive) ||
         std::holds_alternative<p::StopGradient>(*primitive);
}

/// For each node, whether it is work on the inputs or the weights. Their copies and the constants are not.
std::vector<bool> computed_nodes(const Graph& graph) {
  const bool has_only_constants = graph.inputs().empty() && graph.parameters().empty();
  std::vector<bool> varies(graph.size()), computed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation) {
      varies[id] = has_only_constants || node.kind != Node::Kind::constant;
      continue;
    }
    for (const NodeId operand : node.operands) {
      varies[id] = varies[id] || varies[operand];
      computed[id] = computed[id] || computed[operand];
    }
    computed[id] = computed[id] || (varies[id] && !only_repeats_its_operand(graph, node));
  }
  return computed;
}

/// By our own prefix, or by the spellings that frameworks lead people to.
bool looks_like_gradient(const Graph& graph, std::string_view name) {
  const auto names_a_value = [&](std::string_view affix) {
    return (name.ends_with(affix) && graph.names().contains(name.substr(0, name.size() - affix.size()))) ||
           (name.starts_with(affix) && graph.names().contains(name.substr(affix.size())));
  };
  constexpr std::array<std::string_view, 5> affixes{".grad", "_grad", "/grad", "grad.", "grad_"};
  return name.starts_with(io::gradient_prefix) || std::any_of(affixes.begin(), affixes.end(), names_a_value);
}

/// What came of one kind of claim.
struct Compared {
  bool any_element = false, any_number = false;
  void add(const Claim& claim, bool has_numbers) {
    any_element = any_element || element_count(claim.tensor.type.shape) > 0;
    any_number = any_number || has_numbers;
  }
  bool has_no_number() const { return any_element && !any_number; }
};

}  // namespace

std::vector<std::string> coverage_gaps(const Subject& subject, const CheckOptions& options,
                                       const Report& report, const std::vector<bool>& has_numbers) {
  const Graph& graph = subject.graph();
  const std::vector<bool> computed = computed_nodes(graph);
  const bool computes_an_output =
      std::any_of(graph.outputs().begin(), graph.outputs().end(),
                  [&](const std::string& name) { return computed[graph.named(name)]; });

  Compared results, outputs, gradients;
  for (std::size_t i = 0; i < subject.claims().size(); ++i) {
    const Claim& claim = subject.claims()[i];
    const bool is_result = claim.is_gradient
                               ? claim.name != std::string(io::gradient_prefix) + *options.grad  // the seed
                               : computed[claim.node] || (claim.is_output && !computes_an_output);
    if (!is_result) continue;
    results.add(claim, has_numbers[i]);
    if (claim.is_output) outputs.add(claim, has_numbers[i]);
    if (claim.is_gradient) gradients.add(claim, has_numbers[i]);
  }

  const std::set<std::string_view> output_names(graph.outputs().begin(), graph.outputs().end());
  std::vector<std::string> missing_outputs, missing_gradients, stray_gradients;
  for (const std::string& name : report.unchecked) {
    if (output_names.contains(name)) missing_outputs.push_back(name);
    if (!graph.names().contains(name)) missing_gradients.push_back(name);
  }
  std::copy_if(report.unknown.begin(), report.unknown.end(), std::back_inserter(stray_gradients),
               [&](const std::string& name) { return looks_like_gradient(graph, name); });

  std::vector<std::string> gaps;
  const auto note_misnamed = [&](std::string_view kind, const std::vector<std::string>& missing,
                                 const std::vector<std::string>& unknown) {
    if (missing.empty() || unknown.empty()) return;
    gaps.push_back(fmt::format(
        "The dump lacks the {}{} {}, and holds {}, which the model lacks. Use the model's names, or leave "
        "out what it lacks.",
        kind, missing.size() > 1 ? "s" : "", few_names(missing), few_names(unknown)));
  };
  if (report.unknown.size() > stray_gradients.size() || options.grad)
    note_misnamed("output", missing_outputs, report.unknown);
  if (options.grad) note_misnamed("gradient", missing_gradients, stray_gradients);

  if (!options.grad && !stray_gradients.empty()) {
    gaps.push_back(fmt::format(
        "Gradients were supplied and not compared: {}. Name the value that they are of (--grad, or grad= in "
        "Python), and call each grad/<name>.",
        few_names(stray_gradients)));
  }
  if (options.grad && !gradients.any_element) {
    gaps.push_back(fmt::format("No gradient of {} was compared. Supply them as grad/<name>, or ask for none.",
                               in_quotes(*options.grad)));
  }
  if (!results.any_element) {
    gaps.emplace_back(
        "Nothing that the model computes was compared. Supply an output or an intermediate that has "
        "elements; inputs, weights and constants do not count.");
  } else if (results.has_no_number() || outputs.has_no_number() || gradients.has_no_number()) {
    gaps.push_back(fmt::format(
        "No finite number was compared{}. Choose inputs at which the model gives finite results.",
        results.has_no_number() ? "" : (outputs.has_no_number() ? " in the outputs" : " in the gradients")));
  }
  return gaps;
}

}  // namespace halfulp::checking
