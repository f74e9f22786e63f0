// Which indices an argmax, a pooling or a sort may give. Each element lies in an interval, and it surely
// comes before another only if its interval ends before the other's begins.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "check/budget/ties/candidates.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// Two elements that are each this far off differ by seven times the spread of their difference.
constexpr double sigmas_of_each = 5;

/// Where an element may lie, with the winner lowest.
struct Key {
  Number low, high, reference;
};

struct Ranking {
  CandidateOperand operand;
  bool largest_first, nan_first;
  /// Most of a shorter line may be close by design.
  std::int64_t long_line;

  std::vector<Key> keys(std::span<const spec::Element> elements, WorkLimit& work) const {
    const std::vector<CandidateList> lists = lists_of({&operand, 1}, elements, work);
    std::vector<Key> keys;
    keys.reserve(elements.size());
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const Number value = number_at(operand.value, elements[i].position);
      Key key{key_of(value), key_of(value), key_of(value)};
      const auto include = [&](Number x) {
        key.low = std::min(key.low, key_of(x));
        key.high = std::max(key.high, key_of(x));
      };
      for (const Candidate& candidate : lists[i]) include(candidate.low), include(candidate.high);
      if (lists[i].empty() && operand.reach && std::isfinite(value)) {
        // Rounding keeps the order, so neighbours that are each half a step from their midpoint do not tie.
        const Number reach = operand.reach->at(elements[i].position) * (1 - 0x1p-20);
        include(value - reach), include(value + reach);
      }
      keys.push_back(key);
    }
    return keys;
  }

  /// The infinite keys are kept for NaN.
  Number key_of(Number x) const {
    using Limits = std::numeric_limits<Number>;
    if (std::isnan(x)) return nan_first ? -Limits::infinity() : Limits::infinity();
    return std::clamp(largest_first ? -x : x, Limits::lowest(), Limits::max());
  }

  /// `tied` of `count` elements could stand where `own` was put in the place of `right`.
  bool excuses_most(std::int64_t tied, std::int64_t count, const Key& own, const Key& right) const {
    const bool ties_exactly = own.reference == right.reference && std::isfinite(own.reference);
    return count >= long_line && 2 * tied > count && !ties_exactly;
  }
};

Candidate index_candidate(std::int64_t index, const Choice& choice) {
  return {static_cast<Number>(index), static_cast<Number>(index), {choice}};
}

class Extremes {
 public:
  Extremes(Ranking ranking, spec::Grouped groups, int branch)
      : ranking_(std::move(ranking)), groups_(std::move(groups)), branch_(branch) {}

  CandidateList operator()(const Query& query, WorkLimit& work) {
    auto known = known_.find(query.position);
    if (known == known_.end()) known = known_.emplace(query.position, winners(query.position, work)).first;
    return known->second;
  }

 private:
  CandidateList winners(std::int64_t position, WorkLimit& work) const {
    std::vector<spec::Element> group;
    groups_.members(position, group);
    const std::vector<Key> keys = ranking_.keys(group, work);
    const Number bar = std::ranges::min(keys, {}, &Key::high).high;
    const Key right = std::ranges::min(keys, {}, &Key::reference);
    const std::int64_t tied = std::ranges::count_if(keys, [&](const Key& key) { return key.low <= bar; });
    CandidateList list;
    for (std::size_t i = 0; tied > 1 && i < keys.size(); ++i) {
      if (keys[i].low > bar) continue;
      const std::int64_t index = groups_.index_of(group, i);
      list.push_back(index_candidate(
          index,
          {branch_, position, index, {}, ranking_.excuses_most(tied, std::ssize(keys), keys[i], right)}));
    }
    return list;
  }

  Ranking ranking_;
  spec::Grouped groups_;
  int branch_;
  std::map<std::int64_t, CandidateList> known_;
};

class Orders {
 public:
  Orders(Ranking ranking, spec::Lines lines, int branch)
      : ranking_(std::move(ranking)), lines_(lines), branch_(branch) {}

