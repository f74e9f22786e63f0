#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/fuzz.hpp>
#include <halfulp/graph.hpp>
#include <halfulp/run.hpp>

#include "fuzz/catalogue.hpp"
#include "fuzz/random.hpp"

namespace halfulp::fuzzing {

constexpr bool has_gradient(DType dtype) { return is_floating(dtype) && !is_storage_only(dtype); }

/// A graph with one output, "y". Its inputs hold their values as defaults. The output is floating-point,
/// unless the case is one node that was isolated for a backend.
struct Case {
  Network network;
  /// Of all that a property chooses at random, the cotangent included.
  std::uint64_t seed;

  const Graph& graph() const { return network.graph(); }
  NodeId target() const { return graph().named("y"); }
  Tensor cotangent() const;
  /// The floating-point inputs.
  std::vector<NodeId> variables() const;
  Run forward(const Execution& execution = {}) const;
  /// The name of each node that is no leaf.
  std::vector<std::string> operations() const;
  std::string listing() const;
};

/// Copies nodes of one graph onto a tape.
class Copier {
 public:
  Copier(const Graph& graph, Tape& tape) : graph_(graph), tape_(tape), values_(graph.size()) {}

  /// Its operands must have been copied or given.
  const Value& copy(NodeId id);
  /// Copies all that `id` needs and that was not given.
  const Value& copy_ancestry(NodeId id);
  void give(NodeId id, const Value& value) { values_[id] = value; }
  const Value& operator[](NodeId id) const { return values_[id].value(); }
  Values of(const std::vector<NodeId>& ids) const;

 private:
  const Graph& graph_;
  Tape& tape_;
  std::vector<std::optional<Value>> values_;
};

/// One node as a case, with a leaf of its own for each operand.
Case isolated(const Case& whole, const Run& run, NodeId id);
/// The ancestors of the output, with other values in some of the leaves.
Case with_leaves(const Case& original, const std::map<NodeId, Tensor>& values);
/// The same graph with other values in its floating-point inputs.
Case redrawn(const Case& original, Random& random, Flavour flavour);
/// The same graph with each `stop_gradient` scaled, so that its result no longer ties with its operand.
Case untied(const Case& original);
/// Simpler cases to try in its place, the boldest first.
std::vector<Case> simplifications(const Case& failing);
/// A case that still fails, and none of whose simplifications does.
Case shrunk(const Case& failing, const std::function<bool(const Case&)>& fails);

/// With inputs that have no defaults, as files want them, with named intermediates, and with `loss` if asked.
FuzzCase portable(const Case& original, bool with_loss);
Feeds feeds_of(const FuzzCase& portable);
/// Writes model.halfulp and inputs.safetensors, and model.onnx if ONNX can say it. Returns whether it could.
bool write_case(const FuzzCase& portable, const std::string& folder);
/// Fills `failure.folder` with the case, its cotangent, what went wrong, and two short programs that run it.
void save_failure(const FuzzFailure& failure, std::uint64_t seed);

struct Generated {
  Case value;
  /// The rows that it used. Those of the catalogue come first, then the user's.
  std::vector<std::size_t> rows;
  /// The row that it was built around, and that row's nodes.
  std::size_t focus = 0;
  std::vector<NodeId> focus_nodes;
};
/// A case that puts `focus` among rows of `around`. The kinds of numbers take turns. It knows no number for
/// `focus`, so `rows` has only the others.
Generated generate_around(const FuzzOperation& focus, const Catalogue& around, const Random& random,
                          std::int64_t turn);
/// One of a campaign, in which the rows of `own`, or else those of the whole catalogue, take turns.
Generated generate(std::uint64_t seed, std::int64_t number, const std::vector<FuzzOperation>& own);

}  // namespace halfulp::fuzzing
