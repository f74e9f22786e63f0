#include "kernels/fused/machine.hpp"

#include <algorithm>
#include <utility>

#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/estimates.hpp"
#include "kernels/elementwise/tiers.hpp"
#include "kernels/fused/bounds.hpp"
#include "kernels/fused/rows.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace elementwise;
using std::int64_t;

constexpr int64_t line_bytes = 64;

int64_t slot_for(int64_t elements) { return static_cast<int64_t>(padded(elements) + block); }

/// Whether a node's value is the same throughout the tile. Derivative rules get constants, such as the
/// exponent of x³, as operands, and test them for cases that seldom apply.
bool repeats(const Node& node, const Source* operands) {
  const auto is_zero = [](const Source& x) { return x.repeats() && *x.at(0) == 0; };
  if (std::holds_alternative<primitive::Select>(node.action))
    return operands[0].repeats() && operands[is_zero(operands[0]) ? 2 : 1].repeats();
  const auto* zip = std::get_if<primitive::Zip>(&node.action);
  return zip != nullptr && zip->function == primitive::Binary::bit_and &&
         (is_zero(operands[0]) || is_zero(operands[1]));
}

Kernel kernel_of(const Node& node, Kernels kernels) {
  return std::visit(Overloaded{[&](const primitive::Map& map) { return basic_kernel(kernels, map.function); },
                               [&](const primitive::Zip& zip) { return inner_kernel(kernels, zip.function); },
                               [&](const primitive::Select&) { return select_kernel(kernels); },
                               [&](const Estimated& of) { return estimate_of(kernels, of.function).kernel; },
                               [&](Bounding bounding) { return bounding_kernel(kernels, bounding); },
                               [&](const Compare& of) { return compare_kernel(kernels, of.function); },
                               [](const auto&) { return Kernel{}; }},
                    node.action);
}

}  // namespace

void Prefetcher::aim(int64_t row, int64_t rows, int64_t steps) {
  for (Stream& stream : streams_) {
    stream.next = stream.start + row * stream.row_bytes;
    // A row that is longer than the caches are quick would only push out this one.
    const int64_t bytes = std::min<int64_t>(rows * stream.row_bytes, 1 << 15);
    stream.end = stream.next + bytes;
    stream.stride = (bytes / line_bytes / steps + 1) * line_bytes;
  }
}

void Prefetcher::step() {
  for (Stream& stream : streams_) {
    const std::byte* stop = stream.next + std::min(stream.stride, stream.end - stream.next);
    for (; stream.next < stop; stream.next += std::min(line_bytes, stop - stream.next))
      __builtin_prefetch(stream.next, 0, 2);
  }
}

Inputs::Inputs(std::span<const ChunkLoader> readers, int64_t tile_size)
    : readers_(readers),
      tile_size_(tile_size),
      slot_size_(slot_for(tile_size)),
      memory_(slot_size_ *
              (1 + std::ranges::count_if(readers, [this](const ChunkLoader& x) { return recurs(x); }))),
      held_(readers.size()) {}

bool Inputs::recurs(const ChunkLoader& reader) const {
  return reader.period() <= tile_size_ && tile_size_ % reader.period() == 0;
}

Source Inputs::read(Kernels kernels, std::size_t input, int64_t begin, std::size_t count, double* buffer) {
  const ChunkLoader& reader = readers_[input];
  if (std::cmp_not_equal(count, tile_size_) || !recurs(reader) || begin % reader.period() != 0)
    return reader.doubles(kernels, begin, count, buffer, memory_.data());
  Source& held = held_[input];
  if (held.data == nullptr)
    held = reader.doubles(kernels, 0, count, &memory_[slot_size_ * used_++], memory_.data());
  return held;
}

Machine::Machine(const Code& code, int64_t columns, int64_t tile_rows, Inputs& inputs, const Context& context)
    : code_(code),
      columns_(columns),
      slot_size_(slot_for(tile_rows * columns)),
      row_slot_size_(slot_for(tile_rows)),
      inputs_(inputs),
      context_(context),
      slots_(slot_size_ * (1 + code.slot_count) + row_slot_size_ * code.row_slot_count),
      blocks_(static_cast<int64_t>(block * code.nodes.size())),
      values_(code.nodes.size()) {
  double* const row_slots = slots_.data() + slot_size_ * (1 + code.slot_count);
  for (NodeId id = 0; id < code.nodes.size(); ++id) {
    const Node& node = code.nodes[id];
    const int64_t place = code.places[id];
    if (std::holds_alternative<Constant>(node.action)) {
      instructions_.push_back({nullptr, nullptr});
      values_[id] = Source::repeating(code.constants[place].data());
      continue;
    }
    const bool is_small = code.is_compact && node.per_row;
    instructions_.push_back(
        {kernel_of(node, context.kernels),
         is_small ? row_slots + place * row_slot_size_ : slots_.data() + (1 + place) * slot_size_});
    passes_ += node.per_row || std::holds_alternative<Spread>(node.action) ? 0 : 1;
  }
}

