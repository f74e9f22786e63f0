// Follows candidates through the steps after a branch: moves, elementwise work, extremes, and sums of exact
// or of few terms. Through the others only the `Flip`s go on.
#include "check/budget/ties/candidates.hpp"

#include <algorithm>
#include <cmath>

#include "check/budget/ensemble.hpp"
#include "spec/unary.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using spec::Element;

/// Each step keeps its operands alive, and one that is read twice is asked twice.
constexpr int most_steps = 100;
constexpr std::int64_t most_noisy_terms = 256;
/// Among millions of elements, some are five times their spread off.
constexpr double sigmas = 8;

ListCandidates moved(Operands operands, spec::Moved move) {
  return [operands = std::move(operands), move = std::move(move)](Queries queries, WorkLimit& work) {
    std::vector<Element> sources;
    sources.reserve(queries.size());
    for (const Query& query : queries) sources.push_back(move.source(query.position));
    return lists_of(operands, sources, work, queries);
  };
}

/// Each result element is the element that `source` names for the value of operand number `selector` there.
ListCandidates selected(Operands operands, std::size_t selector,
                        std::function<std::optional<Element>(std::int64_t position, Number value)> source) {
  return [operands = std::move(operands), selector, source = std::move(source)](Queries queries,
                                                                                WorkLimit& work) {
    const Lists selectors = lists_at(operands, selector, queries, work);
    std::vector<Element> sources;
    std::vector<std::pair<std::size_t, Choices>> reasons;
    for (std::size_t i = 0; i < queries.size(); ++i) {
      for (const Candidate& way : possible(operands[selector], queries[i].position, selectors[i])) {
        if (const std::optional<Element> element = source(queries[i].position, way.low)) {
          sources.push_back(*element);
          reasons.emplace_back(i, way.choices);
        }
      }
    }
    const Lists found = lists_of(operands, sources, work);
    Lists lists(queries.size());
    for (std::size_t k = 0; k < sources.size(); ++k) {
      const auto& [i, choices] = reasons[k];
      if (selectors[i].empty() && found[k].empty()) continue;
      for (const Candidate& x : possible(operands[sources[k].operand], sources[k].position, found[k])) {
        if (auto both = joined(choices, x.choices)) lists[i].push_back({x.low, x.high, std::move(*both)});
      }
    }
    return lists;
  };
}

spec::Grouped prefixes(const p::CumSum& scan, const spec::Lines& lines) {
  return {p::Reduction::sum, [scan, lines](std::int64_t position, std::vector<Element>& group) {
            const std::int64_t place = position / lines.spacing % lines.length;
            const std::int64_t count = scan.reverse ? lines.length - place : place + 1;
            group.clear();
            for (std::int64_t back = scan.exclusive ? 1 : 0; back < count; ++back)
              group.push_back({0, position + (scan.reverse ? back : -back) * lines.spacing});
          }};
}

/// Whether an error in the operands can decide the result of this elementwise step.
bool rounding_decides(const Step& step) {
  const auto* map = std::get_if<p::Map>(&step.primitive);
  const bool is_step =
      map != nullptr ? spec::record_of(map->function).is_step_function()
                     : !is_floating(step.type.dtype) && (std::holds_alternative<p::Zip>(step.primitive) ||
                                                         std::holds_alternative<p::Cast>(step.primitive));
  const Tensor &a = step.operands[0].value, &b = step.operands.back().value;
  const bool compares_with_itself =
      step.operands.size() == 2 && a.data() == b.data() && a.strides() == b.strides();
  return is_step && is_floating(a.dtype()) && !step.is_certain() && !compares_with_itself;
}

