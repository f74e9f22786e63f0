#include "kernels/fused/floats.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include <boost/container/small_vector.hpp>

#include "kernels/elementwise/chunk_loader.hpp"
#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/half_floats.hpp"
#include "kernels/fused/floats_kernels.hpp"
#include "kernels/sums/scratch.hpp"
#include "spec/unary.hpp"
#include "tensor/buffer.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::fused {
namespace {

using elementwise::block;
using elementwise::ChunkLoader;
using elementwise::Kernel;
using elementwise::Source;
using std::int64_t;

template <class Element>
using SmallVector = boost::container::small_vector<Element, 32>;

/// Small enough that a recipe's live values fit the first-level cache.
constexpr int64_t float_tile_elements = 1024;
constexpr int64_t float_task_elements = 16384;
/// Fewer are not worth the setting up.
constexpr int64_t fewest_elements = 64;

bool is_narrow(DType dtype) { return is_floating(dtype) && dtype != f64; }

/// Recipes write the largest double for "the largest finite number".
std::optional<float> as_float(double constant) {
  using Limits = std::numeric_limits<float>;
  const double magnitude = std::abs(constant);
  if (magnitude == std::numeric_limits<double>::max()) return constant < 0 ? -Limits::max() : Limits::max();
  if (std::isnormal(constant) && (magnitude < Limits::min() || magnitude > Limits::max()))
    return std::nullopt;
  return static_cast<float>(constant);
}

/// For the nodes that are elementwise functions.
Kernel kernel_of(const Node& node, const FloatKernels& kernels) {
  return std::visit(Overloaded{[&](const primitive::Map& map) { return kernels.map(map.function); },
                               [&](const primitive::Zip& zip) { return kernels.zip(zip.function); },
                               [&](const primitive::Select&) { return kernels.select; },
                               [](const auto&) { return Kernel(); }},
                    node.action);
}

bool runs_in_floats(const Node& node, std::span<const Tensor> inputs, const FloatKernels& kernels) {
  return std::visit(
      Overloaded{[&](const Load& load) { return !is_integer(inputs[load.input].dtype()); },
                 [](const Constant& constant) { return as_float(constant.value).has_value(); },
                 [](const Round&) { return true; }, [](const Spread&) { return true; },
                 [](const ReduceRows& reduce) { return is_sum(reduce.kind) || is_extreme(reduce.kind); },
                 [&](const auto&) { return kernel_of(node, kernels) != nullptr; }},
      node.action);
}

/// Whether the node only compares or picks values that f32 holds, as those of ReLU do. Floats then give the
/// bits that doubles would.
bool is_exact_in_floats(const Node& node, std::span<const Tensor> inputs) {
  using primitive::Unary;
  return std::visit(
      Overloaded{
          [&](const Load& load) { return inputs[load.input].dtype() != f64; },
          [](const Constant& constant) { return as_float(constant.value) == constant.value; },
          [](const primitive::Map& map) { return map.function == Unary::neg || map.function == Unary::abs; },
          [](const primitive::Zip& zip) { return is_comparison(zip.function); },
          [](const primitive::Select&) { return true; }, [](const auto&) { return false; }},
      node.action);
}

/// Runs a region's code on tiles of rows, in one thread.
class FloatMachine {
 public:
  FloatMachine(const Region& region, std::span<const Tensor> inputs, std::span<const ChunkLoader> readers,
               int64_t tile_rows, Kernels kernels)
      : region_(region),
        code_(region.exact),
        inputs_(inputs),
        readers_(readers),
        target_(kernels),
        kernels_(float_kernels(kernels)),
        slot_size_(static_cast<int64_t>(elementwise::padded(tile_rows * region.columns) + block)),
        doubles_(2 * slot_size_),
        slots_(slot_size_ * (code_.slot_count + std::ssize(inputs))),
        constants_(static_cast<int64_t>(block * code_.nodes.size())),
        values_(code_.nodes.size()),
        held_(inputs.size()) {
    for (NodeId id = 0; id < code_.nodes.size(); ++id) {
      const auto* constant = std::get_if<Constant>(&code_.nodes[id].action);
      if (constant == nullptr) continue;
      std::fill_n(&constants_[id * block], block, *as_float(constant->value));
      values_[id] = Source::repeating(&constants_[id * block]);
    }
  }

