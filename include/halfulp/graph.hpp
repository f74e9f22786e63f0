#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <halfulp/primitive.hpp>
#include <halfulp/value.hpp>

namespace halfulp {

class Composite;

/// What a node computes: a primitive or a composite.
class Operation {
 public:
  virtual ~Operation() = default;
  virtual std::string_view name() const = 0;
  /// The shape rule. Refuses operands that do not fit.
  virtual TensorType result_type(std::span<const Value> operands) const = 0;
  /// False for an index, a condition and the like: the operand is then no ancestor.
  virtual bool has_cotangent(std::size_t operand) const = 0;
  /// The derivative rule: one operand's share of the result's cotangent. Empty if it is to be derived from
  /// the recipe. The rule's read set is whichever operands it computes with.
  virtual std::optional<Value> closed_form(std::size_t operand, const Value& cotangent,
                                           std::span<const Value> operands) const = 0;

  /// Exactly one of these is not null.
  virtual const Primitive* primitive() const { return nullptr; }
  virtual const Composite* composite() const { return nullptr; }
};

/// Where a node came from, such as an ONNX node's name and operator, or a module's path and class.
struct Label {
  std::string name;
  std::string kind;
};

struct Node {
  enum class Kind : std::uint8_t { constant, parameter, input, operation };

  Kind kind;
  TensorType type;
  /// A constant's value, a parameter's initial value or an input's default.
  std::optional<Tensor> value;
  std::shared_ptr<const Operation> operation;
  std::vector<NodeId> operands;        ///< earlier nodes
  bool detached = false;               ///< recorded under `Tape::no_grad`
  std::shared_ptr<const Label> label;  ///< shared by the nodes of one `Tape::label` scope; may be null
};

/// The nodes of a tape or a network in recording order, for code that inspects them.
class Graph {
 public:
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& node(NodeId id) const { return nodes_.at(id); }
  const Conventions& conventions() const { return conventions_; }

  /// Refuses a symbol of another network, or one recorded later.
  NodeId id_of(Symbol symbol) const;
  bool contains(Symbol symbol) const;
  Symbol symbol(NodeId id) const;

  /// A node may have several names.
  const std::map<std::string, NodeId, std::less<>>& names() const { return names_; }
  /// Refuses an unknown name.
  NodeId named(std::string_view name) const;
  /// The node's first name; empty if it has none.
  std::string_view name_of(NodeId id) const;
  /// For a message: the label, else the name, else the operation and the node's number.
  std::string describe(NodeId id) const;

  const std::vector<NodeId>& parameters() const { return parameters_; }
  const std::vector<NodeId>& inputs() const { return inputs_; }
  const std::vector<std::string>& outputs() const { return outputs_; }

  /// Whether a cotangent of node `id` passes to its operand number `operand`.
  bool passes_cotangent(NodeId id, std::size_t operand) const;
  /// For each node, whether any of `roots` is computed from it. A root counts.
  std::vector<bool> needed_for(std::span<const NodeId> roots) const;
  /// Whether both are, or are reopenings of, one tape's graph.
  bool is_related_to(const Graph& other) const { return family_ == other.family_; }

 private:
  friend class TapeRecorder;

  /// The nodes from `first` to the next segment were recorded by one opening of the tape.
  struct Segment {
    std::uint64_t origin;
    NodeId first;
  };
  std::uint64_t origin_of(NodeId id) const;

  std::deque<Node> nodes_;
  std::uint64_t family_ = 0;
  std::vector<Segment> lineage_;
  Conventions conventions_;
  std::map<std::string, NodeId, std::less<>> names_;
  std::map<NodeId, std::string> first_names_;
  std::vector<NodeId> parameters_;
  std::vector<NodeId> inputs_;
  std::vector<std::string> outputs_;
};

}  // namespace halfulp
