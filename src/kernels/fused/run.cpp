#include "kernels/fused/region.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <mutex>

#include <boost/container/static_vector.hpp>

#include "kernels/elementwise/convert.hpp"
#include "kernels/fused/floats.hpp"
#include "kernels/fused/machine.hpp"
#include "kernels/fused/rows.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace elementwise;
using certified::Balls;
using std::int64_t;

/// Small enough that a recipe's live values fit the first-level cache.
constexpr int64_t tile_elements = 768;
constexpr int64_t task_elements = 8192;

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

/// Shares a region's tiles among the threads.
class Tiles {
 public:
  Tiles(const Region& region, std::span<const Tensor> inputs, const TensorBuffer& result,
        const Context& context)
      : results_per_row(region.exact.nodes[region.exact.result].per_row ? 1 : region.columns),
        region_(region),
        context_(context) {
    for (const Tensor& input : inputs) {
      readers_.emplace_back(input);
      if (input.is_contiguous() && input.size() == region.rows * region.columns &&
          streams_.size() + 1 < Upcoming::most)
        streams_.push_back({input.data(), region.columns * static_cast<int64_t>(size_of(input.dtype()))});
    }
    if (!region.sums_rows)
      streams_.push_back(
          {result.data(), results_per_row * static_cast<int64_t>(size_of(result.type().dtype))});
    tile_rows_ = rows_of_tile(region, {readers_.data(), readers_.size()});
  }

  /// One thread's walk through some tiles.
  class Walk {
   public:
    Walk(const Tiles& tiles, int64_t first_tile, int64_t end_tile)
        : tiles_(tiles),
          inputs_({tiles.readers_.data(), tiles.readers_.size()}, tiles.tile_rows_ * tiles.region_.columns),
          row_(first_tile * tiles.tile_rows_),
          end_(std::min(end_tile * tiles.tile_rows_, tiles.region_.rows)) {}

    Machine machine(const Code& code) {
      return {code, tiles_.region_.columns, tiles_.tile_rows_, inputs_, tiles_.context_};
    }
    int64_t most_results() const { return tiles_.tile_rows_ * tiles_.results_per_row; }

    bool next() {
      row_ += std::exchange(rows_, 0);
      rows_ = std::min(tiles_.tile_rows_, end_ - row_);
      return rows_ > 0;
    }
    void execute(Machine& machine) {
      const int64_t after = row_ + rows_;
      boost::container::static_vector<Upcoming, Upcoming::most> upcoming;
      for (const auto& [start, row_bytes] : tiles_.streams_) {
        // More would push out this tile.
        const int64_t bytes = std::min<int64_t>(std::min(rows_, end_ - after) * row_bytes, 1 << 15);
        const std::byte* next = start + after * row_bytes;
        upcoming.push_back({next, next + bytes, (bytes / 64 / machine.strips() + 1) * 64});
      }
      machine.execute(row_, rows_, {upcoming.data(), upcoming.size()});
    }
    /// The position and the number of this tile's results.
    int64_t first() const { return row_ * tiles_.results_per_row; }
    std::size_t count() const { return static_cast<std::size_t>(rows_ * tiles_.results_per_row); }
    std::byte* place_in(const TensorBuffer& result) const {
      return result.data() + first() * size_of(result.type().dtype);
    }

   private:
    const Tiles& tiles_;
    Inputs inputs_;
    int64_t row_, rows_ = 0, end_;
  };

  template <class Visit>
  void share(const Visit& visit) const {
    const auto walk = [&](int64_t first_tile, int64_t end_tile) {
      Walk own(*this, first_tile, end_tile);
      visit(own);
    };
    if (region_.rows == tile_rows_) return walk(0, 1);
    parallel_for((region_.rows + tile_rows_ - 1) / tile_rows_, task_elements / (tile_rows_ * region_.columns),
                 walk);
  }

  const int64_t results_per_row;

 private:
  const Region& region_;
  const Context& context_;
  boost::container::small_vector<ChunkLoader, 6> readers_;
  /// What is worth fetching ahead: its start, and the bytes of a row.
  boost::container::static_vector<std::pair<const std::byte*, int64_t>, Upcoming::most> streams_;
  int64_t tile_rows_;
};

Balls stored(const Region& region, std::span<const Tensor> inputs, const Context& context) {
  const Code& code = region.first_tier->quick;
  TensorBuffer high(region.type);
  std::optional<TensorBuffer> radius;
  if (!code.others.empty()) radius.emplace(TensorType{f64, region.type.shape});
  Tiles(region, inputs, high, context).share([&](Tiles::Walk& walk) {
    Machine machine = walk.machine(code);
    while (walk.next()) {
      walk.execute(machine);
      const std::size_t count = walk.count();
      narrow(context.kernels, region.type.dtype, machine.consecutive(code.result, count), walk.place_in(high),
             count);
      if (radius)
        std::memcpy(walk.place_in(*radius), machine.consecutive(code.others[0], count),
                    count * sizeof(double));
    }
  });
  return {std::move(high).finish(), std::nullopt,
          radius ? std::optional(std::move(*radius).finish()) : std::nullopt};
}

