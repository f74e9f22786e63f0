// Follows candidates through the steps after a branch: moves, elementwise work, and sums or extremes of exact
// terms. Through the others only the `Flip`s go on.
#include "check/budget/candidates.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "check/budget/ensemble.hpp"
#include "tensor/formats.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using spec::Element;
using Lists = std::vector<CandidateList>;
using Operands = std::vector<CandidateOperand>;
using Queries = std::span<const Query>;

/// Each step keeps its operands alive, and one that is read twice is asked twice.
constexpr int most_steps = 100;
constexpr std::size_t most_candidates = 4096;
/// More whole numbers than this are one candidate, a range.
constexpr Number most_single_outcomes = 64;
/// Among millions of elements, some are five times their spread off.
constexpr double sigmas = 8;

bool are_compatible(const Choice& a, const Choice& b) {
  return !a.is_of_same_element(b) || a.outcome == b.outcome;
}
const Choice& either(const Choice& a, const Choice& b) { return a.branch != 0 ? a : b; }

/// The element's candidates, or itself if it has none. A range of integers is spelled out.
CandidateList possible(const CandidateOperand& operand, std::int64_t position, const CandidateList& list) {
  if (list.empty()) return {operand.firm(position)};
  if (is_floating(operand.value.dtype())) return list;
  CandidateList points;
  for (const auto& [low, high, choice] : list) {
    if (high - low > most_candidates) throw Unlistable();
    for (std::int64_t i = 0; low + i <= high; ++i) points.push_back({low + i, low + i, choice});
  }
  return points;
}

Lists lists_at(const Operands& operands, std::size_t operand, Queries queries, WorkLimit& work,
               bool passes_wishes = false) {
  std::vector<Element> elements;
  elements.reserve(queries.size());
  for (const Query& query : queries) elements.push_back({operand, query.position});
  return lists_of(operands, elements, work, passes_wishes ? queries : Queries());
}

/// The rounding of one floating-point step, in its storage format and in a function of the usual quality.
struct Rounding {
  explicit Rounding(const Step& step)
      : stored(step.stored()), relative(stored.unit() + 32 * step.working().unit()) {}
  void widen(Candidate& x) const {
    if (x.low == x.high && stored.holds(static_cast<double>(x.low))) return;
    const double absolute = stored.underflow();
    if (std::isfinite(x.low) && x.low != 0) x.low -= relative * std::abs(x.low) + absolute;
    if (std::isfinite(x.high) && x.high != 0) x.high += relative * std::abs(x.high) + absolute;
  }
  Precision stored;
  double relative;
};

ListCandidates moved(Operands operands, spec::Moved move) {
  return [operands = std::move(operands), move = std::move(move)](Queries queries, WorkLimit& work) {
    std::vector<Element> sources;
    sources.reserve(queries.size());
    for (const Query& query : queries) sources.push_back(move.source(query.position));
    return lists_of(operands, sources, work, queries);
  };
}

/// The position that `index` names in a tensor of `shape`, from `position` among indices of `index_shape`.
std::optional<std::int64_t> indexed(const Shape& shape, const Shape& index_shape, std::int64_t axis,
                                    std::int64_t position, Number index) {
  const std::int64_t extent = shape[axis];
  if (index < -extent || index >= extent) return {};  // no backend that gave a result went this way
  std::int64_t inner = 1;
  for (std::size_t after = axis + 1; after < shape.size(); ++after) inner *= shape[after];
  const auto place = static_cast<std::int64_t>(index < 0 ? index + extent : index);
  return (position / inner / index_shape[axis] * extent + place) * inner + position % inner;
}

/// Each result element is the element that `source` names for the value of operand number `selector` there.
ListCandidates selected(Operands operands, std::size_t selector,
                        std::function<std::optional<Element>(std::int64_t position, Number value)> source) {
  return [operands = std::move(operands), selector, source = std::move(source)](Queries queries,
                                                                                WorkLimit& work) {
    const Lists selectors = lists_at(operands, selector, queries, work);
    std::vector<Element> sources;
    std::vector<std::pair<std::size_t, Choice>> reasons;
    for (std::size_t i = 0; i < queries.size(); ++i) {
      for (const Candidate& way : possible(operands[selector], queries[i].position, selectors[i])) {
        if (const std::optional<Element> element = source(queries[i].position, way.low)) {
          sources.push_back(*element);
          reasons.emplace_back(i, way.choice);
        }
      }
    }
    const Lists found = lists_of(operands, sources, work);
    Lists lists(queries.size());
    for (std::size_t k = 0; k < sources.size(); ++k) {
      const auto& [i, choice] = reasons[k];
      if (selectors[i].empty() && found[k].empty()) continue;
      for (const Candidate& x : possible(operands[sources[k].operand], sources[k].position, found[k])) {
        if (are_compatible(choice, x.choice)) lists[i].push_back({x.low, x.high, either(choice, x.choice)});
      }
    }
    return lists;
  };
}

