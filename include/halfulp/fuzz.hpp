#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/network.hpp>

// Tests derivative rules on random graphs. docs/fuzz.md lists the properties.
namespace halfulp {

/// Seeded choices for one use of an operation in a random graph.
class Draw {
 public:
  /// Where the elements of an operand must lie. Cases that probe special values overstep it for floats.
  struct Range {
    double low, high;
  };
  static constexpr Range anywhere{-std::numeric_limits<double>::infinity(),
                                  std::numeric_limits<double>::infinity()};

  virtual ~Draw() = default;

  /// Both ends included.
  virtual std::int64_t between(std::int64_t low, std::int64_t high) = 0;
  bool flag() { return between(0, 1) == 1; }
  template <class Choice>
  Choice one_of(std::initializer_list<Choice> choices) {
    return choices.begin()[between(0, static_cast<std::int64_t>(choices.size()) - 1)];
  }

  /// Floats of any dtype and of at least this rank: an earlier result if one fits, else a new input. It has
  /// no empty axis unless `may_be_empty`.
  virtual Value floats(std::int64_t least_rank = 0, Range range = anywhere, bool may_be_empty = false) = 0;
  /// The same, for a given type of any dtype.
  virtual Value of_type(const TensorType& type, Range range = anywhere) = 0;
};

struct FuzzOperation {
  std::string name;
  /// Draws operands and attributes, and applies the operation. The order in which C++ evaluates arguments is
  /// open, so draw at most once in a statement if a seed is to replay under another compiler.
  std::function<Value(Draw&)> record;
};

/// A reverse mode: records the gradients of `target`, from `seed`, for each of `wrt`.
using Differentiator =
    std::function<Values(Tape& tape, const Value& target, const Value& seed, const Values& wrt)>;

struct FuzzOptions {
  std::uint64_t seed = 0;
  std::int64_t cases = 1000;
  /// The number of the first case. A case depends only on the seed and its number, so a campaign can be
  /// split.
  std::int64_t first = 0;
  /// Each case puts one of these among built-in operations. By default, the built-in ones take turns.
  std::vector<FuzzOperation> operations;
  /// The one under test. By default, `Tape::vjp`.
  Differentiator differentiator;
  /// If not empty, a shell command that is judged instead. It is given the folder of each case.
  std::string backend;
  double backend_seconds = 60;
  /// If not empty, a folder in which each distinct failure is saved.
  std::string out;
  /// The threads share the cases, and progress counts them.
  Execution execution;
};

struct FuzzFailure {
  std::string property;
  std::string message;
  /// The first case that showed it, and how many did.
  std::int64_t number = 0, occurrences = 1;
  /// The nodes of the shrunk case.
  std::vector<std::string> operations;
  /// That case, one node a line.
  std::string listing;
  /// Empty if it was not saved.
  std::string folder;
};

struct FuzzReport {
  /// Fewer than asked for if failures ended the campaign.
  std::int64_t cases = 0;
  /// Those that a backend declined.
  std::int64_t unsupported = 0;
  std::vector<FuzzFailure> failures;

  struct Coverage {
    std::string operation;
    std::int64_t cases = 0;
    /// The cases in which its first, second and third derivatives met differences that could judge them.
    std::int64_t orders[3] = {};
  };
  std::vector<Coverage> coverage;
  /// The cases for which `check` could neither pass nor fail a backend. They are not in `coverage`.
  std::int64_t inconclusive = 0;

  std::string text() const;
  std::string json() const;
};

FuzzReport fuzz(const FuzzOptions& options);

/// A case as a backend gets it: a network with the outputs "y" and "loss", and its inputs.
struct FuzzCase {
  Network network;
  NamedTensors inputs;
};
FuzzCase fuzz_case(std::uint64_t seed, std::int64_t number);

}  // namespace halfulp
