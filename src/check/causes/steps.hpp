#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "check/budget/arrays.hpp"
#include "check/regions/regions.hpp"
#include "check/shape/errors.hpp"

namespace halfulp::checking {

/// A region as the primitives that a backend would run, in f64 and without its casts. It predicts the error
/// of a fault by running again with some steps computed otherwise.
class Steps {
 public:
  struct Step {
    std::optional<Primitive> primitive;  ///< empty for a constant, a leaf or a cut
    std::vector<std::size_t> operands, readers;
    /// A large leaf keeps its dtype, and so do its views.
    Tensor value;
    /// The model's node that it belongs to, and the innermost composite there.
    std::string node, composite;
    /// Of the model's tensor, if it is one and has a name.
    std::string name;
    /// It is a tensor of the model, and no step inside a composite.
    bool is_tensor = false;
    bool follows_floats = false;

    bool is_float() const { return is_floating(value.dtype()); }
    template <class Kind>
    const Kind* as() const {
      return primitive ? std::get_if<Kind>(&*primitive) : nullptr;
    }
  };

  /// Empty if all its values together would take too much memory.
  static std::optional<Steps> of(const Regions& regions, NodeId node, const CheckOptions& options);

  /// Each follows its operands, and the last is the result.
  const std::vector<Step>& all() const { return steps_; }
  const Arrays& arrays() const { return arrays_; }
  /// Of one whole run, in operations on an element.
  double work() const { return work_; }

  using Compute = std::function<Tensor(const Step& step, std::vector<Tensor> operands)>;
  Tensor computed(const Step& step, std::span<const Tensor> operands) const;
  /// How the result changes if the steps `at`, which ascend, are computed `instead`. Branches on floats stay.
  Elements change(const std::vector<std::size_t>& at, const Compute& instead) const;

  /// A change to some steps that can be made to any part of them.
  struct Alteration {
    /// They ascend.
    std::vector<std::size_t> at;
    /// Which of their operands is changed. If none, their own value is.
    std::optional<std::size_t> operand;
    /// Of `part`, which stands in that `box` of the `whole` tensor.
    std::function<Tensor(const Tensor& whole, const Box& box, const Tensor& part)> altered;
  };
  Elements change(const Alteration& alteration) const;
  /// A part of the result that takes a small share of a run, if a run is long and there is such a part.
  const std::optional<Box>& probe() const { return probe_; }
  Elements change_in_probe(const Alteration& alteration) const;

 private:
  explicit Steps(const Arrays& arrays) : arrays_(arrays) {}

  Arrays arrays_;
  std::vector<Step> steps_;
  double work_ = 0;
  std::optional<Box> probe_;
};

}  // namespace halfulp::checking