  /// Returns whether all the results are finite. Only then are they of use.
  bool compute(int64_t first_row, int64_t rows, std::byte* result) {
    const int64_t per_row = code_.nodes[code_.result].per_row ? 1 : region_.columns;
    const auto count = static_cast<std::size_t>(rows * per_row);
    const DType dtype = region_.type.dtype;
    std::byte* out = result + first_row * per_row * size_of(dtype);
    for (NodeId id = 0; id < code_.nodes.size(); ++id) {
      const Node& node = code_.nodes[id];
      if (std::holds_alternative<Constant>(node.action)) continue;
      const bool in_place = id == code_.result && dtype == f32 && count % block == 0 &&
                            !std::holds_alternative<Spread>(node.action);
      values_[id] = value_of(node, first_row, rows, in_place ? reinterpret_cast<float*>(out) : slot(id));
    }
    const float* values = consecutive(values_[code_.result], count);
    if (!kernels_.all_finite(values, count)) return false;
    if (const Kernel cast = elementwise::half_casts(target_, dtype).from_f32; cast && count % block == 0) {
      const Source source{values};
      cast(&source, out, count);
    } else if (dtype != f32) {
      elementwise::widen(target_, f32, values, wide(), count);
      elementwise::narrow(target_, dtype, wide(), out, count);
    } else if (values != reinterpret_cast<float*>(out)) {
      std::copy_n(values, count, reinterpret_cast<float*>(out));
    }
    return true;
  }

 private:
  /// The part of an input that is in its slot.
  struct Held {
    int64_t phase = -1;
    std::size_t count = 0;
    Source value;
  };

  float* slot(NodeId id) const { return &slots_[code_.places[id] * slot_size_]; }
  double* wide() const { return doubles_.data(); }
  void* temporary() const { return &doubles_[slot_size_]; }

  const float* consecutive(Source x, std::size_t count) const {
    if (!x.repeats()) return x.at<float>(0);
    std::fill_n(static_cast<float*>(temporary()), count, *x.at<float>(0));
    return static_cast<float*>(temporary());
  }

  /// An input that is the same in every tile, as a norm's weight is, is read only once.
  Source read(std::size_t input, int64_t begin, std::size_t count) {
    const ChunkLoader& reader = readers_[input];
    Held& held = held_[input];
    const int64_t phase = begin % reader.period();
    if (held.phase == phase && held.count == count) return held.value;
    float* const place = &slots_[(code_.slot_count + input) * slot_size_];
    Source value{place};
    const DType dtype = inputs_[input].dtype();
    if (dtype == f32) {
      value = reader.elements(begin, count, place);
    } else if (const Kernel cast = elementwise::half_casts(target_, dtype).to_f32) {
      const Source halves = reader.elements(begin, count, temporary());
      cast(&halves, place, halves.repeats() ? block : count);
      value.index_mask = halves.index_mask;
    } else {
      const Source doubles = reader.doubles(target_, begin, count, wide(), temporary());
      elementwise::narrow(target_, f32, doubles.at(0), place,
                          doubles.repeats() ? block : elementwise::padded(count));
      value.index_mask = doubles.index_mask;
    }
    held = {phase, count, value};
    return value;
  }

  void round(DType dtype, Source x, float* place, std::size_t count) const {
    if (dtype == boolean) {
      static constexpr float zeros[block] = {};
      const Source operands[] = {x, Source::repeating(zeros)};
      return kernels_.zip(primitive::Binary::not_equal)(operands, place, count);
    }
    elementwise::widen(target_, f32, x.at<float>(0), wide(), count);
    elementwise::narrow(target_, dtype, wide(), temporary(), count);
    elementwise::widen(target_, dtype, temporary(), wide(), count);
    elementwise::narrow(target_, f32, wide(), place, count);
  }

