#include "kernels/fused/region.hpp"

#include <algorithm>
#include <utility>

#include <boost/container/small_vector.hpp>

#include "kernels/elementwise/chunk_loader.hpp"
#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/estimates.hpp"
#include "kernels/elementwise/tiers.hpp"
#include "kernels/fused/rows.hpp"
#include "kernels/sums/scratch.hpp"
#include "tensor/buffer.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace elementwise;
using std::int64_t;

/// Small enough that a recipe's live values fit the first-level cache.
constexpr int64_t tile_elements = 768;
constexpr int64_t task_elements = 8192;
/// Redoing this many elements costs about as much as starting another range of rows.
constexpr int64_t redo_gap = 32;

/// Whether a node's value is the same throughout the tile. Derivative rules get constants, such as the
/// exponent of x³, as operands, and test them for cases that seldom apply.
bool repeats(const Node& node, const Source* operands) {
  const auto is_zero = [](const Source& x) { return x.repeats() && *x.at(0) == 0; };
  if (std::holds_alternative<primitive::Select>(node.action)) {
    return operands[0].repeats() && operands[is_zero(operands[0]) ? 2 : 1].repeats();
  }
  if (const auto* zip = std::get_if<primitive::Zip>(&node.action)) {
    return (operands[0].repeats() && operands[1].repeats()) ||
           (zip->function == primitive::Binary::bit_and && (is_zero(operands[0]) || is_zero(operands[1])));
  }
  return (std::holds_alternative<primitive::Map>(node.action) ||
          std::holds_alternative<Round>(node.action)) &&
         operands[0].repeats();
}

/// Reads a region's inputs. One that is the same in every tile, as a norm's weight is, is widened only once.
class Inputs {
 public:
  Inputs(std::span<const ChunkLoader> readers, int64_t tile_size, int64_t slot_size)
      : readers_(readers),
        tile_size_(tile_size),
        slot_size_(slot_size),
        memory_(slot_size *
                std::ranges::count_if(readers, [this](const ChunkLoader& x) { return recurs(x); })),
        held_(readers.size()) {}

  Source read(Kernels kernels, std::size_t input, int64_t begin, std::size_t count, double* buffer,
              double* temporary) {
    const ChunkLoader& reader = readers_[input];
    if (std::cmp_not_equal(count, tile_size_) || !recurs(reader) || begin % reader.period() != 0) {
      return reader.doubles(kernels, begin, count, buffer, temporary);
    }
    Source& held = held_[input];
    if (held.data == nullptr)
      held = reader.doubles(kernels, 0, count, &memory_[slot_size_ * used_++], temporary);
    return held;
  }

 private:
  bool recurs(const ChunkLoader& reader) const {
    return reader.period() <= tile_size_ && tile_size_ % reader.period() == 0;
  }

  std::span<const ChunkLoader> readers_;
  int64_t tile_size_, slot_size_, used_ = 0;
  sums::Scratch<double> memory_;
  boost::container::small_vector<Source, 6> held_;
};

/// Runs a region's code on ranges of rows, in one thread.
class Machine {
 public:
  Machine(const Region& region, std::span<const ChunkLoader> readers, int64_t tile_rows, std::byte* result,
          const Context& context)
      : region_(region),
        estimating_(context.fast ? region.unchecked : region.first_tier),
        result_(result),
        context_(context),
        results_per_row_(region.exact.nodes[region.exact.result].per_row ? 1 : region.columns),
        slot_size_(static_cast<int64_t>(padded(tile_rows * region.columns) + block)),
        slots_(slot_size_ *
               (1 + std::max(region.exact.slot_count, estimating_ ? estimating_->slot_count : 0))),
        inputs_(readers, tile_rows * region.columns, slot_size_) {}

  void compute(int64_t first_row, int64_t rows) {
    if (!estimating_) return compute_exactly(first_row, rows);
    const Code& code = *estimating_;
    execute(code, first_row, rows);
    const auto count = static_cast<std::size_t>(rows * results_per_row_);
    const double* more_bounds = code.more_bounds ? consecutive(code, *code.more_bounds, count) : nullptr;
    const sums::Scratch<std::uint32_t> misses(static_cast<int64_t>(count));
    const std::size_t missed =
        narrow_if_decided(context_.kernels, region_.type.dtype, consecutive(code, code.result, count),
                          code.bound, more_bounds, results_from(first_row), count, misses.data());
    int64_t settled = rows;
    for (std::size_t k = 0; k < missed;) {
      const int64_t first = misses[k] / results_per_row_;
      int64_t last = first;
      for (; k < missed && (misses[k] / results_per_row_ - last) * region_.columns <= redo_gap; ++k) {
        last = misses[k] / results_per_row_;
      }
      compute_exactly(first_row + first, last - first + 1);
      settled -= last - first + 1;
    }
    if (context_.tiers != nullptr) context_.tiers->first += settled * results_per_row_;
  }

 private:
  std::byte* results_from(int64_t row) const {
    return result_ + row * results_per_row_ * size_of(region_.type.dtype);
  }
  double* temporary() const { return slots_.data(); }
  double* slot(const Code& code, NodeId id) const {
    return slots_.data() + (1 + code.places[id]) * slot_size_;
  }