/// Each thread adds its rows, and then its sums to those of the others. Nothing is lost but in the low parts,
/// each of which is below n·u of the magnitudes and meets at most n roundings.
Balls summed(const Region& region, std::span<const Tensor> inputs, const Context& context) {
  const Code& code = region.first_tier->quick;
  const auto columns = static_cast<std::size_t>(region.columns), pitch = padded(columns);
  const double roundings = 3 * static_cast<double>(region.rows) * 0x1p-53, relative = roundings * roundings;
  const auto starting = [&](double* memory) {
    std::fill_n(memory, pitch, -0.0);
    std::fill_n(memory + pitch, 2 * pitch, 0);
    return ColumnSums{memory, memory + pitch, memory + 2 * pitch};
  };
  std::vector<double> memory(4 * pitch);
  const ColumnSums all = starting(memory.data());
  std::mutex mutex;
  TensorBuffer high(region.type), radius(region.type);
  Tiles(region, inputs, high, context).share([&](Tiles::Walk& walk) {
    const sums::Scratch<double> scratch(static_cast<int64_t>(3 * pitch));
    const ColumnSums own = starting(scratch.data());
    Machine machine = walk.machine(code);
    while (walk.next()) {
      walk.execute(machine);
      const double *y = machine.consecutive(code.result, walk.count()),
                   *radii = machine.consecutive(code.others[0], walk.count());
      for (std::size_t i = 0; i < walk.count(); i += columns)
        add_to_columns(context.kernels, y + i, radii + i, relative, columns, own);
    }
    const std::lock_guard lock(mutex);
    add_to_columns(context.kernels, own.high, own.error, relative, columns, all);
    std::transform(own.low, own.low + columns, all.low, all.low, std::plus());
  });
  for (std::size_t i = 0; i < columns; ++i) {
    const double y = high.data<double>()[i] = all.low[i] == 0 ? all.high[i] : all.high[i] + all.low[i];
    const double reach = (all.error[i] + 0x1p-53 * std::abs(y)) * 1.001;
    radius.data<double>()[i] = !std::isfinite(reach)  ? std::nan("")
                               : reach == 0 && y == 0 ? 0
                                                      : reach + 0x1p-1000;
  }
  return {std::move(high).finish(), std::nullopt, std::move(radius).finish()};
}

Tensor rounded(const Region& region, std::span<const Tensor> inputs, certified::Misses& misses,
               const Context& context) {
  const FirstTier& tier = *region.first_tier;
  const DType dtype = region.type.dtype;
  TensorBuffer result(region.type);
  const Tiles tiles(region, inputs, result, context);
  misses.length = tiles.results_per_row;
  std::mutex mutex;
  tiles.share([&](Tiles::Walk& walk) {
    const sums::Scratch<std::uint32_t> missed(walk.most_results() + static_cast<int64_t>(block));
    Machine quick = walk.machine(tier.quick);
    const auto try_quickly = [&] {
      walk.execute(quick);
      const double* y = quick.consecutive(tier.quick.result, walk.count());
      if (tier.quick.others.empty())
        return narrow_if_decided(context.kernels, dtype, y, tier.relative, walk.place_in(result),
                                 walk.count(), missed.data());
      Source terms[4];
      std::ranges::transform(tier.quick.others, terms, [&](NodeId id) { return quick.value(id); });
      return narrow_if_within(context.kernels, dtype, y, tier.relative, terms, walk.place_in(result),
                              walk.count(), missed.data());
    };
    std::vector<int64_t> lines;
    const auto note = [&](std::size_t count) {
      for (const std::uint32_t i : std::span(missed.data(), count)) {
        if (lines.empty() || walk.first() + i >= (lines.back() + 1) * misses.length)
          lines.push_back((walk.first() + i) / misses.length);
      }
    };
    // Ties come in bulk. So the careful code takes over where there are several, and tries the quick one
    // again only now and then.
    constexpr int careful_tiles = 32;
    while (walk.next()) {
      const std::size_t count = try_quickly();
      if (count < 2 || !tier.careful) {
        note(count);
        continue;
      }
      Machine careful = walk.machine(*tier.careful);
      for (int tile = 1;; ++tile) {
        walk.execute(careful);
        const std::size_t left = narrow_if_between(
            context.kernels, dtype, careful.consecutive(tier.careful->result, walk.count()),
            careful.value(tier.careful->others[0]), walk.place_in(result), walk.count(), missed.data());
        note(left);
        if (left >= count || tile == careful_tiles || !walk.next()) break;
      }
    }
    const std::lock_guard lock(mutex);
    misses.lines.insert(misses.lines.end(), lines.begin(), lines.end());
  });
  return std::move(result).finish();
}

}  // namespace

Tensor run(const Region& region, std::span<const Tensor> inputs, const Context& context) {
  if (std::optional<Tensor> value = run_in_floats(region, inputs, context)) return std::move(*value);
  TensorBuffer result(region.type);
  Tiles(region, inputs, result, context).share([&](Tiles::Walk& walk) {
    Machine machine = walk.machine(region.exact);
    while (walk.next()) {
      walk.execute(machine);
      narrow(context.kernels, region.type.dtype, machine.consecutive(region.exact.result, walk.count()),
             walk.place_in(result), walk.count());
    }
  });
  return std::move(result).finish();
}

Balls enclose(const Region& region, std::span<const Balls> inputs, certified::Misses& misses,
              const Context& context) {
  boost::container::small_vector<Tensor, 6> parts;
  for (const Balls& input : inputs) parts.push_back(input.high);
  const bool reads_radii = std::ranges::any_of(region.first_tier->quick.nodes, [&](const Node& node) {
    return std::holds_alternative<Load>(node.action) && std::get<Load>(node.action).input >= inputs.size();
  });
  for (const Balls& input : inputs.first(reads_radii ? inputs.size() : 0))
    parts.push_back(input.radius ? *input.radius : Tensor::filled({f64, input.shape()}, 0));
  const std::span<const Tensor> all(parts.data(), parts.size());
  const Context uncounted{context.kernels};
  if (region.sums_rows) return summed(region, all, uncounted);
  return region.narrows() ? Balls(rounded(region, all, misses, uncounted)) : stored(region, all, uncounted);
}

}  // namespace halfulp::kernels::fused
