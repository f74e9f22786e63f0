#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include <halfulp/recipe.hpp>
#include <halfulp/tape.hpp>

#include "onnx/format/model.hpp"
#include "onnx/import/known_values.hpp"

namespace halfulp::onnx {

/// An ONNX sequence. Copies share their tensors, so that a loop that appends to one takes linear time.
class Sequence {
 public:
  Sequence(Values tensors) : size_(tensors.size()), tensors_(std::make_shared<Values>(std::move(tensors))) {}

  std::int64_t size() const { return static_cast<std::int64_t>(size_); }
  const Value& operator[](std::int64_t position) const { return (*tensors_)[position]; }
  Values tensors() const { return {tensors_->begin(), tensors_->begin() + size()}; }
  Sequence appended(const Value& tensor) const;

 private:
  std::size_t size_;
  std::shared_ptr<Values> tensors_;  // may go on past `size_`, for a longer sequence
};

/// What an ONNX name stands for: nothing (an absent input), a tensor, or a sequence.
using Item = std::variant<std::monostate, Value, Sequence>;
using Items = std::vector<Item>;

/// The most steps that are unrolled for a model's loops, or for one node.
inline constexpr std::int64_t unroll_limit = 1 << 20;

/// One graph or function body, while it is being recorded.
struct Scope {
  std::int64_t opset;
  const Scope* outer = nullptr;
  /// The attributes of the node that called the enclosing function.
  const AttributeMap* arguments = nullptr;
  /// What the names of its tensors start with in the network.
  std::string prefix;
  std::int64_t depth = 0;
  bool repeated = false;  ///< inside a loop
  std::unordered_map<std::string, Item> items;

  const Item& find(const std::string& name) const;
};

class Site;

/// Records one model at one set of inputs.
class Importer {
 public:
  /// `types` has every input that is to be one. Those in `baked` take their values from `given`. `replaced`
  /// stand in for initializers.
  Importer(const ModelData& model, const std::map<std::string, TensorType>& types, const NamedTensors& given,
           const std::set<std::string>& baked, const Conventions& conventions, NamedTensors replaced = {});

  /// The inputs and parameters whose values were looked at.
  const std::set<std::string>& consulted() const { return known_.consulted(); }
  /// The names of the initializers that were recorded, and for each whether it is a parameter.
  const std::map<std::string, bool>& initializers() const { return initializers_; }
  Network seal() && { return std::move(tape_).seal(); }

  Value constant(Tensor tensor) { return tape_.constant(std::move(tensor)); }
  /// Computes a recorded value now, from the inputs given and the initial parameters.
  Tensor value_of(const Value& value, const std::string& decider) { return known_.of(value, decider); }
  /// Records a nested graph in `scope`, and gives its outputs.
  Items call(const GraphData& graph, Scope scope, const Items& arguments);

 private:
  void record_nodes(const GraphData& graph, Scope& scope);
  void record_node(const NodeData& node, Scope& scope);
  Items call_function(const FunctionData& function, const NodeData& node, const Scope& caller);
  /// Empty unless it is one of format/own_functions.hpp.
  std::optional<Value> call_own_function(const Site& site);
  Value initializer(const NamedTensor& stored, const Scope& scope);
  /// Whether a tensor of `scope` may have this name in the network.
  bool is_free(const std::string& name, const Scope& scope) const;

  const ModelData& model_;
  NamedTensors replaced_;
  Tape tape_;
  KnownValues known_;
  std::set<std::string_view> main_names_, output_names_;
  std::map<std::string, bool> initializers_;
  std::map<std::string, Recipe> recipes_;
  std::int64_t unrolled_ = 0;
};

}  // namespace halfulp::onnx