  CandidateList operator()(const Query& query, WorkLimit& work) {
    const std::int64_t place = query.position / lines_.spacing % lines_.length;
    const std::int64_t number =
        query.position / lines_.spacing / lines_.length * lines_.spacing + query.position % lines_.spacing;
    auto known = known_.find(number);
    if (known == known_.end()) known = known_.emplace(number, ranked(number, work)).first;
    const Line& line = known->second;

    CandidateList list;
    const auto offer = [&](std::int64_t index) {
      const auto& [first, last] = line.places[index];
      if (place < first || place > last || first == last) return;
      const bool most = ranking_.excuses_most(last - first + 1, lines_.length, line.keys[index],
                                              line.keys[line.sorted[place]]);
      list.push_back(index_candidate(index, {branch_, query.position, index, number, most}));
    };
    if (query.wanted) {
      if (*query.wanted >= 0 && *query.wanted < lines_.length)
        offer(static_cast<std::int64_t>(*query.wanted));
      return list;
    }
    // An element's own place is among its places, so no candidate is further from its own than `widest`.
    const std::int64_t from = std::max<std::int64_t>(place - line.widest, 0);
    const std::int64_t to = std::min(place + line.widest + 1, lines_.length);
    work.spend((to - from) / 16);
    for (std::int64_t other = from; other < to; ++other) offer(line.sorted[other]);
    return list;
  }

 private:
  struct Line {
    std::vector<Key> keys;
    std::vector<std::int64_t> sorted;
    /// The first and the last place that each element may take.
    std::vector<std::pair<std::int64_t, std::int64_t>> places;
    std::int64_t widest = 0;
  };

  Line ranked(std::int64_t number, WorkLimit& work) const {
    std::vector<spec::Element> elements;
    elements.reserve(lines_.length);
    for (std::int64_t i = 0; i < lines_.length; ++i) elements.push_back({0, lines_.position(number, i)});
    Line line{ranking_.keys(elements, work), std::vector<std::int64_t>(lines_.length)};
    std::iota(line.sorted.begin(), line.sorted.end(), 0);
    std::ranges::stable_sort(line.sorted, {}, [&](std::int64_t i) { return line.keys[i].reference; });

    std::vector<Number> lows, highs;
    for (const Key& key : line.keys) lows.push_back(key.low), highs.push_back(key.high);
    std::ranges::sort(lows);
    std::ranges::sort(highs);
    for (const Key& key : line.keys) {
      const std::int64_t surely_before = std::ranges::lower_bound(highs, key.low) - highs.begin();
      const std::int64_t not_surely_after = std::ranges::upper_bound(lows, key.high) - lows.begin();
      line.places.emplace_back(surely_before, not_surely_after - 1);
      line.widest = std::max(line.widest, not_surely_after - 1 - surely_before);
    }
    return line;
  }

  Ranking ranking_;
  spec::Lines lines_;
  int branch_;
  std::map<std::int64_t, Line> known_;
};

template <class ListOne>
ListCandidates one_by_one(ListOne list_one) {
  return [list_one = std::move(list_one)](std::span<const Query> queries, WorkLimit& work) mutable {
    std::vector<CandidateList> lists;
    lists.reserve(queries.size());
    for (const Query& query : queries) work.spend(lists.emplace_back(list_one(query, work)).size());
    return lists;
  };
}

}  // namespace

bool gives_indices(const Primitive& primitive) {
  const auto* reduce = std::get_if<p::Reduce>(&primitive);
  const auto* pool = std::get_if<p::MaxPool>(&primitive);
  return std::holds_alternative<p::ArgSort>(primitive) || (pool != nullptr && pool->indices) ||
         (reduce != nullptr &&
          (reduce->kind == p::Reduction::argmax || reduce->kind == p::Reduction::argmin));
}

ListCandidates tied_indices(const Step& step) {
  const CandidateOperand operand(step, step.operands[0], sigmas_of_each);
  const spec::Structure structure =
      spec::structure_of(step.primitive, {{operand.value.shape()}, step.type.shape});
  const int branch = ++step.state->branches;
  const std::int64_t long_line = step.operands[0].jumps != Jumps::none && !operand.candidates ? 3 : 16;
  if (const auto* sort = std::get_if<p::ArgSort>(&step.primitive)) {
    return one_by_one(Orders({operand, sort->descending, sort->descending, long_line},
                             std::get<spec::Lines>(structure), branch));
  }
  const auto& groups = std::get<spec::Grouped>(structure);
  return one_by_one(
      Extremes({operand, groups.kind == p::Reduction::argmax, true, long_line}, groups, branch));
}

}  // namespace halfulp::checking
