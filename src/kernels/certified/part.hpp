#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "kernels/certified/selection.hpp"
#include "tensor/program.hpp"

namespace halfulp::kernels::certified {

/// The steps that compute a selection of a program's result, from as little of each value as they need. No
/// sum is split, and each element is the same expression as in the whole.
class Part {
 public:
  /// The points of `selection` are distinct.
  Part(const Program& whole, std::span<const Tensor> operands, Selection selection);

  const Program& program() const { return program_; }
  /// Copies what is not a view.
  std::vector<Tensor> operands() const;
  /// The elements of all its values.
  double work() const;

 private:
  using Id = std::uint32_t;
  using Points = const Selection*;
  class Rules;

  Points points(std::vector<Shape> coordinates, const Shape& whole);
  Id add(Primitive primitive, std::vector<Id> operands, TensorType type);
  const Shape& shape(Id made) const { return program_.steps[made].type.shape; }

  /// Step `id` of the whole, at points that are distinct or may not be.
  Id distinct(Id id, Points wanted);
  Id any(Id id, Points wanted);
  /// The same, from the distinct points along only the axes that are `kept`.
  Id picked(Id id, Points wanted, const std::vector<bool>& kept);
  Id gathered(Id made, const Selection& selection);
  Id with_carrier(Id made, std::optional<std::size_t> from, std::optional<std::size_t> to);
  /// For a step that only rearranges or widens an operand or a constant, that tensor.
  const std::optional<Tensor>& view(Id id);

  const Program& whole_;
  std::span<const Tensor> given_;
  Program program_;
  std::vector<std::pair<Tensor, Points>> sources_;
  std::set<Selection> selections_;
  std::map<std::pair<Id, Points>, Id> made_;
  std::map<Id, std::optional<Tensor>> views_;
};

}  // namespace halfulp::kernels::certified