const double* Machine::consecutive(NodeId id, std::size_t count) const {
  return spread(values_[id], count,
                instructions_[id].slot != nullptr ? instructions_[id].slot : slots_.data());
}

void Machine::execute(int64_t first_row, int64_t tile_rows, Prefetcher& prefetcher) {
  const auto rows = static_cast<std::size_t>(tile_rows);
  const std::size_t elements = rows * static_cast<std::size_t>(columns_);
  for (NodeId id = 0; id < instructions_.size(); ++id) {
    const auto [kernel, slot] = instructions_[id];
    if (slot == nullptr) continue;
    const Node& node = code_.nodes[id];
    Source operands[Node::most_operands];
    std::size_t masks = 0;
    for (std::size_t k = 0; k < node.operands.size(); ++k) {
      operands[k] = values_[node.operands[k]];
      masks |= operands[k].index_mask;
    }
    const bool is_elementwise = kernel != nullptr || std::holds_alternative<primitive::Map>(node.action) ||
                                std::holds_alternative<primitive::Zip>(node.action) ||
                                std::holds_alternative<Round>(node.action);
    const bool is_even = is_elementwise && (masks == 0 || repeats(node, operands));
    const std::size_t count = is_even ? block : node.per_row ? rows : elements;
    double* const place = is_even ? block_of(id) : slot;
    values_[id] = is_even ? Source::repeating(place) : Source{place};
    if (kernel != nullptr) {
      kernel(operands, place, count);
    } else {
      run_other(id, operands, first_row, rows, count, place);
    }
    if (!node.per_row && !values_[id].repeats()) prefetcher.step();
  }
}

void Machine::run_other(NodeId id, const Source* operands, int64_t first_row, std::size_t rows,
                        std::size_t count, double* place) {
  const Node& node = code_.nodes[id];
  const Kernels kernels = context_.kernels;
  const auto columns = static_cast<std::size_t>(columns_);
  const auto whole_rows = [&](std::size_t k) {
    return k < node.operands.size() ? consecutive(node.operands[k], rows * columns) : nullptr;
  };
  const auto repeat = [&](double value) {
    spread_rows(kernels, {&value}, 1, block, block_of(id));
    values_[id] = Source::repeating(block_of(id));
  };
  std::visit(Overloaded{[&](const Load& load) {
                          const int64_t begin = node.per_row ? first_row : first_row * columns_;
                          values_[id] = inputs_.read(kernels, load.input, begin, count, place);
                          if (values_[id].repeats() || count == 1) repeat(*values_[id].at(0));
                        },
                        [&](const primitive::Map& map) {
                          round_function(map.function, operands[0], f64, place, count, context_);
                        },
                        [&](const primitive::Zip& zip) {
                          round_function(zip.function, operands[0], operands[1], f64, place, count, context_);
                        },
                        [&](const Round& round) {
                          narrow(kernels, round.dtype, operands[0].at(0), slots_.data(), count);
                          widen(kernels, round.dtype, slots_.data(), place, count);
                        },
                        [&](const Spread&) {
                          if (operands[0].repeats()) {
                            values_[id] = operands[0];
                          } else {
                            spread_rows(kernels, operands[0], rows, columns, place);
                          }
                        },
                        [&](const ReduceRows& reduce) {
                          reduce_rows(kernels, reduce, whole_rows(0), rows, columns, place);
                          if (rows == 1) repeat(*place);
                        },
                        [&](const PlainSum& sum) {
                          add_rows_plainly(kernels, sum, whole_rows(0), whole_rows(1), rows, columns, place);
                          if (rows == 1) repeat(*place);
                        },
                        [](const auto&) {}},  // these have kernels
             node.action);
}

}  // namespace halfulp::kernels::fused
