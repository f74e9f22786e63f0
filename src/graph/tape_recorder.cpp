#include <algorithm>
#include <atomic>

#include <fmt/core.h>

#include <halfulp/limits.hpp>

#include "graph/recorder.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

std::uint64_t new_origin() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

TapeRecorder::TapeRecorder(Conventions conventions) : graph_(std::make_shared<Graph>()) {
  graph_->conventions_ = conventions;
  graph_->family_ = new_origin();
  graph_->lineage_.push_back({graph_->family_, 0});
}

TapeRecorder::TapeRecorder(const Graph& reopened) : graph_(std::make_shared<Graph>(reopened)) {
  graph_->lineage_.push_back({new_origin(), graph_->size()});
}

Tape TapeRecorder::for_recipe(Conventions conventions) {
  Tape tape(conventions);
  tape.recorder_->is_recipe_ = true;
  return tape;
}

void TapeRecorder::substitute(NodeId id, std::shared_ptr<const Operation> operation) {
  require_open();
  graph_->nodes_.at(id).operation = std::move(operation);
}

void TapeRecorder::require_open() const {
  if (sealed_) throw UsageError("the tape is sealed; reopen its network to record more");
}

void TapeRecorder::require_unused(const std::string& name) const {
  if (name.empty()) throw NameError("a name cannot be empty");
  if (graph_->names_.contains(name)) {
    throw NameError(fmt::format("another value is named {} already; choose a new name", in_quotes(name)));
  }
}

Value TapeRecorder::append(Node node) {
  require_open();
  if (const std::int64_t most = limits().nodes; graph_->size() >= most) {
    throw LimitError(
        fmt::format("the network is past the limit of {} nodes; raise the limit if it is meant", most));
  }
  node.label = current_label;
  graph_->nodes_.push_back(std::move(node));
  return value(graph_->size() - 1);
}

Value TapeRecorder::constant(Tensor tensor) { return append({Node::Kind::constant, tensor.type(), tensor}); }

Value TapeRecorder::leaf(Node::Kind kind, std::string name, TensorType type, std::optional<Tensor> value) {
  require_unused(name);
  element_count(type.shape);
  const NodeId id = graph_->size();
  Value leaf = append({kind, std::move(type), std::move(value)});
  (kind == Node::Kind::parameter ? graph_->parameters_ : graph_->inputs_).push_back(id);
  this->name(id, std::move(name));
  return leaf;
}

Value TapeRecorder::take(std::shared_ptr<const Operation> operation, std::span<const Value> operands,
                         TensorType result) {
  std::vector<NodeId> ids;
  ids.reserve(operands.size());
  for (const Value& operand : operands) ids.push_back(graph_->id_of(operand));
  return append({Node::Kind::operation, std::move(result), std::nullopt, std::move(operation), std::move(ids),
                 detached});
}

void TapeRecorder::truncate(NodeId size) noexcept {
  if (size >= graph_->size()) return;
  while (graph_->size() > size) graph_->nodes_.pop_back();
  // A new origin, so that a symbol of a forgotten node cannot name the node that takes its place.
  while (!graph_->lineage_.empty() && graph_->lineage_.back().first >= size) graph_->lineage_.pop_back();
  graph_->lineage_.push_back({new_origin(), size});
}

void TapeRecorder::blame(Error& error) const {
  if (current_label) error.name_node(current_label->name);
}

void TapeRecorder::name(NodeId id, std::string name) {
  require_unused(name);
  graph_->first_names_.emplace(id, name);
  graph_->names_.emplace(std::move(name), id);
}

void TapeRecorder::output(NodeId id, std::string name) {
  const auto found = graph_->names_.find(name);
  std::vector<std::string>& outputs = graph_->outputs_;
  if (found == graph_->names_.end() || found->second != id) {
    this->name(id, name);
  } else if (std::find(outputs.begin(), outputs.end(), name) != outputs.end()) {
    return;
  }
  outputs.push_back(std::move(name));
}

std::shared_ptr<const Graph> TapeRecorder::seal() {
  sealed_ = true;
  return graph_;
}

}  // namespace halfulp
