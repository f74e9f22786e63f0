#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "check/budget/estimate.hpp"
#include "spec/structure.hpp"

// The values that each element may honestly have where a tie or a rounding decides a branch. They are listed
// only for the elements that are asked about, since a sort has many and a top-k reads few.
namespace halfulp::checking {

/// Holds every double and every 64-bit integer.
using Number = long double;
Number number_at(const Tensor& x, std::int64_t position);

/// The way that one element of one branch went.
struct Choice {
  int branch = 0;
  std::int64_t position = 0, outcome = 0;
  /// In a sort, the line. No two of its elements have the same outcome.
  std::optional<std::int64_t> line;
  /// Rounding, or NaN, would excuse most indices of a long line.
  bool excuses_most = false;
};
using Choices = std::vector<Choice>;
/// A candidate forgets the choices beyond this many, and so is allowed more often.
inline constexpr std::size_t most_choices = 16;
/// Both together. Empty if they contradict each other.
std::optional<Choices> joined(const Choices& a, const Choices& b);

/// Any value of the dtype from `low` to `high`, if the branches went these ways.
struct Candidate {
  Number low, high;
  Choices choices;
};
/// Empty for an element that depends on no such branch.
using CandidateList = std::vector<Candidate>;
using Lists = std::vector<CandidateList>;
inline constexpr std::size_t most_candidates = 4096;

struct Query {
  std::int64_t position;
  /// If set, other candidates may be left out.
  std::optional<Number> wanted;
};
using Queries = std::span<const Query>;

/// Thrown where the candidates are too many, or cannot be followed through a step.
struct Unlistable {};

class WorkLimit {
 public:
  explicit WorkLimit(std::int64_t candidates) : left_(candidates) {}
  void spend(std::size_t candidates) {
    left_ -= static_cast<std::int64_t>(candidates);
    if (left_ < 0) throw Unlistable();
  }

 private:
  std::int64_t left_;
};

using ListCandidates = std::function<Lists(Queries, WorkLimit&)>;
struct Candidates {
  ListCandidates list;
  /// How many steps one query goes through, at most.
  int steps;
};

/// Of a step's result. Null if it depends on no branch, or if they cannot be followed through the step.
std::shared_ptr<const Candidates> candidates_of(const Step& step);

// What the steps are built from.

/// What a step keeps of an operand until it is asked.
struct CandidateOperand {
  /// An operand without a worst case may be off by `sigmas` times the spread of the ensemble.
  CandidateOperand(const StepContext& context, const Estimate& x, double sigmas);
  /// The element, given that it depends on no branch.
  Candidate firm(std::int64_t position) const;

  Tensor value;
  std::optional<Tensor> reach;
  std::shared_ptr<const Candidates> candidates;
};
using Operands = std::vector<CandidateOperand>;

/// The lists of these elements of `operands`. `queries`, if not empty, say what is wanted of each.
Lists lists_of(std::span<const CandidateOperand> operands, std::span<const spec::Element> elements,
               WorkLimit& work, Queries queries = {});
/// Those of one operand at the queries' own positions.
Lists lists_at(const Operands& operands, std::size_t operand, Queries queries, WorkLimit& work,
               bool passes_wishes = false);
/// The element's candidates, or itself if it has none. A range of integers is spelled out.
CandidateList possible(const CandidateOperand& operand, std::int64_t position, const CandidateList& list);
/// The position that `index` names in a tensor of `shape`, from `position` among indices of `index_shape`.
std::optional<std::int64_t> indexed(const Shape& shape, const Shape& index_shape, std::int64_t axis,
                                    std::int64_t position, Number index);

/// The rounding of one floating-point step, in its storage format and in a function of the usual quality.
struct Rounding {
  explicit Rounding(const Step& step)
      : stored(step.stored()), relative(stored.unit() + 32 * step.working().unit()) {}
  void widen(Candidate& x) const {
    if (x.low == x.high && holds(stored, static_cast<double>(x.low))) return;
    const double absolute = underflow(stored);
    if (std::isfinite(x.low) && x.low != 0) x.low -= relative * std::abs(x.low) + absolute;
    if (std::isfinite(x.high) && x.high != 0) x.high += relative * std::abs(x.high) + absolute;
  }
  NumberFormat stored;
  double relative;
};

// The steps, by family.

/// `branches` says whether an error in the operands can decide the result.
ListCandidates elementwise_candidates(const Step& step, Operands operands, bool branches);
ListCandidates combined_candidates(const Step& step, Operands operands, spec::Grouped groups);
ListCandidates scattered_candidates(const Step& step, Operands operands);
/// argmax, argmin, argsort and the indices of a pooling.
bool gives_indices(const Primitive& primitive);
ListCandidates tied_indices(const Step& step);

}  // namespace halfulp::checking
