#pragma once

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
  int branch = 0;  ///< 0 if the candidate rests on no single choice
  std::int64_t position = 0, outcome = 0;
  /// In a sort, the line. No two of its elements have the same outcome.
  std::optional<std::int64_t> line;
  /// Rounding, or NaN, would excuse most indices of a long line.
  bool excuses_most = false;

  bool is_of_same_element(const Choice& other) const {
    return branch != 0 && branch == other.branch && position == other.position;
  }
};

/// Any value of the dtype from `low` to `high`.
struct Candidate {
  Number low, high;
  Choice choice;
};
/// Empty for an element that depends on no such branch.
using CandidateList = std::vector<Candidate>;

struct Query {
  std::int64_t position;
  /// If set, other candidates may be left out.
  std::optional<Number> wanted;
};

/// Thrown where the candidates are too many, or cannot be followed through a step.
struct Unlistable {};

class WorkLimit {
 public:
  explicit WorkLimit(std::int64_t candidates) : left_(candidates) {}
  void spend(std::size_t candidates) {
    if ((left_ -= static_cast<std::int64_t>(candidates)) < 0) throw Unlistable();
  }

 private:
  std::int64_t left_;
};

using ListCandidates = std::function<std::vector<CandidateList>(std::span<const Query>, WorkLimit&)>;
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
  CandidateOperand(const Site& site, const Estimate& x, double sigmas);
  /// The element, given that it depends on no branch.
  Candidate firm(std::int64_t position) const;

  Tensor value;
  std::optional<Tensor> reach;
  std::shared_ptr<const Candidates> candidates;
};

/// The lists of these elements of `operands`. `queries`, if not empty, say what is wanted of each.
std::vector<CandidateList> lists_of(std::span<const CandidateOperand> operands,
                                    std::span<const spec::Element> elements, WorkLimit& work,
                                    std::span<const Query> queries = {});

/// argmax, argmin, argsort and the indices of a pooling.
bool gives_indices(const Primitive& primitive);
ListCandidates tied_indices(const Step& step);

}  // namespace halfulp::checking
