#include "check/budget/estimate.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include <boost/container/small_vector.hpp>

#include "engine/widened.hpp"

namespace halfulp::checking {
namespace {

constexpr double largest = std::numeric_limits<double>::max();

std::uint64_t leading_bits(double x, int dropped) {
  return (std::bit_cast<std::uint64_t>(std::abs(x)) + (std::uint64_t{1} << (dropped - 1))) >> dropped;
}

/// Noise is a function of the value and not of its place, as rounding is. So equal elements err alike, and
/// their errors pile up in a later sum as they really do on constant data. One hash serves eight members.
void add_noise(const Tile& tile, const double* y, std::uint64_t salt, int members) {
  constexpr double per_level = 1 / 73.9;  // the standard deviation of a byte
  const std::int64_t count = tile.count;
  std::array<std::uint64_t, block_size> hashes;
  Block scale;
  for (std::int64_t i = 0; i < count; ++i) scale[i] = std::copysign(tile.local_sigma[i] * per_level, y[i]);
  for (int member = 0; member < members; ++member) {
    if (member % 8 == 0) {
      const std::uint64_t key = mixed(salt, member);
      for (std::int64_t i = 0; i < count; ++i) {
        hashes[i] = mixed(leading_bits(y[i], 20) ^ leading_bits(scale[i], 36) << 37, key);
      }
    }
    double* out = tile.deviations[member];
    const int shift = member % 8 * 8;
    for (std::int64_t i = 0; i < count; ++i) {
      // The byte becomes the low bits of 2^52, which is a conversion that every vector unit has.
      const double level =
          std::bit_cast<double>((hashes[i] >> shift & 0xff) | 0x4330'0000'0000'0000U) - 0x1p52;
      const double sum = out[i] + scale[i] * (level - 127.5);
      out[i] = std::abs(sum) <= largest ? sum : 0.0;
    }
  }
}

void add_bounds(const Tile& tile) {
  for (std::int64_t i = 0, count = tile.count; i < count; ++i) {
    const double worst = tile.worst[i] + tile.local_worst[i];
    const double variance = tile.sigma[i] * tile.sigma[i] + tile.local_sigma[i] * tile.local_sigma[i];
    tile.worst[i] = worst <= largest ? worst : infinity;
    // Where the squares leave f64's range, only the worst case is known.
    const double sigma = std::sqrt(variance);
    tile.sigma[i] = ((variance >= 0x1p-1000) & (variance <= largest)) ? sigma : tile.worst[i];
  }
}

/// A NaN or an infinity is compared as it is, and hands on no uncertainty.
void clear_where_not_finite(const Tile& tile, const double* y) {
  std::int64_t finite = 0;
  for (std::int64_t i = 0; i < tile.count; ++i) finite += std::abs(y[i]) <= largest ? 1 : 0;
  for (std::int64_t i = 0; finite < tile.count && i < tile.count; ++i) {
    if (std::abs(y[i]) <= largest) continue;
    if (tile.worst != nullptr) tile.worst[i] = tile.sigma[i] = 0;
    for (double* deviations : tile.deviations) deviations[i] = 0;
  }
}

/// As in f64, an overflow leaves no error. Noise that would be subnormal, and so slow, is the least normal
/// number.
void store_narrow(const double* from, std::int64_t count, float* to) {
  constexpr double least = std::numeric_limits<float>::min(), most = std::numeric_limits<float>::max();
  for_lanes(count, [=](std::int64_t i) {
    const double size = std::abs(from[i]), kept = std::copysign(size < least ? least : size, from[i]);
    to[i] = static_cast<float>(((size != 0) & (size <= most)) ? kept : 0.0);
  });
}

bool any_nonzero(const double* values, std::int64_t count) {
  return std::any_of(values, values + count, [](double x) { return x != 0; });
}

}  // namespace

Estimate Estimate::given(const Tensor& value) {
  Estimate estimate{value};
  if (!is_floating(value.dtype()) || value.size() == 0) return estimate;
  // A zero, a mask or a power of two is in every format.
  const double first = value.at(0);
  const bool is_short = unrepeated(value).size() == 1 && (!(std::abs(first) < 1e30) || holds(bf16, first));
  estimate.digits = is_short ? 1 : format_of(value.dtype()).precision;
  estimate.is_fp8 = size_of(value.dtype()) == 1;
  return estimate;
}

const NumberFormat& StepContext::stored() const {
  const NumberFormat& kept = rounds_to_storage || !is_narrow() ? storage() : format_of(f32);
  return in_recipe && working().precision < kept.precision ? working() : kept;
}

bool StepContext::errors_fit_f32() const {
  return is_narrow() && state->effort == Effort::quick && state->midpoints == Midpoints::as_branches;
}

DType StepContext::member_dtype(const Tensor& value) const {
  // Time goes into moving the members through memory, unless they all stay in a core's cache.
  constexpr std::int64_t most_cached = 4096;
  return errors_fit_f32() && value.size() > most_cached && arrays().suits_f32(value) ? f32 : f64;
}

std::optional<Tensor> Estimate::deviation(int channel) const {
  const auto found = deviations.find(channel);
  return found == deviations.end() ? std::nullopt : std::optional(found->second);
}

bool Step::is_certain() const {
  return std::all_of(operands.begin(), operands.end(), [](const Estimate& x) { return x.is_certain(); });
}

bool Step::is_noiseless() const {
  return std::ranges::all_of(operands, [&](const Estimate& x) { return x.is_noiseless(state->members); });
}

namespace {

std::vector<int> channels_of(const StepContext& context, std::span<const Estimate> operands) {
  std::vector<int> channels;
  if (!context.members) return channels;
  for (int member = 0; member < context.state->members; ++member) channels.push_back(member);
  for (const Estimate& operand : operands) {
    for (const auto& [channel, deviation] : operand.deviations) channels.push_back(channel);
  }
  std::sort(channels.begin(), channels.end());
  channels.erase(std::unique(channels.begin(), channels.end()), channels.end());
  return channels;
}

}  // namespace

std::vector<int> Step::channels() const { return channels_of(*this, operands); }

std::vector<Tensor> Step::values() const {
  std::vector<Tensor> values;
  values.reserve(operands.size());
  for (const Estimate& operand : operands) values.push_back(operand.value);
  return values;
}

Tensor Step::apply(const std::vector<Tensor>& tensors) const {
  return evaluate_widened(primitive, tensors, type, arrays().context(true));
}

Tensor Step::reference(const std::vector<Tensor>& tensors) const {
  // The quick kernels are no better than an f64 backend.
  const bool quickly = is_floating(type.dtype) && working().precision < 53;
  return evaluate_widened(primitive, tensors, type, arrays().context(quickly));
}

Tensor Step::apply_to(const std::function<std::optional<Tensor>(const Estimate&)>& pick) const {
  std::vector<Tensor> tensors = values();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_floating(tensors[i].dtype())) continue;
    const std::optional<Tensor> picked = pick(operands[i]);
    tensors[i] = picked ? *picked : zeros(tensors[i].shape());
  }
  return apply(tensors);
}

