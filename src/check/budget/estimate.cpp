#include "check/budget/estimate.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include <boost/container/small_vector.hpp>

namespace halfulp::checking {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double largest = std::numeric_limits<double>::max();

std::uint64_t leading_bits(double x, int dropped) {
  return (std::bit_cast<std::uint64_t>(std::abs(x)) + (std::uint64_t{1} << (dropped - 1))) >> dropped;
}

/// Noise is a function of the value and not of its place, as rounding is. So equal elements err alike, and
/// their errors pile up in a later sum as they really do on constant data. One hash serves eight members.
void add_noise(const Piece& piece, const double* y, std::uint64_t salt, int members) {
  constexpr double per_level = 1 / 73.9;  // the standard deviation of a byte
  const std::int64_t count = piece.count;
  std::array<std::uint64_t, block_size> hashes;
  Block scale;
  for (std::int64_t i = 0; i < count; ++i) scale[i] = std::copysign(piece.local_sigma[i] * per_level, y[i]);
  for (int member = 0; member < members; ++member) {
    if (member % 8 == 0) {
      const std::uint64_t key = mixed(salt, member);
      for (std::int64_t i = 0; i < count; ++i) {
        hashes[i] = mixed(leading_bits(y[i], 20) ^ leading_bits(scale[i], 36) << 37, key);
      }
    }
    double* out = piece.deviations[member];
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

void add_bounds(const Piece& piece) {
  for (std::int64_t i = 0, count = piece.count; i < count; ++i) {
    const double worst = piece.worst[i] + piece.local_worst[i];
    const double variance = piece.sigma[i] * piece.sigma[i] + piece.local_sigma[i] * piece.local_sigma[i];
    piece.worst[i] = worst <= largest ? worst : infinity;
    // Where the squares leave f64's range, only the worst case is known.
    const double sigma = std::sqrt(variance);
    piece.sigma[i] = ((variance >= 0x1p-1000) & (variance <= largest)) ? sigma : piece.worst[i];
  }
}

/// A NaN or an infinity is compared as it is, and hands on no uncertainty.
void clear_where_not_finite(const Piece& piece, const double* y) {
  std::int64_t finite = 0;
  for (std::int64_t i = 0; i < piece.count; ++i) finite += std::abs(y[i]) <= largest ? 1 : 0;
  for (std::int64_t i = 0; finite < piece.count && i < piece.count; ++i) {
    if (std::abs(y[i]) <= largest) continue;
    if (piece.worst != nullptr) piece.worst[i] = piece.sigma[i] = 0;
    for (double* deviations : piece.deviations) deviations[i] = 0;
  }
}

bool any_nonzero(const double* values, std::int64_t count) {
  return std::any_of(values, values + count, [](double x) { return x != 0; });
}

}  // namespace

std::optional<Tensor> Estimate::deviation(int channel) const {
  const auto found = deviations.find(channel);
  return found == deviations.end() ? std::nullopt : std::optional(found->second);
}

bool Step::is_certain() const {
  return std::all_of(operands.begin(), operands.end(), [](const Estimate& x) { return x.is_certain(); });
}

bool Step::is_noiseless() const {
  return std::ranges::all_of(operands, [&](const Estimate& x) { return x.is_noiseless(pass->members); });
}

namespace {

std::vector<int> channels_of(const Site& site, std::span<const Estimate> operands) {
  std::vector<int> channels;
  if (!site.members) return channels;
  for (int member = 0; member < site.pass->members; ++member) channels.push_back(member);
  for (const Estimate& operand : operands) {
    for (const auto& [channel, deviation] : operand.deviations) channels.push_back(channel);
  }
  std::sort(channels.begin(), channels.end());
  channels.erase(std::unique(channels.begin(), channels.end()), channels.end());
  return channels;
}

TensorType widen_all(const Step& step, std::vector<Tensor>& tensors) {
  for (Tensor& x : tensors) {
    if (is_floating(x.dtype())) x = step.arrays().wide(x);
  }
  const bool keeps = !is_floating(step.type.dtype) || std::holds_alternative<primitive::Cast>(step.primitive);
  return {keeps ? step.type.dtype : f64, step.type.shape};
}

}  // namespace

std::vector<int> Step::channels() const { return channels_of(*this, operands); }

std::vector<Tensor> Step::values() const {
  std::vector<Tensor> values;
  values.reserve(operands.size());
  for (const Estimate& operand : operands) values.push_back(operand.value);
  return values;
}

Tensor Step::apply(std::vector<Tensor> tensors) const {
  const TensorType result = widen_all(*this, tensors);
  return arrays().quickly(primitive, tensors, result);
}

Tensor Step::reference(std::vector<Tensor> tensors) const {
  // The quick kernels are no better than an f64 backend.
  if (is_floating(type.dtype) && working().precision < 53) return apply(std::move(tensors));
  const TensorType result = widen_all(*this, tensors);
  return arrays().exactly(primitive, tensors, result);
}

Tensor Step::apply_to(const std::function<std::optional<Tensor>(const Estimate&)>& pick) const {
  std::vector<Tensor> tensors = values();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_floating(tensors[i].dtype())) continue;
    const std::optional<Tensor> picked = pick(operands[i]);
    tensors[i] = picked ? *picked : zeros(tensors[i].shape());
  }
  return apply(std::move(tensors));
}

