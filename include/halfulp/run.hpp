#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <halfulp/network.hpp>

namespace halfulp {

/// How a run was made, which decides what it kept.
enum class Provenance : std::uint8_t {
  complete,  ///< `forward`: every value
  sliced,    ///< `interpret`: the roots, the observed values and their ancestors
  observed,  ///< a forward-only plan: the roots and the observed values; no `backward`
  training,  ///< a plan with `backward`: the same, and unreadably what the rules read
};
std::string_view name_of(Provenance provenance);

/// Under `ideal`: the elements of a result whose rounding was not decided, and bounds on their real values.
struct Enclosure {
  Tensor uncertified;  ///< bool
  Tensor lower;        ///< f64
  Tensor upper;        ///< f64
};

/// The result of one reverse scan. Immutable, and borrows nothing.
class Gradients {
 public:
  /// +0 for a value that the target does not depend on.
  Tensor of(Symbol symbol) const;
  Tensor of(std::string_view name) const;
  /// Empty if every element is certified, as it always is outside `ideal`.
  std::optional<Enclosure> enclosure(Symbol symbol) const;
  /// Those that were kept and that the scan reached, in recording order.
  std::vector<Binding> field() const;
  /// The gradients of the parameters; zeros for those that a `wrt` list left out.
  Parameters parameters() const;

  struct State;

 private:
  friend class Run;
  explicit Gradients(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// The values of one pass. Immutable, borrows nothing, and may be used by many threads at once.
class Run {
 public:
  Provenance provenance() const;
  const Numerics& numerics() const;
  const Network& network() const;

  bool has(Symbol symbol) const;
  const Tensor& of(Symbol symbol) const;
  const Tensor& of(std::string_view name) const;
  /// Empty if every element is certified, as it always is outside `ideal`.
  std::optional<Enclosure> enclosure(Symbol symbol) const;
  /// Every readable value, in recording order.
  std::vector<Binding> field() const;

  /// The gradient of a rank-0 target by every value.
  Gradients backward(Symbol target) const;
  /// Computes and keeps only what the gradients of `wrt` need.
  Gradients backward(Symbol target, const Symbols& wrt) const;
  /// One scan for each target, in parallel.
  std::vector<Gradients> backward_each(const Symbols& targets) const;
  std::vector<Gradients> backward_each(const Symbols& targets, const Symbols& wrt) const;
  /// The scan from a target of any shape, and a `seed` of its shape and dtype.
  Gradients vjp(Symbol target, const Tensor& seed) const;
  Gradients vjp(Symbol target, const Tensor& seed, const Symbols& wrt) const;

  /// The values of recorded gradients; zeros for the parameters that `adjoints` does not name.
  Parameters recorded_gradients(const Adjoints& adjoints) const;

  /// The same run, whose scans go under `execution`. Otherwise they use the kernels, threads and trap of the
  /// pass, with no progress calls and no tier counts, since a run may outlive those.
  Run with(Execution execution) const;

  struct State;

 private:
  friend class Network;
  friend class Plan;
  Run(std::shared_ptr<const State> state, const Execution& pass);
  Gradients scan(Symbol target, const Tensor* seed, const Symbols* wrt) const;

  std::shared_ptr<const State> state_;
  Execution execution_;
};

/// An entry lowered to a schedule that frees each value after its last use. Stateless and shareable.
class Plan {
 public:
  Run run(const Parameters& parameters, const Feeds& feeds = {}, const Execution& execution = {}) const;

  struct Step {
    NodeId node;
    std::vector<NodeId> released;  ///< once it is computed
  };
  const std::vector<Step>& steps() const;
  /// The most bytes that computed values hold at once, counting each as if it had storage of its own.
  std::int64_t peak_bytes() const;

  struct State;

 private:
  friend class Network;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace halfulp