Tensor Step::carried(int channel) const {
  std::vector<Tensor> tensors = values();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_floating(tensors[i].dtype())) continue;
    const std::optional<Tensor> by = operands[i].deviation(channel);
    if (by && by->dtype() != f32) return apply_to([&](const Estimate& x) { return x.deviation(channel); });
    tensors[i] = by ? *by : Tensor::filled({f32, tensors[i].shape()}, 0);
  }
  return arrays().exactly(primitive, tensors, {f32, type.shape});
}

Estimate assemble(const StepContext& context, Tensor value, const std::vector<int>& channels,
                  const std::function<void(Tile&)>& fill) {
  if (!context.carries()) return {std::move(value)};
  const BlockReader values(context.arrays().readable(value));
  const std::size_t wanted = channels.size() + (context.bounds ? 2 : 0);
  // The members' channels come first. Those in f32 are worked out in blocks of f64.
  const std::size_t narrow =
      context.members && context.member_dtype(value) == f32 ? context.state->members : 0;
  std::vector<TensorBuffer> buffers;
  buffers.reserve(wanted);
  while (buffers.size() < wanted)
    buffers.emplace_back(TensorType{buffers.size() < narrow ? f32 : f64, value.shape()});

  const auto is_flip = [&](std::size_t i) {
    return i < channels.size() && channels[i] >= context.state->members;
  };
  std::atomic<bool> noisy = false;
  for_blocks(value.size(), [&](std::int64_t first, std::int64_t count) {
    std::array<Block, most_members> wide;
    boost::container::small_vector<double*, 20> outputs;
    for (std::size_t i = 0; i < wanted; ++i)
      outputs.push_back(i < narrow ? wide[i].data() : buffers[i].data<double>() + first);
    Tile tile;
    tile.first = first;
    tile.count = count;
    tile.worst = context.bounds ? outputs[wanted - 2] : nullptr;
    tile.sigma = context.bounds ? outputs[wanted - 1] : nullptr;
    tile.deviations = {outputs.data(), channels.size()};
    fill(tile);

    Block spare;
    const double* y = values.read(first, count, spare);
    on_vectors([&] {
      if (context.bounds) add_bounds(tile);
      if (context.members) add_noise(tile, y, context.salt, context.state->members);
      clear_where_not_finite(tile, y);
      for (std::size_t i = 0; i < narrow; ++i)
        store_narrow(outputs[i], count, buffers[i].data<float>() + first);
    });
    for (std::size_t flip = context.state->members; flip < channels.size(); ++flip) {
      std::replace_if(outputs[flip], outputs[flip] + count, [](double x) { return !std::isfinite(x); }, 0.0);
    }
    for (std::size_t i = 0; i < outputs.size() && !noisy.load(std::memory_order_relaxed); ++i) {
      if (!is_flip(i) && any_nonzero(outputs[i], count)) noisy = true;
    }
  });

  Estimate result{std::move(value)};
  for (std::size_t i = 0; i < channels.size(); ++i) {
    if (is_flip(i) ? any_nonzero(buffers[i].data<double>(), result.value.size()) : noisy.load())
      result.deviations.emplace(channels[i], std::move(buffers[i]).finish());
  }
  if (context.bounds && noisy) {
    result.worst = std::move(buffers[wanted - 2]).finish();
    result.sigma = std::move(buffers[wanted - 1]).finish();
  }
  return result;
}

