// Which tensors would split a region best. A tensor helps as far as the paths through the region go through
// it, since an error can take any other path around it. A gradient's region is the same graph, walked the
// other way.
#include "check/names/splitting.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "check/report/wording.hpp"
#include "io/request.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

constexpr double none = -std::numeric_limits<double>::infinity();
constexpr int most_splits = 3;
/// Regions overlap, so to walk them all in full would be quadratic in the depth.
constexpr std::size_t most_walked_in_full = 4, most_steps_otherwise = 400;

/// log(e^a + e^b). The number of paths is exponential in the depth.
double log_sum(double a, double b) {
  return a == none || b == none ? std::max(a, b) : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// Roughly how much rounding a node adds.
double work_of(const Node& node) {
  if (!node.operation) return 0;
  const Primitive* primitive = node.operation->primitive();
  if (primitive == nullptr || std::holds_alternative<p::MatMul>(*primitive) ||
      std::holds_alternative<p::Conv>(*primitive)) {
    return 3;
  }
  const bool computes =
      std::holds_alternative<p::Map>(*primitive) || std::holds_alternative<p::Zip>(*primitive) ||
      std::holds_alternative<p::Reduce>(*primitive) || std::holds_alternative<p::CumSum>(*primitive) ||
      std::holds_alternative<p::AddAll>(*primitive);
  return computes ? 1 : 0;
}

/// Quantised values and their sums, as against indices and flags.
bool holds_levels(const Node& node) {
  return node.operation && is_integer(node.type.dtype) && size_of(node.type.dtype) < 8;
}

struct Step {
  NodeId node;
  /// The positions of the steps that it is computed from. None at the start of the region.
  std::vector<std::size_t> sources;
  /// The logarithms of the numbers of paths, from the start of the region and to its end.
  double paths_in = none, paths_out = none;
  /// The most work on one of those.
  double work_before = 0, work_after = 0;
};

class Splitter {
 public:
  Splitter(const Graph& graph, const TensorFile& supplied, const CheckOptions& options)
      : graph_(graph),
        names_(graph.size()),
        has_value_(graph.size()),
        has_gradient_(graph.size()),
        operands_(graph.size()),
        users_(graph.size()) {
    for (const auto& [name, id] : graph.names()) {
      // The outermost module has the shortest name.
      if (names_[id].empty() || name.size() < names_[id].size()) names_[id] = name;
      has_value_[id] = has_value_[id] || supplied.entries.contains(name);
      has_gradient_[id] = has_gradient_[id] || supplied.entries.contains(gradient_name(name));
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      const bool is_source =
          !node.operation && node.kind != Node::Kind::constant && is_floating(node.type.dtype);
      varies_.push_back(is_source || std::ranges::any_of(node.operands,
                                                         [&](NodeId each) -> bool { return varies_[each]; }));
    }
    std::vector<bool> is_reached(graph.size());
    if (options.grad)
      is_reached[graph.named(*options.grad)] = has_gradient_[graph.named(*options.grad)] = true;
    for (NodeId id = graph.size(); id-- > 0;) {
      const std::vector<NodeId>& operands = graph.node(id).operands;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const Node& operand = graph.node(operands[i]);
        if (!is_floating(operand.type.dtype) && !holds_levels(operand)) continue;
        operands_[id].push_back(operands[i]);
        if (!is_reached[id] || !is_floating(operand.type.dtype) || !graph.passes_cotangent(id, i)) continue;
        is_reached[operands[i]] = true;
        users_[operands[i]].push_back(id);
      }
    }
  }

  std::vector<std::string> names_for(std::string_view name, std::size_t most_steps) const {
    const bool is_gradient = !graph_.names().contains(name);
    const NodeId end = graph_.named(name.substr(is_gradient ? io::gradient_prefix.size() : 0));
    const std::vector<Step> steps = region_of(end, is_gradient, most_steps);
    std::vector<std::string> names;
    const auto add_value = [&](NodeId id) {
      if (!has_value_[id] && graph_.node(id).operation && !names_[id].empty()) names.emplace_back(names_[id]);
    };
    for (const std::size_t position : best_steps(steps)) {
      if (is_gradient) names.push_back(gradient_name(names_[steps[position].node]));
      add_value(steps[position].node);
    }
    // A backward step also depends on all that led to the values that it reads.
    if (is_gradient && names.empty()) add_value(end);
    return names;
  }

 private:
  static std::string gradient_name(std::string_view name) {
    return std::string(io::gradient_prefix).append(name);
  }

  /// In the order of computation, so `end` is the last.
  std::vector<Step> region_of(NodeId end, bool is_gradient, std::size_t most_steps) const {
    const auto& sources = is_gradient ? users_ : operands_;
    const auto& is_cut = is_gradient ? has_gradient_ : has_value_;
    std::vector<NodeId> nodes{end};
    std::unordered_map<NodeId, std::size_t> positions{{end, 0}};
    for (std::size_t next = 0, walked = 0; next < nodes.size(); ++next) {
      if (next > 0 && is_cut[nodes[next]]) continue;
      for (const NodeId source : sources[nodes[next]]) {
        if (walked++ >= most_steps) break;
        if (positions.emplace(source, 0).second) nodes.push_back(source);
      }
    }
    std::ranges::sort(nodes, [&](NodeId a, NodeId b) { return is_gradient ? a > b : a < b; });

    std::vector<Step> steps;
    for (const NodeId id : nodes) {
      Step step{id};
      positions[id] = steps.size();
      if (id == end || !is_cut[id]) {
        for (std::size_t i = 0; i < std::min(sources[id].size(), most_steps); ++i) {
          if (positions.contains(sources[id][i])) step.sources.push_back(positions[sources[id][i]]);
        }
      }
      steps.push_back(std::move(step));
    }
    measure(steps, is_gradient);
    return steps;
  }

  void measure(std::vector<Step>& steps, bool is_gradient) const {
    const auto work = [&](const Step& from, const Step& to) {
      return work_of(graph_.node(is_gradient ? from.node : to.node));
    };
    for (Step& step : steps) {
      // What follows from constants alone, as the tables of RoPE do, is beside the region's paths.
      if (step.sources.empty() && varies_[step.node]) step.paths_in = 0;
      for (const std::size_t source : step.sources) {
        step.paths_in = log_sum(step.paths_in, steps[source].paths_in);
        step.work_before = std::max(step.work_before, steps[source].work_before + work(steps[source], step));
      }
    }
    steps.back().paths_out = 0;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      for (const std::size_t position : step->sources) {
        Step& source = steps[position];
        source.paths_out = log_sum(source.paths_out, step->paths_out);
        source.work_after = std::max(source.work_after, step->work_after + work(source, *step));
      }
    }
  }

  /// Whether its name is that of a module that it was computed in, which a hook can give.
  bool is_result_of_module(NodeId id) const {
    const std::string_view path = names_[id].substr(0, names_[id].find_first_of(":@"));
    return graph_.node(id).label && graph_.node(id).label->name.starts_with(path);
  }

  /// The best for each of a few evenly spaced depths, in the order of computation.
  std::vector<std::size_t> best_steps(const std::vector<Step>& steps) const {
    std::map<std::size_t, double> worths;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      if (names_[step.node].empty() || step.paths_in == none || step.work_before == 0 || step.work_after == 0)
        continue;
      const double share = std::exp(step.paths_in + step.paths_out - steps.back().paths_in);
      // A branch beside a residual stream may carry nine paths in ten, and still leave the stream uncut.
      worths[i] = 0.5 * share + 0.5 * std::pow(share, 50) + (is_result_of_module(step.node) ? 0.25 : 0);
    }
    std::vector<std::size_t> chosen;
    for (int split = 1; split <= most_splits && !worths.empty(); ++split) {
      const auto score = [&](const auto& candidate) {
        const double depth = steps[candidate.first].work_before / steps.back().work_before;
        return candidate.second - 2 * std::abs(depth - split / (most_splits + 1.0));
      };
      const auto best = std::ranges::max_element(worths, {}, score);
      chosen.push_back(best->first);
      // Those at its depth and on as many paths are its reshapes, or its twins.
      const Step& taken = steps[best->first];
      std::erase_if(worths, [&](const auto& other) {
        return steps[other.first].work_before == taken.work_before &&
               std::abs(steps[other.first].paths_in + steps[other.first].paths_out - taken.paths_in -
                        taken.paths_out) < 1e-9;
      });
    }
    std::ranges::sort(chosen);
    return chosen;
  }

  const Graph& graph_;
  std::vector<std::string_view> names_;
  std::vector<bool> has_value_, has_gradient_;
  /// Whether it depends on a weight, or on an input that is a float.
  std::vector<bool> varies_;
  /// The floats and levels that each node is computed from, and the nodes that its gradient comes from.
  std::vector<std::vector<NodeId>> operands_, users_;
};

}  // namespace

void suggest_splits(const Graph& graph, const TensorFile& supplied, const CheckOptions& options,
                    Report& report) {
  const Finding* lead = leading_finding(report);
  std::vector<Finding*> findings;
  for (Finding& finding : report.findings) {
    if (finding.verdict > Verdict::ok || is_weak_pass(finding)) findings.push_back(&finding);
  }
  if (findings.empty()) return;
  // Those that the report speaks of come first.
  std::ranges::stable_sort(findings, std::greater(), [&](const Finding* finding) {
    return std::tuple(finding == lead, is_weak_pass(*finding), finding->smallest_visible);
  });
  const Splitter splitter(graph, supplied, options);
  for (std::size_t i = 0; i < findings.size(); ++i) {
    const std::size_t most_steps = i < most_walked_in_full ? SIZE_MAX : most_steps_otherwise;
    findings[i]->sharpened_by = splitter.names_for(findings[i]->name, most_steps);
  }
}

}  // namespace halfulp::checking
