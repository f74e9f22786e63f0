// Each element must be one of its candidates, and together they must come from one way at each branch.
#include "check/ties.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

constexpr std::size_t queries_at_once = 1024;
constexpr std::size_t most_orders = 4096;
/// Fewer comparisons than this may all lie at their thresholds by design.
constexpr std::int64_t many_comparisons = 8;

Number distance(Number x, const Candidate& to) {
  if (std::isnan(x) || std::isnan(to.low)) return std::isnan(x) && std::isnan(to.low) ? 0 : HUGE_VALL;
  return x < to.low ? to.low - x : (x > to.high ? x - to.high : 0);
}

/// The outcomes of each branch that the elements seen so far allow.
class AllowedOutcomes {
 public:
  /// Notes that the element at `position` has one of `fitting`. False if that leaves some branch no outcome.
  bool restrict(const CandidateList& fitting, std::int64_t position) {
    return std::ranges::all_of(fitting[0].choices, [&](const Choice& choice) {
      return restrict_element(choice, fitting, position) && (!choice.line || restrict_line(choice, fitting));
    });
  }

  std::int64_t count() const { return std::ssize(open_); }

  /// An element for which a sort would have to give some index twice. This is bipartite matching of places
  /// with indices, by augmenting paths.
  std::optional<std::int64_t> repeated_index() const {
    std::map<std::pair<int, std::int64_t>, Holders> lines;
    for (const auto& [element, open] : open_) {
      if (open.line && !give_an_index(open, lines[{element.first, *open.line}])) return open.seen_at;
    }
    return {};
  }

 private:
  struct Open {
    std::vector<std::int64_t> outcomes;
    std::optional<std::int64_t> line;
    std::int64_t seen_at;
  };
  using Holders = std::map<std::int64_t, const Open*>;

  bool restrict_element(const Choice& of, const CandidateList& fitting, std::int64_t position) {
    std::vector<std::int64_t> outcomes;
    for (const Candidate& candidate : fitting) {
      const auto made = std::ranges::find_if(candidate.choices, [&](const Choice& choice) {
        return choice.branch == of.branch && choice.position == of.position;
      });
      if (made == candidate.choices.end()) return true;
      outcomes.push_back(made->outcome);
    }
    std::ranges::sort(outcomes);
    Open& open = open_.try_emplace({of.branch, of.position}, Open{outcomes, of.line, position}).first->second;
    std::erase_if(open.outcomes,
                  [&](std::int64_t outcome) { return !std::ranges::binary_search(outcomes, outcome); });
    return !open.outcomes.empty();
  }

  /// An element of a top-k mask is set if any of k places takes it, so it restricts those places only
  /// together.
  bool restrict_line(const Choice& of, const CandidateList& fitting) {
    std::vector<Choices>& orders = orders_.try_emplace({of.branch, *of.line}, 1).first->second;
    if (orders.empty() || orders.size() * fitting.size() > most_orders || orders[0].size() == most_choices) {
      orders.clear();
      return true;
    }
    std::map<std::set<std::pair<std::int64_t, std::int64_t>>, Choices> distinct;
    for (const Candidate& candidate : fitting) {
      Choices in_line;
      std::ranges::copy_if(candidate.choices, std::back_inserter(in_line), [&](const Choice& choice) {
        return choice.branch == of.branch && choice.line == of.line;
      });
      for (const Choices& order : orders) {
        const std::optional<Choices> both = joined(order, in_line);
        if (!both) continue;
        std::set<std::pair<std::int64_t, std::int64_t>> key;
        for (const Choice& choice : *both) key.emplace(choice.position, choice.outcome);
        distinct.emplace(std::move(key), *both);
      }
    }
    orders.clear();
    for (const auto& [key, order] : distinct) orders.push_back(order);
    return !orders.empty();
  }

  static bool give_an_index(const Open& place, Holders& holders) {
    struct Visit {
      const Open* place;
      std::size_t asked_by;  // the visit that wants this place's index
      std::int64_t index;
    };
    std::vector<Visit> visits{{&place, 0, 0}};
    std::set<std::int64_t> tried;
    for (std::size_t next = 0; next < visits.size(); ++next) {
      for (const std::int64_t index : visits[next].place->outcomes) {
        if (const auto held = holders.find(index); held != holders.end()) {
          if (tried.insert(index).second) visits.push_back({held->second, next, index});
          continue;
        }
        holders[index] = visits[next].place;
        for (std::size_t at = next; at != 0; at = visits[at].asked_by)
          holders[visits[at].index] = visits[visits[at].asked_by].place;
        return true;
      }
    }
    return false;
  }

  std::map<std::pair<int, std::int64_t>, Open> open_;
  /// The partial orders that each line of a sort may still have. Empty once they are too many to keep.
  std::map<std::pair<int, std::int64_t>, std::vector<Choices>> orders_;
};

