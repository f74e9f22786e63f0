#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <halfulp/check.hpp>
#include <halfulp/network.hpp>

// Tests derivative rules, or another backend, on random graphs. docs/fuzz.md lists the properties.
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

/// A case as a backend gets it. Its result is "y", and its intermediates are named too.
struct FuzzCase {
  Network network;
  NamedTensors inputs;
  /// Of "y". An output "loss" is the sum of their products.
  Tensor cotangent;
  /// "y" or "loss": the value whose gradients are wanted, as grad/<name>.
  std::optional<std::string> grad;
};

struct BackendFailure {
  /// Such as "error", "crash" or "hang". A hang is cut down to one node, but shrunk no further.
  std::string property;
  std::string message;
};
/// The backend declines the case.
struct Unsupported {};
/// The tensors are any of the case's values and gradients, by name.
using BackendAnswer = std::variant<NamedTensors, Unsupported, BackendFailure>;

/// Another implementation, which `check` judges.
struct FuzzBackend {
  /// Called from all the campaign's threads. An exception ends the campaign. To outlive a crash or a hang, do
  /// the work in another process.
  std::function<BackendAnswer(const FuzzCase&)> run;
  Profile profile;
  /// With `always`, a case without its gradients is inconclusive.
  enum class Gives : std::uint8_t { never, sometimes, always };
  Gives gradients = Gives::always;
  /// Whether it can differentiate only a scalar, so that each case needs the output "loss".
  bool needs_loss = false;
  /// Whether it may differ from the contract where mathematics gives no value.
  bool own_conventions = false;
};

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
  /// What to judge instead, if anything: a backend, or a shell command that is given the folder of each case.
  std::variant<std::string, FuzzBackend> backend;
  /// How long that command may take for a case.
  double backend_seconds = 60;
  /// If not empty, a folder in which each distinct failure is saved.
  std::string out;
  /// The threads share the cases, and progress counts them.
  Execution execution;
  /// In place of the random graphs. Its inputs have defaults, and its output "y" is floating-point.
  std::optional<Network> network;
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
  /// Of a backend's failure: the hypothesis of `check` that explains it, or else the symptom.
  std::string cause;
  std::shared_ptr<const FuzzCase> smallest;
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
  /// Nor are those in which a backend only has another convention.
  std::int64_t conventions = 0;

  std::string text() const;
  std::string json() const;
};

FuzzReport fuzz(const FuzzOptions& options);

/// A case as a shell command gets it, with the outputs "y" and "loss".
FuzzCase fuzz_case(std::uint64_t seed, std::int64_t number);

}  // namespace halfulp