Estimate assemble(const Site& site, Tensor value, const std::vector<int>& channels,
                  const std::function<void(Piece&)>& fill) {
  if (!site.carries()) return {std::move(value)};
  const Reader values(site.arrays().wide(value));
  std::vector<TensorBuffer> buffers;
  const std::size_t wanted = channels.size() + (site.bounds ? 2 : 0);
  buffers.reserve(wanted);
  while (buffers.size() < wanted) buffers.emplace_back(TensorType{f64, value.shape()});

  const auto is_flip = [&](std::size_t i) {
    return i < channels.size() && channels[i] >= site.pass->members;
  };
  std::atomic<bool> noisy = false;
  for_blocks(value.size(), [&](std::int64_t first, std::int64_t count) {
    boost::container::small_vector<double*, 20> outputs;
    for (const TensorBuffer& buffer : buffers) outputs.push_back(buffer.data<double>() + first);
    Piece piece;
    piece.first = first;
    piece.count = count;
    piece.worst = site.bounds ? outputs[wanted - 2] : nullptr;
    piece.sigma = site.bounds ? outputs[wanted - 1] : nullptr;
    piece.deviations = {outputs.data(), channels.size()};
    fill(piece);

    Block spare;
    const double* y = values.read(first, count, spare);
    on_vectors([&] {
      if (site.bounds) add_bounds(piece);
      if (site.members) add_noise(piece, y, site.salt, site.pass->members);
      clear_where_not_finite(piece, y);
    });
    for (std::size_t flip = site.pass->members; flip < channels.size(); ++flip) {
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
  if (site.bounds && noisy) {
    result.worst = std::move(buffers[wanted - 2]).finish();
    result.sigma = std::move(buffers[wanted - 1]).finish();
  }
  return result;
}

Estimate with_local(const Site& site, const Estimate& inherited, const std::function<void(Piece&)>& fill) {
  const std::vector<int> channels = channels_of(site, {&inherited, 1});
  const Reader worst(inherited.worst), sigma(inherited.sigma);
  std::vector<Reader> deviations;
  deviations.reserve(channels.size());
  for (const int channel : channels) deviations.emplace_back(inherited.deviation(channel));
  Estimate result = assemble(site, inherited.value, channels, [&](Piece& piece) {
    Block spare;
    const auto copy = [&](const Reader& from, double* to) {
      std::copy_n(from.read(piece.first, piece.count, spare), piece.count, to);
    };
    if (site.bounds) {
      copy(worst, piece.worst);
      copy(sigma, piece.sigma);
    }
    for (std::size_t i = 0; i < channels.size(); ++i) copy(deviations[i], piece.deviations[i]);
    fill(piece);
  });
  result.jumps = inherited.jumps;
  result.candidates = inherited.candidates;
  return result;
}

Tensor reach_of(const Site& site, const Estimate& x) {
  if (x.worst) return *x.worst;
  Tensor reach = zeros(x.value.shape());
  for (int member = 0; member < 4; ++member) {
    if (const std::optional<Tensor> by = x.deviation(member)) {
      reach = site.arrays().each(reach, *by,
                                 [](double most, double d) { return std::max(most, 4 * std::abs(d)); });
    }
  }
  return reach;
}

Estimate loosened(const Site& site, const Estimate& x, const NumberFormat& precision) {
  if (!site.carries()) return x;
  const Reader values(site.arrays().wide(x.value));
  const double scale = site.arithmetic().truncates() ? 1 : 0.5;
  return with_local(site, x, [&](Piece& piece) {
    Block spare;
    const double* y = values.read(piece.first, piece.count, spare);
    for (std::int64_t i = 0; i < piece.count; ++i) {
      const double reach = std::abs(y[i]) + (site.bounds ? piece.worst[i] : 0);
      piece.local_worst[i] = reach == 0 ? 0 : scale * precision.ulp(reach);
      piece.local_sigma[i] = y[i] == 0 ? 0 : scale * precision.ulp(y[i]) / std::sqrt(3.0);
    }
  });
}

}  // namespace halfulp::checking
