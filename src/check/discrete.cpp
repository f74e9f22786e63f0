#include "check/discrete.hpp"

#include <algorithm>
#include <cmath>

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

}  // namespace

Measurement measure_discrete(const Evidence& evidence) {
  const Estimate& estimate = evidence.estimate;
  const Tensor &got = evidence.got, &expected = estimate.value;
  Measurement result;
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
  for (const std::int64_t i : differing) {
    const auto gives_it = [&](const Alternative& other) { return agrees(got, other.value, i); };
    const auto changes = [&](const Alternative& other) { return !agrees(expected, other.value, i); };
    // A mixture of two right answers may repeat an index, which only the candidates would show.
    const bool is_honest = agrees(got, evidence.exact, i) && evidence.pass.care != Care::quick;
    if (is_honest || (ties ? ties->taken.contains(i)
                           : !estimate.candidates && std::ranges::any_of(estimate.alternatives, gives_it))) {
      ++result.flips;
    } else if (!ties && std::ranges::any_of(estimate.alternatives, changes)) {
      ++doubtful;
    } else if (wrong++ == 0) {
      finding.worst = {index_of(i, got.shape()), got.at(i), expected.at(i),
                       std::abs(got.at(i) - expected.at(i))};
    }
  }
  if (wrong > 0) {
    finding.verdict = Verdict::wrong;
    finding.reason = count_text(wrong, got.size()) + " different, and no tie or rounding could make " +
                     (wrong == 1 ? "it so" : "them so");
    finding.budget_used = HUGE_VAL;
    finding.local_error = finding.total_error = static_cast<double>(wrong) / static_cast<double>(got.size());
  } else if (doubtful > 0) {
    finding.verdict = Verdict::inconclusive;
    finding.reason = unfollowed_branch;
  }
  if (ties) add_tie_verdict(*ties, got, expected, finding);
  return result;
}

}  // namespace halfulp::checking