/// Empty if candidates cannot be followed through the step.
ListCandidates followed(const Step& step, bool branches) {
  const auto operands = [&] {
    Operands kept;
    for (const Estimate& operand : step.operands) kept.emplace_back(step, operand, sigmas);
    return kept;
  };
  const auto structure = [&] {
    return spec::structure_of(step.primitive,
                              spec::signature_of(step.primitive, step.values(), step.type.shape));
  };
  // The errors of many terms average out, which ranges would not show. So noisy terms must be few, and some
  // of them must really jump, as a token's experts do.
  const auto can_combine = [&](p::Reduction kind) {
    std::int64_t terms = 0;
    bool jumps = false;
    for (const Estimate& operand : step.operands) {
      terms += operand.value.size();
      jumps = jumps || operand.jumps != Jumps::none;
    }
    const bool is_short = terms <= most_noisy_terms * element_count(step.type.shape);
    return is_extreme(kind) ||
           ((is_sum(kind) || is_index(kind)) && (step.is_noiseless() || (jumps && is_short)));
  };
  const auto grouped = [&](p::Reduction kind) {
    return can_combine(kind) ? combined_candidates(step, operands(), std::get<spec::Grouped>(structure()))
                             : nullptr;
  };
  const auto elementwise = [&] { return elementwise_candidates(step, operands(), branches); };
  return std::visit(
      Overloaded{[&](const p::Map&) { return elementwise(); }, [&](const p::Zip&) { return elementwise(); },
                 [&](const p::Cast&) { return elementwise(); },
                 [&](const p::Select&) {
                   return selected(operands(), 0, [](std::int64_t position, Number condition) {
                     return Element{condition != 0 ? 1U : 2U, position};
                   });
                 },
                 [&](const p::Gather& gather) {
                   return selected(operands(), 1,
                                   [from = step.operands[0].value.shape(), to = step.type.shape,
                                    axis = gather.axis](std::int64_t position, Number index) {
                                     const auto source = indexed(from, to, axis, position, index);
                                     return source ? std::optional(Element{0, *source}) : std::nullopt;
                                   });
                 },
                 [&](const p::Scatter& scatter) {
                   return can_combine(scatter.kind) ? scattered_candidates(step, operands()) : nullptr;
                 },
                 [&](const p::Reduce& reduce) { return grouped(reduce.kind); },
                 [&](const p::AddAll&) { return grouped(p::Reduction::sum); },
                 [&](const p::Fold&) { return grouped(p::Reduction::sum); },
                 [&](const p::MaxPool&) { return grouped(p::Reduction::max); },
                 [&](const p::CumSum& scan) {
                   return step.is_noiseless()
                              ? combined_candidates(step, operands(),
                                                    prefixes(scan, std::get<spec::Lines>(structure())))
                              : nullptr;
                 },
                 [&](const p::MatMul&) { return ListCandidates(); },
                 [&](const p::Conv&) { return ListCandidates(); },
                 [&](const auto&) {
                   const spec::Structure other = structure();
                   const auto* move = std::get_if<spec::Moved>(&other);
                   return move != nullptr ? moved(operands(), *move) : nullptr;
                 }},
      step.primitive);
}

}  // namespace

Number number_at(const Tensor& x, std::int64_t position) {
  if (is_floating(x.dtype())) return x.at(position);
  return x.dtype() == u64 ? static_cast<Number>(x.bits_at(position))
                          : static_cast<Number>(x.integer_at(position));
}

CandidateOperand::CandidateOperand(const StepContext& context, const Estimate& x, double sigmas)
    : value(x.value), candidates(x.candidates) {
  if (!x.is_certain()) reach = honest_reach(context, x, sigmas);
}

Candidate CandidateOperand::firm(std::int64_t position) const {
  const Number x = number_at(value, position), by = reach && std::isfinite(x) ? reach->at(position) : 0;
  return {x - by, x + by};
}

std::optional<Choices> joined(const Choices& a, const Choices& b) {
  Choices both = a;
  for (const Choice& next : b) {
    bool is_known = false;
    for (const Choice& made : a) {
      if (made.branch != next.branch) continue;
      const bool same_element = made.position == next.position, same_outcome = made.outcome == next.outcome;
      if (same_element ? !same_outcome : same_outcome && made.line && made.line == next.line) return {};
      is_known = is_known || same_element;
    }
    if (!is_known && both.size() < most_choices) both.push_back(next);
  }
  return both;
}

