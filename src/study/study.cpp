#include <halfulp/study.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include <fmt/core.h>

#include "emulated/emulated.hpp"
#include "engine/evaluator.hpp"
#include "engine/mapped_leaves.hpp"
#include "io/request.hpp"
#include "spec/spec.hpp"
#include "spec/structure.hpp"
#include "study/masks.hpp"
#include "study/reference.hpp"
#include "tensor/parallel.hpp"
#include "tensor/schedule.hpp"
#include "tensor/text.hpp"

namespace halfulp::study {
namespace {

/// Whether the node holds just its operand's elements, and so its operand's error.
bool only_rearranges(const Node& node) {
  using namespace primitive;
  const Primitive* primitive = node.operation->primitive();
  return primitive != nullptr && spec::is_any_of<Reshape, Permute, Broadcast, StopGradient>(*primitive);
}

double surviving_bits(double error, DType dtype) {
  const double bits = -spec::unary(primitive::Unary::log, error, f64) / std::numbers::ln2;
  return bits > 0 ? std::min<double>(bits, format_of(dtype).precision) : 0;
}

std::vector<Tensor> operands_in(const Slots& values, const Node& node) {
  std::vector<Tensor> operands;
  operands.reserve(node.operands.size());
  for (const NodeId operand : node.operands) operands.push_back(*values[operand]);
  return operands;
}

/// One arithmetic's way through the network.
struct Course {
  bool is_exact;
  Evaluator evaluate;
  Slots values;
  std::vector<Measurement> measured;
};

class Experiment {
 public:
  Experiment(const Network& network, const Parameters& parameters, const Feeds& feeds,
             const Execution& execution)
      : graph_(network.graph()),
        execution_(execution),
        context_{kernels::resolve(execution.kernels)},
        exactly_(Exact{}, execution) {
    std::vector<NodeId> outputs;
    for (const std::string& name : graph_.outputs()) {
      outputs.push_back(graph_.named(name));
      result_names_[outputs.back()].push_back(name);
    }
    needed_ = graph_.needed_for(outputs);
    reference_ = leaves_ = bind_leaves(graph_, needed_, parameters, feeds);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (needed_[id] && graph_.node(id).operation) order_.push_back(id);
    }
    steps_ = schedule(needed_, std::vector<bool>(graph_.size()),
                      [&](NodeId id) -> auto& { return graph_.node(id).operands; });
    masks_.emplace(graph_, order_);
  }

  Study run(std::vector<Arithmetic> arithmetics, NodeId first_backward) {
    total_ = std::ssize(order_) * (std::ssize(arithmetics) + 1);
    const auto is_f64 = [&](const auto& result) { return graph_.node(result.first).type.dtype == f64; };
    const bool is_ideal = std::any_of(result_names_.begin(), result_names_.end(), is_f64);
    if (is_ideal) reference_ = ideal_values(graph_, leaves_, needed_, execution_);

    Study study{is_ideal ? "ideal" : "f64", std::move(arithmetics)};
    const std::vector<NodeId> nodes = list_rows(study, first_backward);
    const std::size_t count = study.arithmetics.size();
    const std::size_t abreast = is_smaller_abreast(count) ? count : 1;
    for (std::size_t first = 0; first < count; first += abreast) {
      std::vector<Course> courses;
      for (const Arithmetic& arithmetic : std::span(study.arithmetics).subspan(first, abreast)) {
        courses.push_back({std::holds_alternative<Exact>(arithmetic.numerics),
                           Evaluator(arithmetic.numerics, execution_), leaves_,
                           std::vector<Measurement>(graph_.size())});
      }
      pass(courses, first == 0, first + abreast == count);
      for (const Course& course : courses) {
        for (std::size_t i = 0; i < nodes.size(); ++i)
          study.rows[i].under.push_back(course.measured[nodes[i]]);
      }
    }
    return study;
  }

