#include "check/causes/quantisers.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <fmt/core.h>

#include "check/causes/steps.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using Step = Steps::Step;

/// Earlier ones are hidden by the flips of those that follow.
constexpr int most_places = 4;
/// Of one run of the region. A place takes about forty.
constexpr double most_work_of_a_run = 1e8;
constexpr double least_share = 0.9;
constexpr std::string_view int8_operands = "int8-operands";
/// Some factor or other moves any few levels that lie near a midpoint.
constexpr std::int64_t fewest_moved = 8;

bool rounds_to_nearest(const Primitive& step) { return step == Primitive(p::Map{p::Unary::round}); }

double dot(const Elements& a, const Elements& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// The minimum of a function that falls and then rises, by golden section.
double lowest_point(const std::function<double(double)>& function, double low, double high) {
  constexpr double inner = std::numbers::phi - 1;
  double a = high - inner * (high - low), b = low + inner * (high - low), at_a = function(a),
         at_b = function(b);
  while (high - low > 1e-6) {
    if (at_a < at_b) {
      high = std::exchange(b, a);
      a = high - inner * (high - low);
      at_b = std::exchange(at_a, function(a));
    } else {
      low = std::exchange(a, b);
      b = low + inner * (high - low);
      at_a = std::exchange(at_b, function(b));
    }
  }
  return at_a < at_b ? a : b;
}

/// With a scale for each block of the last axis, which takes its largest magnitude to 127.
Tensor through_int8(const Tensor& x, std::int64_t block) {
  Elements values = x.values();
  const std::int64_t columns = x.shape().back();
  for (std::int64_t first = 0; first < x.size();) {
    const std::span<double> part =
        std::span(values).subspan(first, std::min(block, columns - first % columns));
    const double step = std::abs(std::ranges::max(part, {}, [](double a) { return std::abs(a); })) / 127;
    for (double& a : part) a = step > 0 ? step * std::nearbyint(a / step) : a;
    first += std::ssize(part);
  }
  return Tensor::of(x.shape(), values, f64);
}

class QuantiserSearch {
 public:
  QuantiserSearch(const Steps& steps, const Tensor& got)
      : steps_(steps),
        all_(steps.all()),
        error_(steps.arrays()
                   .each(got, all_.back().value,
                         [](double a, double b) { return std::isfinite(a - b) ? a - b : 0; })
                   .values()) {}

  std::optional<Finding::Explanation> run() && {
    int places = 0;
    for (std::size_t i = all_.size(); i-- > 0 && places < most_places && !best_;) {
      const bool quantises =
          all_[i].primitive && rounds_to_nearest(*all_[i].primitive) && all_[i].value.size() >= fewest_moved;
      if (quantises) try_quantiser(i);
      const bool multiplies = all_[i].as<p::MatMul>() != nullptr;
      places += quantises || (multiplies && (try_saturation(i) || try_int8_operands(i))) ? 1 : 0;
    }
    return best_;
  }

 private:
  /// How the result changes if step `at` gives `value`. Later quantisers follow it.
  Elements change(std::size_t at, const Tensor& value) const {
    std::vector<std::size_t> reached{at};
    for (std::size_t i = at + 1; i < all_.size(); ++i) {
      const auto is_reached = [&](std::size_t operand) {
        return std::ranges::binary_search(reached, operand);
      };
      if (std::ranges::any_of(all_[i].operands, is_reached)) reached.push_back(i);
    }
    return steps_.change(reached, [&](const Step& step, const std::vector<Tensor>& operands) {
      return &step == &all_[at] ? value : steps_.computed(step, operands);
    });
  }

  double share_of(std::size_t at, const Tensor& value) const {
    const Elements rest = plus(error_, -1, change(at, value));
    return 1 - dot(rest, rest) / dot(error_, error_);
  }

  void suspect(std::size_t at, const Tensor& value, Finding::Explanation explanation) {
    const Elements moved = steps_.arrays().added(value, all_[at].value, -1).values();
    if (all_[at].as<p::Map>() != nullptr && std::ssize(moved) - std::ranges::count(moved, 0.0) < fewest_moved)
      return;
    explanation.share = share_of(at, value);
    if (explanation.share > (best_ ? best_->share : least_share)) best_ = std::move(explanation);
  }

  std::string place_of(std::size_t at) const {
    return all_[at].node.empty() ? "" : " of " + in_quotes(all_[at].node);
  }

  void try_quantiser(std::size_t at) {
    const auto levels = [&](const auto& function) {
      return steps_.arrays().each(all_[all_[at].operands[0]].value, function);
    };
    const std::string subject = "the quantiser" + place_of(at);
    suspect(at, levels([](double x) { return std::trunc(x); }),
            {"truncation", subject + " rounds toward zero, where it should round to nearest"});
    suspect(at, levels([](double x) { return std::floor(x); }),
            {"truncation", subject + " rounds down, where it should round to nearest"});

    const auto shifted = [&](double by) { return levels([by](double x) { return std::nearbyint(x) + by; }); };
    const Elements of_one = change(at, shifted(1));
    if (const double by = std::nearbyint(dot(error_, of_one) / dot(of_one, of_one)); std::isfinite(by))
      suspect(at, shifted(by),
              {"shifted-levels", fmt::format("{} has its zero point off by {:+}", subject, by), by});
    if (best_) return;

    const auto scaled = [&](double factor) {
      return levels([factor](double x) { return std::nearbyint(x * factor); });
    };
    const double factor = lowest_point([&](double tried) { return -share_of(at, scaled(tried)); }, 0.4, 2.5);
    suspect(at, scaled(factor),
            {"scaled-step", fmt::format("what {} rounds is scaled by {:.5g}", subject, factor), factor});
  }

  /// A factor of a product, as the bytes that it is made from and their scales.
  struct Bytes {
    Elements levels, scales;
    bool is_signed;
  };

  std::optional<Bytes> bytes_of(const Step* step) const {
    const Shape shape = step->value.shape();
    Tensor scales = Tensor::filled({f64, shape}, 1);
    for (; step->value.dtype() != i8 && step->value.dtype() != u8; step = &all_[step->operands[0]]) {
      if (step->primitive == Primitive(p::Zip{p::Binary::mul})) {
        scales = steps_.arrays().each(scales, all_[step->operands[1]].value, std::multiplies());
      } else if (step->primitive != Primitive(p::Zip{p::Binary::sub}) && step->as<p::Cast>() == nullptr &&
                 step->as<p::Broadcast>() == nullptr && step->as<p::Reshape>() == nullptr) {
        return {};
      }
      if (all_[step->operands[0]].value.size() != scales.size()) return {};
    }
    return Bytes{step->value.values(), scales.values(), step->value.dtype() == i8};
  }

  /// x86's `pmaddubsw` multiplies unsigned by signed bytes, and adds each two products in 16 bits. Signed
  /// activations are moved by 128 for it. False if the product is not one of bytes.
  bool try_saturation(std::size_t at) {
    const Step& product = all_[at];
    const std::optional<Bytes> a = bytes_of(&all_[product.operands[0]]),
                               b = bytes_of(&all_[product.operands[1]]);
    if (!a || !b || !b->is_signed || a->levels.empty() || product.value.size() == 0) return false;
    const auto depth = static_cast<std::size_t>(all_[product.operands[0]].value.shape().back());
    const auto columns = static_cast<std::size_t>(product.value.shape().back());
    Elements sums = product.value.values();
    const std::size_t rows = sums.size() / columns, matrices = b->levels.size() / (depth * columns);
    if (a->levels.size() != rows * depth || matrices == 0 || rows % matrices != 0) return false;
    const double offset = a->is_signed ? 128 : 0;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t k = 0; k + 1 < depth; k += 2) {
        const std::size_t i = row * depth + k, first = (row / (rows / matrices) * depth + k) * columns;
        for (std::size_t j = first; j < first + columns; ++j) {
          const double pair =
              (a->levels[i] + offset) * b->levels[j] + (a->levels[i + 1] + offset) * b->levels[j + columns];
          sums[row * columns + j - first] +=
              (std::clamp(pair, -32768.0, 32767.0) - pair) * a->scales[i] * b->scales[j];
        }
      }
    }
    suspect(
        at, Tensor::of(product.value.shape(), sums, product.value.dtype()),
        {"saturated-pairs",
         fmt::format("the product{} adds each two terms in 16 bits, which saturate, as on x86 without VNNI; "
                     "unsigned or 7-bit weights avoid that",
                     place_of(at))});
    return true;
  }

  /// Kernels for weights of 4 bits round each block of the other factor to int8. False for other weights.
  bool try_int8_operands(std::size_t at) {
    const Step& product = all_[at];
    const Step* weight = &all_[product.operands[1]];
    while (weight->is_float() && !weight->operands.empty()) weight = &all_[weight->operands[0]];
    if (!is_sub_byte(weight->value.dtype()) || !product.is_float()) return false;
    std::vector<Tensor> operands;
    operands.reserve(product.operands.size());
    for (const std::size_t operand : product.operands) operands.push_back(all_[operand].value);
    const Tensor x = operands[0];
    for (std::int64_t block = 16; block <= 256; block *= 2) {
      operands[0] = through_int8(x, block);
      suspect(at, steps_.computed(product, operands),
              {std::string(int8_operands),
               fmt::format("the product{} rounds each {} elements of its first factor to int8", place_of(at),
                           block)});
    }
    return true;
  }

  const Steps& steps_;
  const std::vector<Step>& all_;
  Elements error_;
  std::optional<Finding::Explanation> best_;
};

}  // namespace

Diagnosis quantisation_fault(const Regions& regions, const CheckOptions& options) {
  const Graph& graph = regions.graph();
  bool has_levels = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    has_levels = has_levels || node.type.dtype == i8 || is_sub_byte(node.type.dtype) ||
                 (node.operation && std::ranges::any_of(primitives_of(*node.operation),
                                                        [](auto* step) { return rounds_to_nearest(*step); }));
  }
  if (!has_levels) return {};
  const std::optional<Steps> steps = Steps::of(regions, regions.claims[0].node, options);
  if (!steps || steps->work() > most_work_of_a_run) return {};
  const std::optional<Finding::Explanation> found = QuantiserSearch(*steps, regions.supplied[0]()).run();
  return found ? Diagnosis{{*found}, found->hypothesis != int8_operands} : Diagnosis{};
}

}  // namespace halfulp::checking
