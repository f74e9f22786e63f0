#include "kernels/fused/recent_values.hpp"

#include <algorithm>
#include <unordered_map>

#include <boost/container_hash/hash.hpp>

#include "kernels/fused/steps.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::fused {
namespace {

/// Addresses are enough, since tensors are immutable and both are alive.
bool same_elements(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.type() == b.type() && a.strides() == b.strides();
}

/// Gives equal numbers to steps that compute the same thing, in any programs.
class Numbering {
 public:
  std::vector<std::size_t> of(const Steps& steps, std::span<const Tensor> operands) {
    std::vector<std::size_t> numbers;
    for (const Step& step : steps) {
      Key key{&step};
      if (const auto* operand = std::get_if<Program::Operand>(&step.source))
        key.given = &operands[operand->position];
      for (const std::uint32_t id : step.operands) key.operands.push_back(numbers[id]);
      numbers.push_back(known_.try_emplace(std::move(key), known_.size()).first->second);
    }
    return numbers;
  }

 private:
  struct Key {
    const Step* step;
    const Tensor* given = nullptr;
    std::vector<std::size_t> operands;

    bool operator==(const Key& other) const {
      const Step &a = *step, &b = *other.step;
      if (a.source.index() != b.source.index() || a.type != b.type || operands != other.operands)
        return false;
      if (given != nullptr) return same_elements(*given, *other.given);
      if (const auto* constant = std::get_if<Tensor>(&a.source))
        return identical(unrepeated(*constant), unrepeated(std::get<Tensor>(b.source)));
      return std::get<Primitive>(a.source) == std::get<Primitive>(b.source);
    }
  };
  struct Hash {
    std::size_t operator()(const Key& key) const {
      std::size_t hash = boost::hash_value(key.operands);
      boost::hash_combine(hash, key.step->type.shape);
      return hash;
    }
  };

  std::unordered_map<Key, std::size_t, Hash> known_;
};

}  // namespace

StageValues recall(const RecentValues& recent, const Schedule& schedule, std::span<const Tensor> operands) {
  StageValues values(schedule.stages.size());
  if (std::ranges::find_first_of(operands, recent.operands, same_elements) == operands.end()) return values;

  Numbering numbering;
  const std::vector<std::size_t> earlier = numbering.of(recent.schedule->steps, recent.operands);
  std::unordered_map<std::size_t, Tensor> by_number;
  for (std::size_t i = 0; i < recent.values.size(); ++i) {
    if (recent.values[i]) by_number.emplace(earlier[recent.schedule->stages[i].step], *recent.values[i]);
  }
  const std::vector<std::size_t> numbers = numbering.of(schedule.steps, operands);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto found = by_number.find(numbers[schedule.stages[i].step]);
    if (found != by_number.end()) values[i] = found->second;
  }
  return values;
}

}  // namespace halfulp::kernels::fused