  /// Changes no value: a node that repeats fills only the first block of its slot.
  const double* consecutive(const Code& code, NodeId id, std::size_t count) const {
    return spread(values_[id], count,
                  std::holds_alternative<Constant>(code.nodes[id].action) ? temporary() : slot(code, id));
  }

  void compute_exactly(int64_t first_row, int64_t rows) {
    const Code& code = region_.exact;
    execute(code, first_row, rows);
    const auto count = static_cast<std::size_t>(rows * results_per_row_);
    narrow(context_.kernels, region_.type.dtype, consecutive(code, code.result, count),
           results_from(first_row), count);
  }

  void execute(const Code& code, int64_t first_row, int64_t rows) {
    values_.resize(code.nodes.size());
    for (NodeId id = 0; id < code.nodes.size(); ++id) {
      const bool constant = std::holds_alternative<Constant>(code.nodes[id].action);
      values_[id] = constant ? Source::repeating(code.constants[code.places[id]].data())
                             : value_of(code, id, first_row, static_cast<std::size_t>(rows));
    }
  }

  Source value_of(const Code& code, NodeId id, int64_t first_row, std::size_t rows) {
    const Node& node = code.nodes[id];
    const Kernels kernels = context_.kernels;
    const auto columns = static_cast<std::size_t>(region_.columns);
    std::size_t count = node.per_row ? rows : rows * columns;
    double* const place = slot(code, id);
    Source operands[Node::most_operands];
    for (std::size_t k = 0; k < node.operands.size(); ++k) operands[k] = values_[node.operands[k]];
    const auto whole_rows = [&] { return consecutive(code, node.operands[0], rows * columns); };

    Source value{place};
    if (repeats(node, operands)) {
      value = Source::repeating(place);
      count = block;
    }
    std::visit(
        Overloaded{
            [](const Constant&) {},
            [&](const Load& load) {
              const int64_t begin = node.per_row ? first_row : first_row * region_.columns;
              value = inputs_.read(kernels, load.input, begin, count, place, temporary());
            },
            [&](const primitive::Map& map) {
              if (const Kernel basic = basic_kernel(kernels, map.function))
                return basic(operands, place, count);
              round_function(map.function, operands[0], f64, place, count, context_);
            },
            [&](const primitive::Zip& zip) {
              if (const Kernel basic = inner_kernel(kernels, zip.function))
                return basic(operands, place, count);
              round_function(zip.function, operands[0], operands[1], f64, place, count, context_);
            },
            [&](const primitive::Select&) { select_kernel(kernels)(operands, place, count); },
            [&](const Round& round) {
              narrow(kernels, round.dtype, operands[0].at(0), temporary(), count);
              widen(kernels, round.dtype, temporary(), place, count);
            },
            [&](const Spread&) {
              if (rows == 1) value = Source::repeating(place);
              spread_rows(kernels, operands[0], rows, rows == 1 ? block : columns, place);
            },
            [&](const ReduceRows& reduce) {
              reduce_rows(kernels, reduce, whole_rows(), rows, columns, place);
            },
            [&](const Estimated& of) { estimate_of(kernels, of.function).kernel(operands, place, count); },
            [&](const Guarded& of) { guarded_kernel(kernels, of.function)(operands, place, count); },
            [&](const PlainSum& sum) { add_rows_plainly(kernels, sum, whole_rows(), rows, columns, place); },
            [&](const RelativeBound&) { relative_bound_kernel(kernels)(operands, place, count); }},
        node.action);
    return value;
  }

  const Region& region_;
  const std::optional<Code>& estimating_;
  std::byte* result_;
  const Context& context_;
  int64_t results_per_row_;
  int64_t slot_size_;
  sums::Scratch<double> slots_;  // the first is for temporaries
  Inputs inputs_;
  boost::container::small_vector<Source, 64> values_;
};

/// Without rows to follow, tiles follow the runs of the broadcast inputs, if those are long enough.
int64_t rows_of_tile(const Region& region, std::span<const ChunkLoader> readers) {
  int64_t run = region.rows;
  for (const ChunkLoader& reader : readers) run = std::min(run, reader.run_length());
  if (region.columns == 1 && run < region.rows && run >= tile_elements / 4) {
    for (int64_t parts = 1 + run / (2 * tile_elements); run / parts >= tile_elements / 4; ++parts) {
      if (run % parts == 0) return run / parts;
    }
  }
  return std::clamp<int64_t>(tile_elements / region.columns, 1, region.rows);
}

}  // namespace

Tensor run(const Region& region, std::span<const Tensor> inputs, const Context& context) {
  boost::container::small_vector<ChunkLoader, 6> readers;
  for (const Tensor& input : inputs) readers.emplace_back(input);
  TensorBuffer result(region.type);

  const std::span<const ChunkLoader> all_readers(readers.data(), readers.size());
  const int64_t tile_rows = rows_of_tile(region, all_readers);
  const auto compute = [&](int64_t first_tile, int64_t end_tile) {
    Machine machine(region, all_readers, tile_rows, result.data(), context);
    for (int64_t row = first_tile * tile_rows; row < end_tile * tile_rows; row += tile_rows) {
      machine.compute(row, std::min(tile_rows, region.rows - row));
    }
  };
  if (region.rows == tile_rows) {
    compute(0, 1);
  } else {
    parallel_for((region.rows + tile_rows - 1) / tile_rows, task_elements / (tile_rows * region.columns),
                 compute);
  }
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::fused
