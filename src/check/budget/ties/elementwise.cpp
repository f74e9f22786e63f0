#include <algorithm>
#include <cmath>

#include "check/budget/ties/candidates.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// More whole numbers than this are one candidate, a range.
constexpr Number most_single_outcomes = 64;

/// `Map`, `Zip` and `Cast`, by evaluating the primitive at the ends of its operands' ranges, and where those
/// meet zero or each other.
class Elementwise {
 public:
  Elementwise(const Step& step, Operands operands, bool branches)
      : arrays_(step.arrays()),
        primitive_(step.primitive),
        operands_(std::move(operands)),
        dtype_(step.type.dtype),
        branch_(branches ? ++step.state->branches : 0) {
    const bool narrower_than_cast =
        is_floating(dtype_) && step.stored().precision < format_of(dtype_).precision;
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
          std::optional<Choices> both = joined(a.choices, b.choices);
          if (!both) continue;
          const std::size_t first = probes[0].size();
          add_probes(a, b, probes);
          cases.push_back({i, first, probes[0].size(), std::move(*both)});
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
    Choices choices;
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
    Candidate range{NAN, NAN, one.choices};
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
    if (!(range.low < range.high)) return list.push_back(std::move(range));
    if (range.high - range.low > most_single_outcomes) {
      const bool excuses_most = range.low <= 0 && range.high >= 0;
      if (excuses_most) range.choices = {{.branch = branch_, .position = position, .excuses_most = true}};
      return list.push_back(std::move(range));
    }
    for (std::int64_t i = 0; i <= range.high - range.low; ++i) {
      const Number outcome = range.low + i;
      // Only its identity matters, and it may be beyond the integers.
      const auto name = std::bit_cast<std::int64_t>(static_cast<double>(outcome));
      list.push_back({outcome, outcome, *joined(range.choices, {{branch_, position, name}})});
    }
  }

  Arrays arrays_;
  Primitive primitive_;
  Operands operands_;
  DType dtype_;
  int branch_;  // 0 unless rounding can decide the result
  std::optional<Rounding> rounding_;
};

}  // namespace

ListCandidates elementwise_candidates(const Step& step, Operands operands, bool branches) {
  return Elementwise(step, std::move(operands), branches);
}

}  // namespace halfulp::checking
