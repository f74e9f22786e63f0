#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <halfulp/numerics.hpp>
#include <halfulp/tape.hpp>

namespace halfulp {

class Plan;
class Run;

/// A tensor for a symbol.
struct Binding {
  Symbol symbol;
  Tensor tensor;
};
/// Values for inputs, over their defaults.
using Feeds = std::vector<Binding>;

/// One tensor for each parameter of a network. Immutable, and owned by the caller.
class Parameters {
 public:
  /// In recording order.
  const std::vector<Binding>& field() const { return *field_; }
  const Tensor& of(Symbol parameter) const;
  NamedTensors named() const;

  /// With some replaced, each at its own shape and dtype.
  Parameters with(const std::vector<Binding>& replacements) const;
  Parameters with_named(const NamedTensors& replacements) const;

  /// Each parameter replaced by `update(parameter, gradient)`.
  Parameters step(const Parameters& gradients,
                  const std::function<Tensor(const Tensor& parameter, const Tensor& gradient)>& update) const;
  /// Each element replaced by parameter - rate * gradient, as a composite.
  Parameters step(const Parameters& gradients, double rate) const;

  /// These for the parameters that they cover, and initial values for those that `reopened` added.
  Parameters carried(const Network& reopened) const;

  /// Refuses parameters of another network, and those that do not cover `graph`'s.
  void require_covering(const Graph& graph) const;

 private:
  friend class Network;
  Parameters(std::shared_ptr<const Graph> graph, std::vector<Binding> field);
  std::size_t position_of(Symbol parameter) const;

  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<const std::vector<Binding>> field_;
};

/// What to compute.
struct Entry {
  Symbols roots;
  /// More values to keep readable.
  Symbols observed;
  /// Whether a plan keeps what `backward` reads.
  bool backward = false;
  Numerics numerics;
  /// If not empty, such a plan keeps only what the gradients of these read.
  Symbols wrt;
};

/// A sealed tape. Immutable, and cheap to copy and share.
class Network {
 public:
  const Graph& graph() const { return *graph_; }
  Symbol operator[](std::string_view name) const;
  /// The values that `Tape::output` listed.
  Symbols outputs() const;
  /// The initial values.
  Parameters parameters() const;

  /// A tape that goes on from here. This network, and its runs, plans and symbols, stay as they are.
  Tape reopen() const;

  /// A complete run: every value.
  Run forward(const Parameters& parameters, const Feeds& feeds = {}, const Numerics& numerics = Exact{},
              const Execution& execution = {}) const;
  /// A sliced run: the roots, the observed values, and all that they are computed from.
  Run interpret(const Entry& entry, const Parameters& parameters, const Feeds& feeds = {},
                const Execution& execution = {}) const;
  Plan plan(const Entry& entry) const;

 private:
  friend class Tape;
  explicit Network(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}
  std::shared_ptr<const Graph> graph_;
};

/// The same network in primitives alone, with common subexpressions shared. It has the same names, and the
/// same `exact` values. Its symbols are its own, and its gradients are those of the primitives, each rounded.
Network decompose(const Network& network);

}  // namespace halfulp
