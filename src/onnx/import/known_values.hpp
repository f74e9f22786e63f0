#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include <halfulp/tape.hpp>

namespace halfulp::onnx {

/// The values that decide a shape, an axis or a branch, computed while a network is being recorded.
///
/// A later run may give other inputs or parameters, for which the recorded network is not the model. So each
/// decision that depends on them is also recorded as a test, which fails such a run.
class KnownValues {
 public:
  /// `given` has the values of the inputs that have no default.
  KnownValues(Tape& tape, const NamedTensors& given) : tape_(tape), given_(given) {}

  /// `decider` names the node that needs it.
  Tensor of(const Value& value, const std::string& decider);
  /// The inputs and parameters whose values were looked at.
  const std::set<std::string>& consulted() const { return consulted_; }

  std::size_t test_count() const { return test_count_; }
  /// `x`, as a value that no run can compute without passing all the tests so far.
  Value guarded(const Value& x) const;

 private:
  struct Known {
    Tensor tensor;
    bool may_change;
  };
  const Known& computed(NodeId root);
  Known leaf(NodeId id);
  /// A bool of rank 0.
  Value is_still(const Value& value, const Tensor& tensor);

  Tape& tape_;
  const NamedTensors& given_;
  std::unordered_map<NodeId, Known> known_;
  std::set<std::string> consulted_;
  std::optional<Value> leaves_unchanged_, tests_passed_;
  std::size_t test_count_ = 0;
};

}  // namespace halfulp::onnx
