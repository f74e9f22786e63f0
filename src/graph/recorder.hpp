#pragma once

#include <memory>
#include <span>

#include <halfulp/graph.hpp>
#include <halfulp/tape.hpp>

namespace halfulp {

/// One reading of `Value` operations: record them, compute them now, or note what they read.
class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  virtual ~Recorder() = default;

  /// Where the symbols of its values are looked up.
  virtual const Graph& graph() const = 0;
  virtual Value constant(Tensor tensor) = 0;
  /// The value of a node of `graph()`.
  virtual Value value(NodeId id) = 0;
  /// Checks the operands, then has their recorder take the operation.
  static Value apply(std::shared_ptr<const Operation> operation, std::span<const Value> operands);

  /// Refuses values of two tapes.
  static void require_same(const Value& a, const Value& b);
  static Recorder& of(const Value& value) { return *value.recorder_; }
  /// True while the recipe or rule of a composite is being recorded.
  virtual bool is_recipe() const { return false; }
  /// Forgets the nodes from `size` on.
  virtual void truncate(NodeId /*size*/) noexcept {}
  /// Has the error name the node that is being recorded, if that has a label.
  virtual void blame(Error& /*error*/) const {}

 protected:
  virtual Value take(std::shared_ptr<const Operation> operation, std::span<const Value> operands,
                     TensorType result) = 0;

  Value make(std::optional<Symbol> symbol, std::optional<Tensor> tensor) {
    return {shared_from_this(), symbol, std::move(tensor)};
  }
  static const std::optional<Tensor>& tensor_of(const Value& value) { return value.tensor_; }
  static const std::optional<Symbol>& symbol_of(const Value& value) { return value.symbol_; }
};

/// The recorder behind a `Tape`.
class TapeRecorder final : public Recorder {
 public:
  explicit TapeRecorder(Conventions conventions);
  explicit TapeRecorder(const Graph& reopened);

  static TapeRecorder& of(const Tape& tape) { return tape.open(); }
  /// A tape for the recipe or a rule of a composite.
  static Tape for_recipe(Conventions conventions);

  const Graph& graph() const override { return *graph_; }
  Value constant(Tensor tensor) override;
  Value value(NodeId id) override { return make(graph_->symbol(id), std::nullopt); }
  bool is_recipe() const override { return is_recipe_; }
  void truncate(NodeId size) noexcept override;
  void blame(Error& error) const override;

  Value leaf(Node::Kind kind, std::string name, TensorType type, std::optional<Tensor> value);
  void name(NodeId id, std::string name);
  void output(NodeId id, std::string name);
  /// Gives a node another operation, which must be the same function of the same operands.
  void substitute(NodeId id, std::shared_ptr<const Operation> operation);
  std::shared_ptr<const Graph> seal();

  // What the nodes recorded from now on carry.
  std::shared_ptr<const Label> current_label;
  bool detached = false;

 private:
  Value take(std::shared_ptr<const Operation> operation, std::span<const Value> operands,
             TensorType result) override;
  Value append(Node node);
  void require_open() const;
  void require_unused(const std::string& name) const;

  std::shared_ptr<Graph> graph_;
  bool sealed_ = false;
  bool is_recipe_ = false;
};

/// Runs `record`, which may record several nodes beside `beside`. If it throws, they are all taken back, and
/// the error names the current label.
template <class Record>
auto atomically(const Value& beside, const Record& record) {
  Recorder& recorder = Recorder::of(beside);
  const NodeId size = recorder.graph().size();
  try {
    return record();
  } catch (Error& error) {
    recorder.truncate(size);
    recorder.blame(error);
    throw;
  } catch (...) {
    recorder.truncate(size);
    throw;
  }
}

template <class Record>
auto atomically(const Value& a, const Value& b, const Record& record) {
  Recorder::require_same(a, b);
  return atomically(a, record);
}

}  // namespace halfulp
