#include "kernels/attention/attention.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "kernels/attention/tiers.hpp"
#include "kernels/certified/misses.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::attention {
namespace {

/// An output that lacks only the elements at `misses`.
struct Unfinished {
  TensorBuffer buffer;
  std::vector<int64_t> misses;
  int64_t second_tier = 0;
};

/// By `Output`.
template <class Each>
using Outputs = std::array<std::optional<Each>, 4>;

constexpr std::size_t place_of(Output output) { return static_cast<std::size_t>(output); }

Outputs<Unfinished> outputs_of(const Problem& problem) {
  Outputs<Unfinished> outputs;
  const auto make = [&](Output output, const Tensor& rows, const Tensor& columns) {
    TensorType type = rows.type();
    type.shape.back() = columns.shape().back();
    outputs[place_of(output)] = Unfinished{TensorBuffer(std::move(type))};
  };
  if (!problem.cotangent) {
    make(Output::values, problem.q, *problem.v);
    return outputs;
  }
  make(Output::value_gradient, problem.k, *problem.cotangent);
  if (problem.v) {
    make(Output::query_gradient, problem.q, problem.q);
    make(Output::key_gradient, problem.k, problem.k);
  }
  return outputs;
}

/// Takes one head through the tiers. `mutex` guards all of the outputs but their elements.
void compute(const Head& head, int64_t index, Outputs<Unfinished>& outputs, std::mutex& mutex) {
  const Problem& problem = head.problem;
  Outputs<Result> parts;
  const auto part = [&](Output output, int64_t group, int64_t rows) -> Result* {
    const std::optional<Unfinished>& whole = outputs[place_of(output)];
    if (!whole) return nullptr;
    return &parts[place_of(output)].emplace(problem, whole->buffer.data(), index, group, rows,
                                            whole->buffer.type().shape.back());
  };
  const Results results{part(Output::values, problem.group, head.q.rows),
                        part(Output::query_gradient, problem.group, head.q.rows),
                        part(Output::key_gradient, 1, head.k.rows),
                        part(Output::value_gradient, 1, head.k.rows)};

  std::vector<MeanSlope> means;
  if (!head.finite || (!problem.context.fast && !suits_first_tier(head))) {
    for (std::optional<Result>& result : parts) {
      if (result) result->doubt_all();
    }
  } else if (results.values != nullptr) {
    estimate_values(head, *results.values);
  } else {
    means = estimate_gradients(head, results);
  }
  std::array<int64_t, parts.size()> doubts{};
  for (std::size_t i = 0; i < parts.size(); ++i) doubts[i] = parts[i] ? std::ssize(parts[i]->doubts) : 0;
  if (head.finite && doubts != decltype(doubts){}) {
    settle_means(head, results);
    settle_precisely(head, results);
  }
  settle_zeros(head, means, results);

  const std::lock_guard lock(mutex);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) continue;
    outputs[i]->second_tier += std::max<int64_t>(doubts[i] - std::ssize(parts[i]->doubts), 0);
    for (const Element element : parts[i]->doubts)
      outputs[i]->misses.push_back(parts[i]->position_of(element));
  }
}

/// A head that is not finite is missed throughout. If most are, or under `fast` any, the composites' own
/// first tier is quicker, and all the outputs are empty.
Outputs<Unfinished> compute(const Problem& problem) {
  Outputs<Unfinished> outputs = outputs_of(problem);
  std::mutex mutex;
  std::atomic<int64_t> may_miss = problem.context.fast ? 0 : problem.heads / 2;
  constexpr int64_t scores_worth_a_task = 1 << 10;
  const int64_t grain = scores_worth_a_task / (problem.group * problem.queries * problem.keys);
  parallel_for(problem.heads, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end && may_miss >= 0; ++index) {
      const Head head(problem, index);
      if (head.finite || --may_miss >= 0) compute(head, index, outputs, mutex);
    }
  });
  return may_miss >= 0 ? std::move(outputs) : Outputs<Unfinished>();
}

}  // namespace

struct Cache::Recent {
  Problem problem;
  Outputs<Unfinished> outputs;
};

std::optional<Tensor> Cache::evaluate(const Form& form, const Program& program,
                                      std::span<const Tensor> operands, const Context& context,
                                      const Blocks& blocks) {
  const std::optional<Problem> problem = Problem::of(form, operands, context, blocks);
  if (!problem) return std::nullopt;
  const std::size_t place = place_of(form.output);
  if (!recent_ || !recent_->outputs[place] || !recent_->problem.includes(*problem)) {
    clear();
    recent_ = std::make_shared<Recent>(Recent{*problem, compute(*problem)});
  }
  std::optional<Unfinished> output = std::exchange(recent_->outputs[place], std::nullopt);
  if (std::ranges::none_of(recent_->outputs, [](const auto& other) { return other.has_value(); })) clear();
  if (!output) return std::nullopt;

  if (context.tiers != nullptr && !context.fast) {
    context.tiers->first += output->buffer.size() - output->second_tier - std::ssize(output->misses);
    context.tiers->second += output->second_tier;
  }
  certified::settle_misses(program, operands, std::move(output->misses), output->buffer.data(), context);
  return std::move(output->buffer).finish();
}

}  // namespace halfulp::kernels::attention