Estimate with_local(const StepContext& context, const Estimate& inherited,
                    const std::function<void(Tile&)>& fill) {
  const std::vector<int> channels = channels_of(context, {&inherited, 1});
  const BlockReader worst(inherited.worst), sigma(inherited.sigma);
  std::vector<BlockReader> deviations;
  deviations.reserve(channels.size());
  for (const int channel : channels) deviations.emplace_back(inherited.deviation(channel));
  Estimate result = assemble(context, inherited.value, channels, [&](Tile& tile) {
    const auto copy = [&](const BlockReader& from, double* to) { from.copy(tile.first, tile.count, to); };
    if (context.bounds) {
      copy(worst, tile.worst);
      copy(sigma, tile.sigma);
    }
    for (std::size_t i = 0; i < channels.size(); ++i) copy(deviations[i], tile.deviations[i]);
    fill(tile);
  });
  result.levels = inherited.levels;
  result.jumps = inherited.jumps;
  result.candidates = inherited.candidates;
  result.samples = inherited.samples;
  result.digits = inherited.digits;
  result.may_branch = inherited.may_branch;
  result.is_fp8 = inherited.is_fp8;
  result.shrinkage = inherited.shrinkage;
  result.open_sums = inherited.open_sums;
  result.role = inherited.role;
  result.centre = inherited.centre;
  return result;
}

Tensor reach_of(const Estimate& x) {
  if (x.worst) return *x.worst;
  if (x.deviations.empty()) return zeros(x.value.shape());
  const std::array members{BlockReader(x.deviation(0)), BlockReader(x.deviation(1)),
                           BlockReader(x.deviation(2)), BlockReader(x.deviation(3))};
  TensorBuffer reach({f64, x.value.shape()});
  for_blocks(reach.size(), [&](std::int64_t first, std::int64_t count) {
    Block spare;
    double* most = reach.data<double>() + first;
    std::fill_n(most, count, 0.0);
    for (const BlockReader& member : members) {
      const double* by = member.read(first, count, spare);
      on_vectors([&] {
        for_lanes(count, [=](std::int64_t i) { most[i] = std::max(most[i], 4 * std::abs(by[i])); });
      });
    }
  });
  return std::move(reach).finish();
}

}  // namespace halfulp::checking
