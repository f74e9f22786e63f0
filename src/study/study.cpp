#include <halfulp/study.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "emulated/emulated.hpp"
#include "engine/evaluator.hpp"
#include "engine/mapped_leaves.hpp"
#include "io/request.hpp"
#include "spec/spec.hpp"
#include "spec/structure.hpp"
#include "study/reference.hpp"
#include "tensor/parallel.hpp"
#include "tensor/schedule.hpp"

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

class Experiment {
 public:
  Experiment(const Network& network, const Parameters& parameters, const Feeds& feeds,
             const Execution& execution)
      : graph_(network.graph()), execution_(execution), context_{kernels::resolve(execution.kernels)} {
    std::vector<NodeId> outputs;
    for (const std::string& name : graph_.outputs()) {
      outputs.push_back(graph_.named(name));
      result_names_[outputs.back()].push_back(name);
    }
    needed_ = graph_.needed_for(outputs);
    leaves_ = bind_leaves(graph_, needed_, parameters, feeds);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (needed_[id] && graph_.node(id).operation) order_.push_back(id);
    }
    steps_ = schedule(needed_, std::vector<bool>(graph_.size()),
                      [&](NodeId id) -> auto& { return graph_.node(id).operands; });
  }

  Study run(std::vector<Arithmetic> arithmetics, NodeId first_backward) {
    total_ = std::ssize(order_) * (std::ssize(arithmetics) + 1);
    Study study{take_reference(), std::move(arithmetics)};
    mask_levels_ = mask_levels(graph_, order_, reference_);
    std::vector<NodeId> nodes;
    for (const NodeId id : order_) {
      const Node& node = graph_.node(id);
      if (!is_floating(node.type.dtype)) continue;
      const auto result = result_names_.find(id);
      const bool is_result = result != result_names_.end();
      if (!is_result && only_rearranges(node)) continue;
      for (const std::string& name : is_result ? result->second : std::vector{name_of(id)}) {
        study.rows.push_back(
            {name, std::string(node.operation->name()), node.type, is_result, id >= first_backward});
        nodes.push_back(id);
      }
    }
    for (const Arithmetic& arithmetic : study.arithmetics) {
      const std::vector<Measurement> measured = measure(arithmetic.numerics);
      for (std::size_t i = 0; i < nodes.size(); ++i) study.rows[i].under.push_back(measured[nodes[i]]);
    }
    return study;
  }

 private:
  std::string name_of(NodeId id) const {
    return graph_.name_of(id).empty() ? graph_.describe(id) : std::string(graph_.name_of(id));
  }

  /// Fills `values` with `compute(id, operands)`, in order. With `release`, frees each after its last use.
  template <class Compute>
  void pass(Slots& values, bool release, const Compute& compute) {
    for (const auto& [id, released] : steps_) {
      const Node& node = graph_.node(id);
      if (!node.operation) continue;
      std::vector<Tensor> operands;
      operands.reserve(node.operands.size());
      for (const NodeId operand : node.operands) operands.push_back(*values[operand]);
      try {
        values[id] = compute(id, operands);
      } catch (Error& error) {
        error.name_node(graph_.describe(id));
        throw;
      }
      for (const NodeId dead : released) {
        if (release) values[dead].reset();
      }
      if (execution_.progress) execution_.progress(++done_, total_);
    }
  }

  std::string take_reference() {
    const auto is_f64 = [&](const auto& result) { return graph_.node(result.first).type.dtype == f64; };
    if (std::any_of(result_names_.begin(), result_names_.end(), is_f64)) {
      reference_ = ideal_values(graph_, leaves_, needed_, execution_);
      done_ = std::ssize(order_);
      return "ideal";
    }
    reference_ = leaves_;
    pass(reference_, false, [&](NodeId id, std::span<const Tensor> operands) {
      return evaluate_widened(graph_.node(id), operands, context_);
    });
    return "f64";
  }

  std::vector<Measurement> measure(const Numerics& numerics) {
    const Evaluator evaluate(numerics, execution_);
    const Evaluator exactly(Exact{}, execution_);
    std::vector<Measurement> measured(graph_.size());
    Slots values = leaves_;
    pass(values, true, [&](NodeId id, std::span<const Tensor> operands) {
      const Node& node = graph_.node(id);
      const Tensor value = evaluate(*node.operation, operands, node.type);
      if (!is_floating(node.type.dtype)) return value;
      Measurement& at = measured[id];
      if (only_rearranges(node)) {
        at.error = measured[node.operands[0]].error;
      } else {
        const Tensor best = numerics.index() == 0 ? value : exactly(*node.operation, operands, node.type);
        const bool same = identical(value, best);
        const auto error_of = [&](const Tensor& got, const Tensor& reference) {
          return relative_error(got, reference, mask_levels_[id], context_);
        };
        at.error = error_of(value, *reference_[id]);
        at.local = same ? 0 : error_of(value, best);
        double given = std::ldexp(1.0, -format_of(node.type.dtype).precision);
        for (const NodeId operand : node.operands) given = std::max(given, measured[operand].error);
        const double inherited = same ? at.error : error_of(best, *reference_[id]);
        at.amplification = std::isfinite(given) ? inherited / given : 1;
      }
      at.bits = surviving_bits(at.error, node.type.dtype);
      return value;
    });
    return measured;
  }

  const Graph& graph_;
  const Execution& execution_;
  kernels::Context context_;
  std::map<NodeId, std::vector<std::string>> result_names_;
  std::vector<bool> needed_;
  std::vector<NodeId> order_;
  std::vector<ScheduledStep> steps_;
  Slots leaves_, reference_;
  std::vector<double> mask_levels_;
  std::int64_t done_ = 0, total_ = 0;
};

template <class Test>
const Row* first_row(const std::vector<Row>& rows, const Test& test) {
  const auto found = std::find_if(rows.begin(), rows.end(), test);
  return found == rows.end() ? nullptr : &*found;
}

}  // namespace

std::vector<Arithmetic> standard_grid() {
  const auto named = [](const char* name, const char* settings) {
    return Arithmetic{name, emulated::parse(settings)};
  };
  return {
      named("loop", "order=sequential"),
      named("nofma", "fma=off"),
      named("pairs", "order=pairwise"),
      named("lanes", "order=lanes,ways=16"),
      named("split", "order=split_k,ways=4"),
      named("flush", "flush=on"),
      named("trunc", "rounding=truncate"),
      named("stoch", "rounding=stochastic"),
      named("tf32", "operands=tf32,accumulator=f32"),
      named("f16", "operands=f16,accumulator=f32"),
      named("bf16", "operands=bf16,accumulator=f32"),
      named("f16acc", "operands=f16,accumulator=f16"),
      named("fp8", "operands=f8e4m3fn,accumulator=f32"),
  };
}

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
  std::vector<Arithmetic> arithmetics{{"exact", Exact{}}};
  arithmetics.insert(arithmetics.end(), options.grid.begin(), options.grid.end());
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