/// `Map`, `Zip` and `Cast`, by evaluating the primitive at the ends of its operands' ranges, and where those
/// meet zero or each other.
class Elementwise {
 public:
  Elementwise(const Step& step, Operands operands, bool branches)
      : arrays_(step.arrays()),
        primitive_(step.primitive),
        operands_(std::move(operands)),
        dtype_(step.type.dtype),
        branch_(branches ? ++step.pass->branches : 0) {
    const bool narrower_than_cast = is_floating(dtype_) && step.stored().bits() < Precision(dtype_).bits();
    if (is_floating(dtype_) && !branches && (!casts() || narrower_than_cast)) rounding_.emplace(step);
  }

  Lists operator()(Queries queries, WorkLimit& work) const {
    const std::size_t last = operands_.size() - 1;
    // An index that is handed out as an i32 is still that index.
    const bool keeps_value = casts() && operands_[0].value.dtype() == i64 && (dtype_ == i32 || dtype_ == i64);
    const Lists left = lists_at(operands_, 0, queries, work, keeps_value);
    const Lists right = last == 0 ? Lists(queries.size()) : lists_at(operands_, last, queries, work);
    std::vector<Case> cases;
    Probes probes;
    for (std::size_t i = 0; i < queries.size(); ++i) {
      if (left[i].empty() && right[i].empty() && branch_ == 0) continue;
      const std::int64_t position = queries[i].position;
      const CandidateList others =
          last == 0 ? CandidateList(1) : possible(operands_[last], position, right[i]);
      for (const Candidate& a : possible(operands_[0], position, left[i])) {
        work.spend(others.size() - (left[i].empty() ? 1 : 0));
        for (const Candidate& b : others) {
          if (!are_compatible(a.choice, b.choice)) continue;
          const std::size_t first = probes[0].size();
          add_probes(a, b, probes);
          cases.push_back({i, first, probes[0].size(), either(a.choice, b.choice)});
        }
      }
    }

    Lists lists(queries.size());
    if (cases.empty()) return lists;
    const Tensor results = evaluated(probes);
    for (const Case& one : cases) {
      const Candidate range = range_of(one, results, probes[0]);
      CandidateList& list = lists[one.query];
      if (branch_ == 0) {
        list.push_back(range);
      } else if (range.low < range.high || !left[one.query].empty() || !right[one.query].empty()) {
        add_outcomes(range, queries[one.query].position, list);
      }
    }
    return lists;
  }

 private:
  using Probes = std::array<std::vector<Number>, 2>;
  /// One candidate of each operand, and its run of probes.
  struct Case {
    std::size_t query, first, end;
    Choice choice;
  };

  bool casts() const { return std::holds_alternative<p::Cast>(primitive_); }

  static void add_probes(const Candidate& a, const Candidate& b, Probes& probes) {
    const auto add = [&](Number x, Number y) { probes[0].push_back(x), probes[1].push_back(y); };
    const auto nearest = [](const Candidate& in, Number x) { return std::max(in.low, std::min(x, in.high)); };
    add(a.low, b.low);
    if (a.low < a.high) add(a.high, b.low);
    if (b.low < b.high) add(a.low, b.high), add(a.high, b.high);
    if ((a.low < 0 && a.high > 0) || (b.low < 0 && b.high > 0)) add(nearest(a, 0), nearest(b, 0));
    if (a.low <= b.high && b.low <= a.high) add(std::max(a.low, b.low), std::max(a.low, b.low));
  }