CandidateList possible(const CandidateOperand& operand, std::int64_t position, const CandidateList& list) {
  if (list.empty()) return {operand.firm(position)};
  if (is_floating(operand.value.dtype())) return list;
  CandidateList points;
  for (const auto& [low, high, choices] : list) {
    if (high - low > most_candidates) throw Unlistable();
    for (std::int64_t i = 0; low + i <= high; ++i) points.push_back({low + i, low + i, choices});
  }
  return points;
}

std::optional<std::int64_t> indexed(const Shape& shape, const Shape& index_shape, std::int64_t axis,
                                    std::int64_t position, Number index) {
  const std::int64_t extent = shape[axis];
  if (index < -extent || index >= extent) return {};  // no backend that gave a result went this way
  std::int64_t inner = 1;
  for (std::size_t after = axis + 1; after < shape.size(); ++after) inner *= shape[after];
  const auto place = static_cast<std::int64_t>(index < 0 ? index + extent : index);
  return (position / inner / index_shape[axis] * extent + place) * inner + position % inner;
}

Lists lists_at(const Operands& operands, std::size_t operand, Queries queries, WorkLimit& work,
               bool passes_wishes) {
  std::vector<Element> elements;
  elements.reserve(queries.size());
  for (const Query& query : queries) elements.push_back({operand, query.position});
  return lists_of(operands, elements, work, passes_wishes ? queries : Queries());
}

Lists lists_of(std::span<const CandidateOperand> operands, std::span<const Element> elements, WorkLimit& work,
               Queries queries) {
  Lists lists(elements.size());
  for (std::size_t operand = 0; operand < operands.size(); ++operand) {
    if (!operands[operand].candidates) continue;
    std::vector<Query> own;
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < elements.size(); ++i) {
      if (elements[i].operand != operand) continue;
      own.push_back({elements[i].position, queries.empty() ? std::nullopt : queries[i].wanted});
      places.push_back(i);
    }
    if (own.empty()) continue;
    Lists found = operands[operand].candidates->list(own, work);
    for (std::size_t k = 0; k < places.size(); ++k) lists[places[k]] = std::move(found[k]);
  }
  return lists;
}

std::shared_ptr<const Candidates> candidates_of(const Step& step) {
  if (step.state->effort == Effort::quick || !step.members || step.backward ||
      element_count(step.type.shape) == 0)
    return nullptr;
  int steps = 1;
  bool has_unlisted_jump = false;
  for (const Estimate& operand : step.operands) {
    steps += operand.candidates ? operand.candidates->steps : 0;
    has_unlisted_jump |=
        !operand.candidates && (operand.jumps != Jumps::none || !operand.alternatives.empty());
  }
  const bool ranks = gives_indices(step.primitive);
  const bool branches = rounding_decides(step);
  // A new branch takes the jumps of a float as part of its reach.
  const bool starts_anew = (ranks || branches) && is_floating(step.operands[0].value.dtype());
  if ((has_unlisted_jump && !starts_anew) || (steps == 1 && !ranks && !branches)) return nullptr;
  if (steps > most_steps) {
    if (!starts_anew) return nullptr;
    std::vector<Estimate> unlisted(step.operands.begin(), step.operands.end());
    for (Estimate& operand : unlisted) operand.candidates = nullptr;
    return candidates_of({step, step.primitive, unlisted, step.type});
  }
  if (!ranks && gives_indices(step.primitive)) return nullptr;
  ListCandidates list = ranks ? tied_indices(step) : followed(step, branches);
  return list ? std::make_shared<const Candidates>(Candidates{std::move(list), steps}) : nullptr;
}

}  // namespace halfulp::checking