 private:
  /// Gives the node of each row.
  std::vector<NodeId> list_rows(Study& study, NodeId first_backward) const {
    std::vector<NodeId> nodes;
    std::map<NodeId, std::size_t> row_of;
    for (const NodeId id : order_) {
      const Node& node = graph_.node(id);
      if (!is_floating(node.type.dtype)) continue;
      const auto result = result_names_.find(id);
      const bool is_result = result != result_names_.end();
      if (!is_result && only_rearranges(node)) {
        if (row_of.contains(node.operands[0])) row_of[id] = row_of.at(node.operands[0]);
        continue;
      }
      row_of[id] = nodes.size();
      for (const std::string& name : is_result ? result->second : std::vector{name_of(id)}) {
        study.rows.push_back(
            {name, std::string(node.operation->name()), node.type, is_result, id >= first_backward});
        if (is_result) study.rows.back().names = {name};
        nodes.push_back(id);
      }
    }
    const std::set<std::string> results(graph_.outputs().begin(), graph_.outputs().end());
    for (const auto& [name, id] : graph_.names()) {
      if (row_of.contains(id) && !results.contains(name)) study.rows[row_of.at(id)].names.push_back(name);
    }
    return nodes;
  }

  std::string name_of(NodeId id) const {
    return graph_.name_of(id).empty() ? graph_.describe(id) : std::string(graph_.name_of(id));
  }

  /// Whether it takes less memory to run all arithmetics side by side, and keep no value past its last use,
  /// than to run them in turn and keep the whole reference. A backward pass keeps many values for long.
  bool is_smaller_abreast(std::size_t arithmetics) const {
    std::vector<double> bytes(graph_.size());
    double whole_reference = 0, live = 0, peak = 0;
    for (const auto& [id, released] : steps_) {
      const Node& node = graph_.node(id);
      if (node.operation && only_rearranges(node)) {
        // A view keeps its operand's memory in use.
        bytes[id] = bytes[node.operands[0]];
      } else if (node.operation) {
        const auto elements = static_cast<double>(element_count(node.type.shape));
        bytes[id] = elements * static_cast<double>(sizeof(double) + arithmetics * size_of(node.type.dtype));
        whole_reference += elements * sizeof(double);
      }
      live += bytes[id];
      peak = std::max(peak, live);
      for (const NodeId dead : released) live -= bytes[dead];
    }
    return peak < whole_reference;
  }

  /// The first pass computes the reference, and the last frees it.
  void pass(std::span<Course> courses, bool is_first, bool is_last) {
    for (const auto& [id, released] : steps_) {
      const Node& node = graph_.node(id);
      if (!node.operation) continue;
      try {
        if (!reference_[id]) reference_[id] = evaluate_widened(node, operands_in(reference_, node), context_);
        if (is_first) {
          masks_->note(id, reference_);
          advance();
        }
        for (Course& course : courses) {
          measure(course, id);
          for (const NodeId dead : released) course.values[dead].reset();
          advance();
        }
      } catch (Error& error) {
        error.name_node(graph_.describe(id));
        throw;
      }
      for (const NodeId dead : released) {
        if (is_last) reference_[dead].reset();
      }
    }
  }

  void advance() {
    if (execution_.progress) execution_.progress(++done_, total_);
  }

  void measure(Course& course, NodeId id) const {
    const Node& node = graph_.node(id);
    const std::vector<Tensor> operands = operands_in(course.values, node);
    const Tensor& value = course.values[id].emplace(course.evaluate(*node.operation, operands, node.type));
    if (!is_floating(node.type.dtype)) return;
    Measurement& at = course.measured[id];
    if (only_rearranges(node)) {
      at.error = course.measured[node.operands[0]].error;
    } else {
      const Tensor best = course.is_exact ? value : exactly_(*node.operation, operands, node.type);
      const bool same = identical(value, best);
      const auto error_of = [&](const Tensor& got, const Tensor& reference) {
        return relative_error(got, reference, masks_->level(id), context_);
      };
      at.error = error_of(value, *reference_[id]);
      at.local = same ? 0 : error_of(value, best);
      double given = std::ldexp(1.0, -format_of(node.type.dtype).precision);
      for (const NodeId operand : node.operands) given = std::max(given, course.measured[operand].error);
      const double inherited = same ? at.error : error_of(best, *reference_[id]);
      at.amplification = std::isfinite(given) ? inherited / given : 1;
    }
    at.bits = surviving_bits(at.error, node.type.dtype);
  }

