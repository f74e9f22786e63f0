#include <algorithm>

#include <halfulp/train.hpp>

#include "train/exact_sums.hpp"

namespace halfulp {
namespace {

void require_alike(const Parameters& like, const Parameters& other) {
  for (const Binding& binding : like.field()) other.of(binding.symbol);
  for (const Binding& binding : other.field()) like.of(binding.symbol);
}

}  // namespace

GradientAccumulator::GradientAccumulator(Parameters like) : like_(std::move(like)) {
  std::vector<TensorType> types;
  for (const Binding& binding : like_.field()) types.push_back(binding.tensor.type());
  sums_ = train::empty_sums(types);
}

void GradientAccumulator::add(const Parameters& gradients) {
  require_alike(like_, gradients);
  count_ = train::total_count(count_, 1);
  for (std::size_t k = 0; k < sums_.size(); ++k) train::add(sums_[k], gradients.field()[k].tensor);
}

void GradientAccumulator::merge(const GradientAccumulator& other) {
  require_alike(like_, other.like_);
  count_ = train::total_count(count_, other.count_);
  for (std::size_t k = 0; k < sums_.size(); ++k)
    train::merge(sums_[k], other.sums_[k], like_.field()[k].tensor.dtype());
}

void GradientAccumulator::clear() {
  for (train::Sums& sums : sums_) std::ranges::fill(sums, 0);
  count_ = 0;
}

Parameters GradientAccumulator::sum() const { return divided(1); }
Parameters GradientAccumulator::mean() const { return divided(train::mean_divisor(count_)); }

Parameters GradientAccumulator::divided(std::int64_t divisor) const {
  std::vector<Binding> results;
  for (std::size_t k = 0; k < sums_.size(); ++k) {
    const auto& [symbol, tensor] = like_.field()[k];
    results.push_back({symbol, train::quotients(sums_[k], tensor.type(), divisor)});
  }
  return like_.with(results);
}

}  // namespace halfulp
