// Candidates of sums and extremes.
#include <algorithm>
#include <cmath>
#include <map>

#include "check/budget/ties/candidates.hpp"
#include "tensor/formats.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using spec::Element;

/// Past this many, the candidates of a sum forget which choices they rest on, and equal ones merge.
constexpr std::size_t most_joint_candidates = 256;

/// A sum or an extreme, term by term.
class Combination {
 public:
  Combination(const Step& step, p::Reduction kind) : kind_(kind), dtype_(step.type.dtype) {
    if (is_floating(dtype_) && adds()) rounding_.emplace(step);
  }

  /// What a term that may be absent is otherwise.
  Number neutral() const { return adds() ? 0 : (kind_ == p::Reduction::max ? -HUGE_VALL : HUGE_VALL); }

  CandidateList of(const Lists& terms, WorkLimit& work) const {
    CandidateList total{{neutral(), neutral()}};
    bool keeps_choices = true;
    for (const CandidateList& term : terms) {
      work.spend(total.size() * term.size());
      keeps_choices =
          keeps_choices && (total.size() == 1 || total.size() * term.size() <= most_joint_candidates);
      CandidateList next;
      for (const Candidate& a : total) {
        for (const Candidate& b : term) {
          if (auto both = keeps_choices ? joined(a.choices, b.choices) : Choices())
            next.push_back({combined(a.low, b.low), combined(a.high, b.high), std::move(*both)});
        }
      }
      total = keeps_choices || term.size() == 1 ? std::move(next) : merged(std::move(next));
    }
    const auto count = static_cast<Number>(kind_ == p::Reduction::mean ? terms.size() : 1);
    for (Candidate& x : total) {
      x.low /= count, x.high /= count;
      if (rounding_) rounding_->widen(x);
      if (!is_floating(dtype_) && (wraps(x.low) || wraps(x.high))) throw Unlistable();
    }
    return total;
  }

 private:
  bool adds() const { return kind_ == p::Reduction::sum || kind_ == p::Reduction::mean; }
  Number combined(Number a, Number b) const {
    const Number result = adds() ? a + b : (kind_ == p::Reduction::max ? std::max(a, b) : std::min(a, b));
    if (std::isnan(result) || std::isnan(b)) throw Unlistable();
    return result;
  }
  bool wraps(Number x) const {
    if (std::abs(x) >= 0x1p63L) return true;
    const auto whole = static_cast<std::int64_t>(x);
    return decode_integer(static_cast<std::uint64_t>(whole), dtype_) != whole;
  }

  CandidateList merged(CandidateList list) const {
    std::ranges::sort(list, {}, &Candidate::low);
    CandidateList ranges;
    for (const Candidate& x : list) {
      if (ranges.empty() || x.low > ranges.back().high + (is_floating(dtype_) ? 0 : 1)) ranges.push_back(x);
      ranges.back().high = std::max(ranges.back().high, x.high);
    }
    if (ranges.size() > most_candidates) throw Unlistable();
    return ranges;
  }

  p::Reduction kind_;
  DType dtype_;
  std::optional<Rounding> rounding_;
};

bool are_all_firm(const Lists& lists) { return std::ranges::all_of(lists, &CandidateList::empty); }

/// Each update is a term of every element that its index may name, and is neutral where it may name another.
class Scattered {
 public:
  Scattered(const Step& step, Operands operands, const p::Scatter& scatter)
      : operands_(std::move(operands)), axis_(scatter.axis), combination_(step, scatter.kind) {}

  Lists operator()(Queries queries, WorkLimit& work) {
    if (!updates_) updates_ = updates_by_target(work);
    Lists lists = lists_at(operands_, 0, queries, work);
    for (std::size_t i = 0; i < queries.size(); ++i) {
      const auto found = updates_->find(queries[i].position);
      if (found == updates_->end() || (lists[i].empty() && !found->second.may_change)) continue;
      Lists terms = found->second.terms;
      terms.push_back(possible(operands_[0], queries[i].position, lists[i]));
      lists[i] = combination_.of(terms, work);
    }
    return lists;
  }

 private:
  struct Updates {
    Lists terms;
    bool may_change = false;
  };

  std::map<std::int64_t, Updates> updates_by_target(WorkLimit& work) const {
    const Tensor &base = operands_[0].value, &index = operands_[1].value;
    work.spend(8 * index.size());
    std::vector<Query> all;
    all.reserve(index.size());
    for (std::int64_t i = 0; i < index.size(); ++i) all.push_back({i});
    const Lists indices = lists_at(operands_, 1, all, work), values = lists_at(operands_, 2, all, work);

    std::map<std::int64_t, Updates> updates;
    for (std::int64_t i = 0; i < index.size(); ++i) {
      const CandidateList ways = possible(operands_[1], i, indices[i]);
      const CandidateList update = possible(operands_[2], i, values[i]);
      const auto target_of = [&](const Candidate& way) {
        return indexed(base.shape(), index.shape(), axis_, i, way.low);
      };
      std::map<std::int64_t, CandidateList> terms;
      for (const Candidate& way : ways) {
        if (const std::optional<std::int64_t> target = target_of(way)) terms[*target];
      }
      for (auto& [target, term] : terms) {
        work.spend(ways.size() + update.size());
        for (const Candidate& way : ways) {
          const CandidateList absent{{combination_.neutral(), combination_.neutral()}};
          for (const Candidate& x : target_of(way) == target ? update : absent) {
            if (auto both = joined(way.choices, x.choices)) term.push_back({x.low, x.high, std::move(*both)});
          }
        }
        updates[target].terms.push_back(std::move(term));
        updates[target].may_change |= !indices[i].empty() || !values[i].empty();
      }
    }
    return updates;
  }

  Operands operands_;
  std::int64_t axis_;
  Combination combination_;
  std::optional<std::map<std::int64_t, Updates>> updates_;
};

}  // namespace

ListCandidates combined_candidates(const Step& step, Operands operands, spec::Grouped groups) {
  const Combination combination(step, groups.kind);
  return [operands = std::move(operands), groups = std::move(groups), combination](Queries queries,
                                                                                   WorkLimit& work) {
    Lists lists(queries.size());
    std::vector<Element> group;
    for (std::size_t i = 0; i < queries.size(); ++i) {
      groups.members(queries[i].position, group);
      work.spend(group.size());
      Lists terms = lists_of(operands, group, work);
      if (are_all_firm(terms)) continue;
      for (std::size_t k = 0; k < group.size(); ++k) {
        if (terms[k].empty()) terms[k] = {operands[group[k].operand].firm(group[k].position)};
      }
      lists[i] = combination.of(terms, work);
    }
    return lists;
  };
}

ListCandidates scattered_candidates(const Step& step, Operands operands) {
  return Scattered(step, std::move(operands), std::get<p::Scatter>(step.primitive));
}

}  // namespace halfulp::checking