  const Graph& graph_;
  const Execution& execution_;
  kernels::Context context_;
  Evaluator exactly_;
  std::map<NodeId, std::vector<std::string>> result_names_;
  std::vector<bool> needed_;
  std::vector<NodeId> order_;
  std::vector<ScheduledStep> steps_;
  Slots leaves_, reference_;
  std::optional<Masks> masks_;
  std::int64_t done_ = 0, total_ = 0;
};

/// `exact` first, and once.
std::vector<Arithmetic> with_exact(const std::vector<Arithmetic>& grid) {
  std::vector<Arithmetic> arithmetics{{"exact", Exact{}}};
  std::set<std::string> names{"exact"};
  for (const Arithmetic& arithmetic : grid) {
    if (arithmetic.name == "exact" && std::holds_alternative<Exact>(arithmetic.numerics)) continue;
    if (std::holds_alternative<Ideal>(arithmetic.numerics))
      throw ValueError("a study measures against real arithmetic already; leave ideal out of the grid");
    if (const auto* settings = std::get_if<Emulated>(&arithmetic.numerics)) emulated::check(*settings);
    if (!names.insert(arithmetic.name).second) {
      throw NameError(fmt::format("two arithmetics are named {}; give each a name of its own",
                                  in_quotes(arithmetic.name)));
    }
    arithmetics.push_back(arithmetic);
  }
  return arithmetics;
}

template <class Test>
const Row* first_row(const std::vector<Row>& rows, const Test& test) {
  const auto found = std::find_if(rows.begin(), rows.end(), test);
  return found == rows.end() ? nullptr : &*found;
}

}  // namespace

double Row::amplification() const {
  std::vector<double> factors;
  factors.reserve(under.size());
  for (const Measurement& measurement : under) factors.push_back(measurement.amplification);
  std::sort(factors.begin(), factors.end());
  return factors[factors.size() / 2];
}

const Row* Study::first_divergence(std::size_t arithmetic) const {
  return first_row(rows, [&](const Row& row) { return row.under[arithmetic].local != 0; });
}

const Row* Study::main_source(std::size_t arithmetic) const {
  const Row* source = nullptr;
  for (const Row& row : rows) {
    const double bar = source == nullptr ? 0 : source->under[arithmetic].local;
    if (!row.is_noise() && row.under[arithmetic].local > bar) source = &row;
  }
  return source;
}

const Row* Study::first_overflow(std::size_t arithmetic) const {
  return first_row(rows, [&](const Row& row) { return std::isinf(row.under[arithmetic].error); });
}

const Row* Study::weakest_result(std::size_t arithmetic, bool backward) const {
  const Row* weakest = nullptr;
  for (const Row& row : rows) {
    if (!row.is_result || row.is_backward != backward || row.is_noise()) continue;
    if (weakest == nullptr || row.under[arithmetic].bits < weakest->under[arithmetic].bits) weakest = &row;
  }
  return weakest;
}

std::vector<const Row*> Study::amplifiers(std::size_t count) const {
  std::vector<std::pair<double, const Row*>> ranked;
  for (const Row& row : rows) {
    if (!row.is_noise() && row.amplification() >= 1.2) ranked.emplace_back(-row.amplification(), &row);
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<const Row*> strongest(std::min(count, ranked.size()));
  for (std::size_t i = 0; i < strongest.size(); ++i) strongest[i] = ranked[i].second;
  return strongest;
}

Study measure(const Network& network, const Parameters& parameters, const Feeds& feeds,
              const Options& options) {
  std::vector<Arithmetic> arithmetics =
      with_exact(options.grid.empty() ? standard_grid(network) : options.grid);
  parameters.require_covering(network.graph());
  const Network whole = io::with_requested_outputs(
      network, {.grad = options.grad, .wrt = options.wrt, .cotangent = options.cotangent});
  Study study;
  with_threads(options.execution.threads, [&] {
    study = Experiment(whole, parameters.carried(whole), feeds, options.execution)
                .run(std::move(arithmetics), network.graph().size());
  });
  require_leaves_unchanged(network.graph(), parameters, feeds);
  if (study.rows.empty()) {
    throw ValueError("this model computes no floating-point value, so there is no rounding to study");
  }
  return study;
}

}  // namespace halfulp::study