class Fitter {
 public:
  void add(std::int64_t position, Number got, Number reference, const CandidateList& list, double tolerance) {
    CandidateList fitting;
    std::ranges::copy_if(list, std::back_inserter(fitting),
                         [&](const Candidate& x) { return distance(got, x) <= tolerance; });
    if (fitting.empty()) return fail(position, "an element is none of the values that a near tie allows");
    if (!choices_.restrict(fitting, position))
      fail(position, "its elements would need one tie to go two ways at once, or a sort to repeat an index");

    const Candidate nearest = std::ranges::min(fitting, {}, [&](const Candidate& x) {
      return std::pair(distance(got, x),
                       std::isfinite(x.low + x.high) ? std::abs(got - (x.low + x.high) / 2) : 0);
    });
    const bool is_reference = got == reference || (std::isnan(got) && std::isnan(reference)) ||
                              (distance(reference, nearest) == 0 && std::abs(got - reference) <= tolerance);
    if (is_reference) return;
    fit_.taken.emplace(position, std::isnan(got) ? got : std::clamp(got, nearest.low, nearest.high));
    fit_.excuses_most |= std::ranges::all_of(
        fitting, [](const Candidate& x) { return std::ranges::any_of(x.choices, &Choice::excuses_most); });
  }

  /// `open_flags` counts the elements of a boolean tensor that may be either.
  TieFit finish(std::int64_t size, std::int64_t open_flags) && {
    if (const std::optional<std::int64_t> position = choices_.repeated_index())
      fail(*position, "a sort cannot give the same index twice");
    fit_.excuses_most |= open_flags == size && choices_.count() >= many_comparisons;
    return std::move(fit_);
  }

 private:
  void fail(std::int64_t position, std::string reason) {
    if (fit_.misfit) return;
    fit_.misfit = position;
    fit_.reason = std::move(reason);
  }

  TieFit fit_;
  AllowedOutcomes choices_;
};

bool may_be_either(const CandidateList& list) {
  const auto allows = [&](Number flag) {
    return std::ranges::any_of(list, [&](const Candidate& x) { return distance(flag, x) == 0; });
  };
  return allows(0) && allows(1);
}

}  // namespace

std::optional<TieFit> fit_ties(const Estimate& estimate, const Tensor& got, const Tensor& exact,
                               const std::function<double(std::int64_t position)>& tolerance, bool by_rows) {
  const DType dtype = estimate.value.dtype();
  WorkLimit work(20'000'000 + 32 * got.size());
  Fitter fitter;
  std::int64_t open_flags = 0;
  std::vector<Query> all;
  const std::int64_t columns = got.rank() > 0 ? got.shape().back() : 1;
  for (std::int64_t row = 0; row < got.size(); row += columns) {
    bool is_off = !by_rows;
    for (std::int64_t i = row; !is_off && i < row + columns; ++i)
      is_off = !(std::abs(got.at(i) - estimate.value.at(i)) <= tolerance(i));
    for (std::int64_t i = row; is_off && i < row + columns; ++i)
      all.push_back({i, is_floating(dtype) ? std::nullopt : std::optional(number_at(got, i))});
  }
  for (std::size_t first = 0; first < all.size(); first += queries_at_once) {
    const Queries queries = std::span(all).subspan(first, std::min(queries_at_once, all.size() - first));
    std::vector<CandidateList> lists;
    try {
      lists = estimate.candidates->list(queries, work);
    } catch (const Unlistable&) {
      return {};
    }
    for (std::size_t k = 0; k < queries.size(); ++k) {
      if (lists[k].empty()) continue;
      const std::int64_t position = queries[k].position;
      const Number value = number_at(got, position);
      const double allowed = tolerance(position);
      open_flags += dtype == boolean && may_be_either(lists[k]) ? 1 : 0;
      const auto fits = [&](const Candidate& x) { return distance(value, x) <= allowed; };
      if (value == number_at(exact, position) && std::ranges::none_of(lists[k], fits)) continue;
      fitter.add(position, value, number_at(estimate.value, position), lists[k], allowed);
    }
  }
  return std::move(fitter).finish(got.size(), open_flags);
}

void add_tie_verdict(const TieFit& fit, const Tensor& got, const Tensor& expected, Finding& finding) {
  if (is_fault(finding.verdict)) return;
  if (const std::optional<std::int64_t> at = fit.misfit) {
    finding.verdict = Verdict::wrong;
    finding.reason = fit.reason;
    finding.same_function = false;
    finding.budget_used = HUGE_VAL;
    finding.worst = {index_of(*at, got.shape()), got.at(*at), expected.at(*at), HUGE_VAL};
  } else if (fit.excuses_most && !fit.taken.empty()) {
    finding.verdict = Verdict::inconclusive;
    finding.reason =
        "nearly any result would pass as a tie; supply the tensor that it is chosen from, or choose inputs "
        "whose "
        "values lie further apart";
  }
}

}  // namespace halfulp::checking
