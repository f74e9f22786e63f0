#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp {

class Graph;
class Recorder;

/// A node's place in recording order.
using NodeId = std::uint32_t;

/// The detached name of a recorded value. It holds in the network that recorded it and in its reopenings.
class Symbol {
 public:
  friend bool operator==(const Symbol&, const Symbol&) = default;

 private:
  friend class Graph;
  Symbol(std::uint64_t origin, NodeId id) : origin_(origin), id_(id) {}
  std::uint64_t origin_;
  NodeId id_;
};
using Symbols = std::vector<Symbol>;

/// Whose gradients to give where no derivative exists.
enum class Kinks : std::uint8_t { pytorch, jax };

struct Conventions {
  Kinks kinks = Kinks::pytorch;
  /// A zero cotangent times an infinite or NaN slope gives zero, so an unselected branch cannot leak a NaN.
  bool zero_annihilates = false;
  friend bool operator==(const Conventions&, const Conventions&) = default;
};

/// What operations take and give. On a tape they record a node; inside `backward` they compute at once.
/// After its tape is sealed, a value still gives its type and its symbol.
class Value {
 public:
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  std::int64_t rank() const { return static_cast<std::int64_t>(shape().size()); }
  std::int64_t size() const { return element_count(shape()); }
  /// The axis may count from the end.
  std::int64_t extent(std::int64_t axis) const;
  const Conventions& conventions() const;

  /// A constant on this value's tape.
  Value constant(Tensor tensor) const;

  Symbol symbol() const;
  operator Symbol() const { return symbol(); }

 private:
  friend class Recorder;
  Value(std::shared_ptr<Recorder> recorder, std::optional<Symbol> symbol, std::optional<Tensor> tensor)
      : recorder_(std::move(recorder)), symbol_(symbol), tensor_(std::move(tensor)) {}

  std::shared_ptr<Recorder> recorder_;
  std::optional<Symbol> symbol_;
  std::optional<Tensor> tensor_;
};
using Values = std::vector<Value>;

}  // namespace halfulp
