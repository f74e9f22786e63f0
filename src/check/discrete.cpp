#include "check/discrete.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "check/ties.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

bool agrees(const Tensor& got, const Tensor& other, std::int64_t i) {
  return is_floating(got.dtype()) ? got.at(i) == other.at(i) : got.integer_at(i) == other.integer_at(i);
}

std::vector<std::int64_t> disagreements(const Tensor& got, const Tensor& other) {
  std::vector<std::int64_t> positions;
  for (std::int64_t i = identical(got, other) ? got.size() : 0; i < got.size(); ++i) {
    if (!agrees(got, other, i)) positions.push_back(i);
  }
  return positions;
}

/// Any one element of a quantised tensor may be a near tie, but not far more of them than rounding makes so.
void limit_flips(const Estimate& estimate, const std::vector<std::int64_t>& differing, Judgement& result) {
  Finding& finding = result.finding;
  if (estimate.samples.empty() || is_fault(finding.verdict)) return;
  double expected = 0;
  for (const Tensor& sample : estimate.samples)
    expected += static_cast<double>(disagreements(sample, estimate.value).size()) /
                static_cast<double>(estimate.samples.size());
  // Equal values go the same way, so the count scatters more than Poisson's law has it.
  const double allowed =
      2.5 * expected + 8 * std::sqrt(expected) + 8 + static_cast<double>(estimate.value.size()) / 50;
  if (static_cast<double>(differing.size()) <= allowed) return;
  finding.verdict = Verdict::wrong;
  finding.same_function = false;
  finding.budget_used = static_cast<double>(differing.size()) / allowed;
  finding.reason = fmt::format("{} different, and rounding would make about {:.0f} so",
                               count_text(std::ssize(differing), estimate.value.size()), expected);
  Elements squares(estimate.value.size());
  for (const std::int64_t i : differing) squares[i] = 1e12;
  result.location = Location(estimate.value.shape(), Box::of(estimate.value.shape()), squares);
}

}  // namespace

Judgement measure_discrete(const Evidence& evidence) {
  const Estimate& estimate = evidence.estimate;
  const Tensor &got = evidence.got, &expected = estimate.value;
  Judgement result;
  Finding& finding = result.finding;
  result.numbers = got.size();
  finding.verdict = disagreements(got, evidence.exact).empty() ? Verdict::exact : Verdict::ok;
  if (finding.verdict == Verdict::exact) return result;
  const std::vector<std::int64_t> differing = disagreements(got, expected);
  if (differing.empty()) return result;

  const std::optional<TieFit> ties =
      estimate.candidates ? fit_ties(estimate, got, evidence.exact, [](std::int64_t) { return 0.0; })
                          : std::nullopt;
  std::int64_t wrong = 0, doubtful = 0;
  Elements squares(got.size());
  for (const std::int64_t i : differing) {
    const auto gives_it = [&](const Alternative& other) { return agrees(got, other.value, i); };
    const auto changes = [&](const Alternative& other) { return !agrees(expected, other.value, i); };
    // A mixture of two right answers may repeat an index, which only the candidates would show.
    const bool is_honest = agrees(got, evidence.exact, i) && evidence.state.effort != Effort::quick;
    if (is_honest || (ties ? ties->taken.contains(i)
                           : !estimate.candidates && std::ranges::any_of(estimate.alternatives, gives_it))) {
      ++result.flips;
    } else if (!ties && std::ranges::any_of(estimate.alternatives, changes)) {
      ++doubtful;
    } else {
      squares[i] = 1e12;
      if (wrong++ > 0) continue;
      finding.worst = {index_of(i, got.shape()), got.at(i), expected.at(i),
                       std::abs(got.at(i) - expected.at(i))};
    }
  }
  if (wrong > 0) {
    finding.verdict = Verdict::wrong;
    finding.reason = count_text(wrong, got.size()) + " different, and no tie or rounding could make " +
                     (wrong == 1 ? "it so" : "them so");
    finding.budget_used = HUGE_VAL;
    finding.same_function = false;
    result.location = Location(got.shape(), Box::of(got.shape()), squares);
    finding.local_error = finding.total_error = static_cast<double>(wrong) / static_cast<double>(got.size());
  } else if (doubtful > 0) {
    finding.verdict = Verdict::inconclusive;
    finding.reason = unfollowed_branch;
  }
  if (ties) add_tie_verdict(*ties, got, expected, finding);
  limit_flips(estimate, differing, result);
  return result;
}

}  // namespace halfulp::checking
