#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include <halfulp/primitive.hpp>

// Which operand elements make each result element: the part of a primitive's meaning that every numerics
// shares. Positions are row-major.
namespace halfulp::spec {

struct Element {
  std::size_t operand;
  std::int64_t position;
};

/// Each result element comes from the operands' elements at its own position.
struct Elementwise {};

/// Each result element is a copy of one operand element.
struct Moved {
  std::function<Element(std::int64_t position)> source;
};

/// Each result element combines a group of operand elements.
struct Grouped {
  primitive::Reduction kind;
  /// Replaces `group` with the members, in ascending order.
  std::function<void(std::int64_t position, std::vector<Element>& group)> members;
  /// Pooling names a member by its position in a plane of this size. With 0, by its place in the group.
  std::int64_t plane = 0;

  std::int64_t index_of(std::span<const Element> group, std::size_t place) const {
    return plane > 0 ? group[place].position % plane : static_cast<std::int64_t>(place);
  }
};

/// Positions in the first and the second operand.
struct Factors {
  std::int64_t first, second;
};

/// Each result element is a sum of products, plus the third operand's element if there is one.
struct Contracted {
  /// Replaces `products` with the terms. Channels or batches vary slowest, taps or positions fastest.
  std::function<void(std::int64_t position, std::vector<Factors>& products)> terms;
};

/// Each line of the result along one axis comes from the same line of the operand.
struct Lines {
  std::int64_t count, length;
  std::int64_t spacing;  ///< between neighbours in a line
  bool reversed = false;

  std::int64_t position(std::int64_t line, std::int64_t place) const {
    return (line / spacing * length + (reversed ? length - 1 - place : place)) * spacing + line % spacing;
  }
};

using Structure = std::variant<Elementwise, Moved, Grouped, Contracted, Lines>;

struct Signature {
  std::vector<Shape> operands;
  Shape result;
  std::optional<Tensor> index;  ///< the second operand of a `Gather` or a `Scatter`
};

template <class... Kinds>
bool is_any_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

inline bool takes_index(const Primitive& of) { return is_any_of<primitive::Gather, primitive::Scatter>(of); }
Signature signature_of(const Primitive& primitive, std::span<const Tensor> operands, const Shape& result);

/// Throws `ValueError` for the first index that is out of range.
Structure structure_of(const Primitive& primitive, const Signature& signature);

// The parts of `structure_of` for sliding windows.
Structure structure_of(const primitive::Conv& conv, const Signature& signature);
Structure structure_of(const primitive::MaxPool& pool, const Signature& signature);
Structure structure_of(const primitive::Unfold& unfold, const Signature& signature);
Structure structure_of(const primitive::Fold& fold, const Signature& signature);

}  // namespace halfulp::spec