  Tensor evaluated(const Probes& probes) const {
    const Shape shape{std::ssize(probes[0])};
    std::vector<Tensor> tensors;
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      const DType dtype = operands_[k].value.dtype();
      TensorBuffer buffer({is_floating(dtype) ? f64 : dtype, shape});
      for (std::int64_t i = 0; i < shape[0]; ++i) {
        const Number x = probes[k][i];
        if (is_floating(dtype)) {
          buffer.data<double>()[i] = static_cast<double>(x);
        } else {
          buffer.set_bits(i, x < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(x))
                                   : static_cast<std::uint64_t>(x));
        }
      }
      tensors.push_back(std::move(buffer).finish());
    }
    try {
      return arrays_.exactly(primitive_, tensors, {is_floating(dtype_) && !casts() ? f64 : dtype_, shape});
    } catch (const ValueError&) {
      throw Unlistable();  // one of the candidates divides by zero
    }
  }

  Candidate range_of(const Case& one, const Tensor& results, std::span<const Number> operand) const {
    Candidate range{NAN, NAN, one.choice};
    const auto include = [&](Number x) {
      range.low = std::fmin(range.low, x);
      range.high = std::fmax(range.high, x);
    };
    for (std::size_t i = one.first; i < one.end; ++i) {
      include(number_at(results, static_cast<std::int64_t>(i)));
      // A fused backend may go on with the value before the cast.
      if (casts() && is_floating(dtype_)) include(operand[i]);
    }
    if (rounding_) rounding_->widen(range);
    return range;
  }

  /// The outcomes of a comparison or a step function are whole numbers, and it skips none.
  void add_outcomes(Candidate range, std::int64_t position, CandidateList& list) const {
    if (!(range.high - range.low <= most_single_outcomes)) {
      range.choice.excuses_most = range.low <= 0 && range.high >= 0;
      return list.push_back(range);
    }
    for (std::int64_t i = 0; i <= range.high - range.low; ++i) {
      const Choice own{range.low < range.high ? branch_ : 0, position, i};
      list.push_back({range.low + i, range.low + i, either(range.choice, own)});
    }
  }

  Arrays arrays_;
  Primitive primitive_;
  Operands operands_;
  DType dtype_;
  int branch_;  // 0 unless rounding can decide the result
  std::optional<Rounding> rounding_;
};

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
    for (const CandidateList& term : terms) {
      work.spend(total.size() * term.size());
      // A result keeps its choice only while a single term has several candidates.
      const bool keeps_choices = total.size() == 1 || term.size() == 1;
      CandidateList next;
      for (const Candidate& a : total) {
        for (const Candidate& b : term) {
          next.push_back({combined(a.low, b.low), combined(a.high, b.high),
                          keeps_choices ? either(a.choice, b.choice) : Choice()});
        }
      }
      total = keeps_choices ? std::move(next) : merged(std::move(next));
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

ListCandidates combined(const Step& step, Operands operands, spec::Grouped groups) {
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

spec::Grouped prefixes(const p::CumSum& scan, const spec::Lines& lines) {
  return {p::Reduction::sum, [scan, lines](std::int64_t position, std::vector<Element>& group) {
            const std::int64_t place = position / lines.spacing % lines.length;
            const std::int64_t count = scan.reverse ? lines.length - place : place + 1;
            group.clear();
            for (std::int64_t back = scan.exclusive ? 1 : 0; back < count; ++back)
              group.push_back({0, position + (scan.reverse ? back : -back) * lines.spacing});
          }};
}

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
            if (are_compatible(way.choice, x.choice))
              term.push_back({x.low, x.high, either(way.choice, x.choice)});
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

/// Whether an error in the operands can decide the result of this elementwise step.
bool rounding_decides(const Step& step) {
  const auto* map = std::get_if<p::Map>(&step.primitive);
  const bool is_step =
      map != nullptr ? is_step_function(map->function)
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
  // The errors of many terms average out, which ranges would not show.
  const auto can_combine = [&](p::Reduction kind) {
    return kind == p::Reduction::max || kind == p::Reduction::min ||
           (kind != p::Reduction::prod && step.is_noiseless());
  };
  const auto grouped = [&](p::Reduction kind) {
    return can_combine(kind) ? combined(step, operands(), std::get<spec::Grouped>(structure())) : nullptr;
  };
  const auto elementwise = [&]() -> ListCandidates { return Elementwise(step, operands(), branches); };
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
                   return can_combine(scatter.kind) ? Scattered(step, operands(), scatter) : ListCandidates();
                 },
                 [&](const p::Reduce& reduce) { return grouped(reduce.kind); },
                 [&](const p::AddAll&) { return grouped(p::Reduction::sum); },
                 [&](const p::Fold&) { return grouped(p::Reduction::sum); },
                 [&](const p::MaxPool&) { return grouped(p::Reduction::max); },
                 [&](const p::CumSum& scan) {
                   return can_combine(p::Reduction::sum)
                              ? combined(step, operands(), prefixes(scan, std::get<spec::Lines>(structure())))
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

CandidateOperand::CandidateOperand(const Site& site, const Estimate& x, double sigmas)
    : value(x.value), candidates(x.candidates) {
  if (!x.is_certain()) reach = honest_reach(site, x, sigmas);
}

Candidate CandidateOperand::firm(std::int64_t position) const {
  const Number x = number_at(value, position), by = reach && std::isfinite(x) ? reach->at(position) : 0;
  return {x - by, x + by};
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
  if (step.pass->care == Care::quick || !step.members || step.backward || element_count(step.type.shape) == 0)
    return nullptr;
  int steps = 1;
  bool has_unlisted_jump = false;
  for (const Estimate& operand : step.operands) {
    steps += operand.candidates ? operand.candidates->steps : 0;
    has_unlisted_jump |=
        !operand.candidates && (operand.jumps != Jumps::none || !operand.alternatives.empty());
  }
  const bool ranks = !step.smooth && gives_indices(step.primitive);
  const bool branches = !step.smooth && rounding_decides(step);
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
