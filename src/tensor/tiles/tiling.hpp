#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "tensor/tiles/box.hpp"

namespace halfulp {

/// A plan to compute a graph without holding its large values. A step that reads them is computed tile by
/// tile, each tile from the boxes of them that it needs. Attention's scores are such a value.
class Tiling {
 public:
  using Id = std::uint32_t;

  struct Step {
    enum class Kind : std::uint8_t {
      given,        ///< any box of it can be read
      primitive,    ///< has `primitive`
      elementwise,  ///< some other operation, on operands of its own shape
      indivisible,  ///< some other operation, which is computed whole
    };
    Kind kind;
    TensorType type;
    std::vector<Id> operands;  ///< earlier steps
    const Primitive* primitive = nullptr;
    /// What an element costs in memory, where the usual one costs 1.
    double weight = 1;
  };

  /// One walk over the tiles of a step.
  struct Pass {
    /// That step is the last. The others have its shape, and come out on the way.
    std::vector<Id> outputs;
    /// From its whole shape down to that of a tile, each with one extent halved.
    std::vector<Shape> shapes;
    /// Of all the values that its tiles compute.
    double elements = 0;
  };

  struct Tile {
    struct Whole {};  ///< a box of a step that is given, or has been computed whole
    struct Own {};    ///< the operation of an elementwise step
    struct Step {
      std::variant<Whole, Own, Primitive, Tensor> source;
      std::vector<Id> operands;  ///< earlier steps of the tile
      TensorType type;
      /// The step that it serves, and the box of that step that it holds, if it holds one.
      Id origin;
      std::optional<Box> box;
    };
    std::vector<Step> steps;
    std::vector<Id> outputs;
  };

  /// A value is large if its weighted elements are more than `most`. A tile has half of that, if it can.
  Tiling(std::vector<Step> steps, const std::vector<Id>& results, double most);

  /// Whether the step is computed in its turn, by itself or by a pass. What else is needed lies in passes.
  bool has_turn(Id id) const { return computed_at_[id] == id; }
  /// Null if the step is computed at once.
  const Pass* pass_of(Id id) const;
  Tile tile(const Pass& pass, const Box& box) const;

 private:
  struct Traits {
    double size = 0;  ///< weighted
    bool is_large = false;
    /// It only rearranges what is given.
    bool is_view = false;
    /// It follows from a large product through large values, so to repeat it is slow.
    bool is_costly = false;
    /// Tiles may compute boxes of it.
    bool may_be_tiled = false;
    /// Steps since a large computed value, and the longest chain of steps that a tile could follow from here.
    int distance = 0, chain = 0;
    /// Of computing it whole, once that was asked.
    std::optional<double> work;
  };
  class Recording;
  struct Probe;

  void study();
  Probe probe(Id root, const Shape& shape, bool is_final) const;
  /// Adds the cost of what the tiles read whole.
  Probe with_passes_before(Probe tiles);
  /// The shapes of a `Pass`. Each takes the least work of those that save memory.
  std::vector<Shape> halvings(Id root);
  void plan(Id root, bool is_result);

  std::vector<Step> steps_;
  double most_;
  std::vector<Traits> traits_;
  /// For each step that is held whole, the step in whose turn it is computed.
  std::vector<std::optional<Id>> computed_at_;
  /// How many passes compute it.
  std::vector<int> repeats_;
  std::map<Id, Pass> passes_;
};

}  // namespace halfulp