  Source value_of(const Node& node, int64_t first_row, int64_t rows, float* place) {
    const int64_t columns = node.per_row ? 1 : region_.columns;
    const auto count = static_cast<std::size_t>(rows * columns);
    if (const auto* load = std::get_if<Load>(&node.action))
      return read(load->input, first_row * columns, count);

    Source operands[Node::most_operands];
    bool repeats = true;
    for (std::size_t k = 0; k < node.operands.size(); ++k) {
      operands[k] = values_[node.operands[k]];
      repeats = repeats && operands[k].repeats();
    }
    if (const auto* reduce = std::get_if<ReduceRows>(&node.action)) {
      kernels_.reduce_rows(reduce->kind, reduce->last_term, consecutive(operands[0], rows * region_.columns),
                           rows, region_.columns, place);
      return {place};
    }
    if (std::holds_alternative<Spread>(node.action)) {
      repeats = repeats || rows == 1;
      kernels_.spread_rows(operands[0], repeats ? 1 : rows, repeats ? block : columns, place);
    } else if (const auto* rounding = std::get_if<Round>(&node.action)) {
      round(rounding->dtype, operands[0], place, repeats ? block : count);
    } else {
      kernel_of(node, kernels_)(operands, place, repeats ? block : count);
    }
    return repeats ? Source::repeating(place) : Source{place};
  }

  const Region& region_;
  const Code& code_;
  std::span<const Tensor> inputs_;
  std::span<const ChunkLoader> readers_;
  Kernels target_;
  const FloatKernels& kernels_;
  int64_t slot_size_;
  sums::Scratch<double> doubles_;
  sums::Scratch<float> slots_;  // the code's, and then one for each input
  sums::Scratch<float> constants_;
  SmallVector<Source> values_;
  SmallVector<Held> held_;
};

/// Without rows to follow, a tile is a run of the broadcast inputs, if that has about the right length.
int64_t rows_of_float_tile(const Region& region, std::span<const ChunkLoader> readers) {
  int64_t run = region.rows;
  for (const ChunkLoader& reader : readers) run = std::min(run, reader.run_length());
  if (region.columns == 1 && run >= float_tile_elements / 4 && run <= 4 * float_tile_elements) return run;
  return std::clamp<int64_t>(float_tile_elements / region.columns, 1, region.rows);
}

}  // namespace

std::optional<Tensor> run_in_floats(const Region& region, std::span<const Tensor> inputs,
                                    const Context& context) {
  const FloatKernels& kernels = float_kernels(context.kernels);
  const auto can_run = [&](const Node& node) {
    return (context.fast || is_exact_in_floats(node, inputs)) && runs_in_floats(node, inputs, kernels);
  };
  if (!is_narrow(region.type.dtype) || region.rows * region.columns < fewest_elements ||
      !std::ranges::all_of(region.exact.nodes, can_run)) {
    return std::nullopt;
  }
  const std::vector<ChunkLoader> readers(inputs.begin(), inputs.end());
  const int64_t tile_rows = rows_of_float_tile(region, readers);
  TensorBuffer result(region.type);
  std::atomic<bool> finite = true;
  const auto compute = [&](int64_t first_tile, int64_t end_tile) {
    FloatMachine machine(region, inputs, readers, tile_rows, context.kernels);
    for (int64_t row = first_tile * tile_rows; row < end_tile * tile_rows && finite; row += tile_rows) {
      if (!machine.compute(row, std::min(tile_rows, region.rows - row), result.data())) finite = false;
    }
  };
  parallel_for((region.rows + tile_rows - 1) / tile_rows, float_task_elements / (tile_rows * region.columns),
               compute);
  return finite ? std::optional(std::move(result).finish()) : std::nullopt;
}

std::optional<Tensor> evaluate_in_floats(const Primitive& primitive, std::span<const Tensor> operands,
                                         const TensorType& result, const Context& context) {
  const auto* map = std::get_if<primitive::Map>(&primitive);
  const auto* zip = std::get_if<primitive::Zip>(&primitive);
  const bool is_costly = map != nullptr ? spec::record_of(map->function).speed != spec::Speed::basic
                                        : zip != nullptr && zip->function == primitive::Binary::pow;
  // The caller computes what a broadcast repeats only once.
  if (!is_costly || !is_narrow(result.dtype) || operands[0].size() < fewest_elements ||
      std::ranges::count(operands[0].strides(), 0) > 0) {
    return std::nullopt;
  }
  const std::vector<Node> nodes = map != nullptr ? std::vector<Node>{{Load{0}}, {*map, {0}}}
                                                 : std::vector<Node>{{Load{0}}, {Load{1}}, {*zip, {0, 1}}};
  return run_in_floats({operands[0].size(), 1, result, Code(nodes, nodes.size() - 1)}, operands, context);
}

}  // namespace halfulp::kernels::fused
