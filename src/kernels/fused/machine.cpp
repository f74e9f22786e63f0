#include "kernels/fused/machine.hpp"

#include <algorithm>
#include <utility>

#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/estimates.hpp"
#include "kernels/elementwise/tiers.hpp"
#include "kernels/fused/rows.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace elementwise;
using std::int64_t;

int64_t slot_for(int64_t elements) { return static_cast<int64_t>(padded(elements) + block); }

int64_t count_in(const Listing& listing, Listing::Memory memory) {
  return listing.slot_counts[static_cast<int>(memory)];
}

}  // namespace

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
      run_chain_(chain_kernel(context.kernels)),
      memory_(slot_size_ * (1 + count_in(*code.listing, Listing::Memory::tile)) +
              row_slot_size_ * count_in(*code.listing, Listing::Memory::rows) +
              int64_t{strip} * count_in(*code.listing, Listing::Memory::strip)),
      blocks_(static_cast<int64_t>(block * code.nodes.size())),
      slots_(std::ssize(code.nodes)),
      places_(std::ssize(code.nodes)) {
  const Listing& listing = *code.listing;
  double* const tiles = memory_.data() + slot_size_;
  double* const rows = tiles + slot_size_ * count_in(listing, Listing::Memory::tile);
  double* const strips = rows + row_slot_size_ * count_in(listing, Listing::Memory::rows);
  for (NodeId id = 0; id < code.nodes.size(); ++id) {
    const auto [memory, slot] = listing.homes[id];
    switch (memory) {
      case Listing::Memory::none: slots_[id] = memory_.data(); break;
      case Listing::Memory::tile: slots_[id] = tiles + slot * slot_size_; break;
      case Listing::Memory::rows: slots_[id] = rows + slot * row_slot_size_; break;
      case Listing::Memory::strip: slots_[id] = strips + slot * strip; break;
    }
    const bool is_constant = std::holds_alternative<Constant>(code.nodes[id].action);
    places_[id] =
        is_constant ? Place::repeating(code.constants[code.places[id]].data()) : Place::of_strip(slots_[id]);
  }
  for (const Listing::Unit& unit : listing.units)
    strips_ += unit.per_row || unit.chain.empty() ? 0 : tile_rows * columns / int64_t{strip};
}

const double* Machine::consecutive(NodeId id, std::size_t count) const {
  return spread(value(id), count, slots_[id]);
}

/// Whether its values are the same throughout the tile. Derivative rules get constants, such as the exponent
/// of x³, as operands, and test them for cases that seldom apply.
bool Machine::repeats(const Listing::Unit& unit) const {
  const auto is_even = [&](NodeId id) { return places_[id].repeats; };
  const Node& node = code_.nodes[unit.writes[0]];
  if (std::ranges::all_of(unit.reads, is_even)) {
    return !unit.reads.empty() && !std::holds_alternative<ReduceRows>(node.action) &&
           !std::holds_alternative<PlainSum>(node.action);
  }
  if (unit.chain.size() != 2) return false;
  const auto is_zero = [&](NodeId id) { return is_even(id) && *places_[id].data == 0; };
  const std::vector<NodeId>& operands = node.operands;
  if (unit.chain[1].operation == Operation::select)
    return is_even(operands[0]) && is_even(operands[is_zero(operands[0]) ? 2 : 1]);
  return unit.chain[1].operation == Operation::bit_and && (is_zero(operands[0]) || is_zero(operands[1]));
}

void Machine::execute(int64_t first_row, int64_t tile_rows, std::span<Upcoming> upcoming) {
  const auto rows = static_cast<std::size_t>(tile_rows);
  for (const Listing::Unit& unit : code_.listing->units) {
    const bool is_even = repeats(unit);
    const std::size_t count = is_even        ? block
                              : unit.per_row ? rows
                                             : rows * static_cast<std::size_t>(columns_);
    for (const NodeId id : unit.writes)
      places_[id] = is_even ? Place::repeating(block_of(id)) : Place::consecutive(slots_[id]);
    if (unit.chain.empty()) {
      run_alone(unit.writes[0], first_row, rows, count);
    } else {
      run_chain_(unit.chain, places_.data(), count, upcoming);
    }
  }
}

void Machine::run_alone(NodeId id, int64_t first_row, std::size_t rows, std::size_t count) {
  const Node& node = code_.nodes[id];
  const Kernels kernels = context_.kernels;
  const auto columns = static_cast<std::size_t>(columns_);
  double* const place = places_[id].repeats ? block_of(id) : slots_[id];
  Source operands[Node::most_operands];
  for (std::size_t k = 0; k < node.operands.size(); ++k) operands[k] = value(node.operands[k]);
  const auto whole_rows = [&](std::size_t k) {
    return k < node.operands.size() ? consecutive(node.operands[k], rows * columns) : nullptr;
  };
  const auto repeat = [&](const double* one) {
    spread_rows(kernels, {one}, 1, block, block_of(id));
    places_[id] = Place::repeating(block_of(id));
  };
  const auto of_load = [&](const Load& load) {
    const Source source =
        inputs_.read(kernels, load.input, node.per_row ? first_row : first_row * columns_, count, place);
    places_[id] = Place::consecutive(source.at(0));
    if (source.repeats() || count == 1) repeat(source.at(0));
  };
  const auto of_map = [&](const primitive::Map& map) {
    if (const Kernel basic = basic_kernel(kernels, map.function)) return basic(operands, place, count);
    round_function(map.function, operands[0], f64, place, count, context_);
  };
  const auto of_zip = [&](const primitive::Zip& zip) {
    if (const Kernel basic = basic_kernel(kernels, zip.function)) return basic(operands, place, count);
    round_function(zip.function, operands[0], operands[1], f64, place, count, context_);
  };
  const auto of_round = [&](const Round& round) {
    narrow(kernels, round.dtype, operands[0].at(0), memory_.data(), count);
    widen(kernels, round.dtype, memory_.data(), place, count);
  };
  const auto of_spread = [&](const Spread&) {
    if (!operands[0].repeats()) return spread_rows(kernels, operands[0], rows, columns, place);
    places_[id] = places_[node.operands[0]];
  };
  std::visit(Overloaded{of_load, of_map, of_zip, of_round, of_spread,
                        [&](const Estimated& of) {
                          estimate_of(kernels, of.function).kernel(operands, place, padded(count));
                        },
                        [&](const ReduceRows& reduce) {
                          reduce_rows(kernels, reduce, whole_rows(0), rows, columns, place);
                          if (rows == 1) repeat(place);
                        },
                        [&](const PlainSum& sum) {
                          add_rows_plainly(kernels, sum, whole_rows(0), whole_rows(1), rows, columns, place);
                          if (rows == 1) repeat(place);
                        },
                        [](const auto&) {}},  // the others are in chains
             node.action);
}

}  // namespace halfulp::kernels::fused
