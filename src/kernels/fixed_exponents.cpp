#include "kernels/fixed_exponents.hpp"

#include "tensor/views.hpp"

namespace halfulp::kernels {
namespace {

/// Below this, compiling takes longer than it saves. An exponent that changes at each call is not worth it
/// either.
constexpr std::int64_t fewest_elements = 256;
constexpr std::size_t most_programs = 8;

}  // namespace

FixedExponents::FixedExponents(const Program& program) : program_(program) {
  // A bool or an integer is exact only while some operand is narrow, so those must stay operands.
  if (!is_floating(program.steps.back().type.dtype)) return;
  std::vector<bool> leads_to_exponent(program.steps.size());
  for (std::uint32_t id = program.steps.size(); id-- > 0;) {
    const Program::Step& step = program.steps[id];
    const auto* primitive = std::get_if<Primitive>(&step.source);
    if (primitive != nullptr && *primitive == Primitive(primitive::Zip{primitive::Binary::pow}) &&
        element_count(step.type.shape) >= fewest_elements) {
      leads_to_exponent[step.operands[1]] = true;
    }
    if (!leads_to_exponent[id]) continue;
    for (const std::uint32_t operand : step.operands) leads_to_exponent[operand] = true;
    if (std::holds_alternative<Program::Operand>(step.source)) exponents_.push_back(id);
  }
}

std::shared_ptr<const Program> FixedExponents::program_for(std::span<const Tensor> operands) const {
  const auto operand_of = [&](std::uint32_t id) -> const Tensor& {
    return operands[std::get<Program::Operand>(program_.steps[id].source).position];
  };
  std::vector<std::uint64_t> key;  // a step, and its bits
  for (const std::uint32_t id : exponents_) {
    if (unrepeated(operand_of(id)).size() == 1) key.insert(key.end(), {id, operand_of(id).bits_at(0)});
  }
  if (key.empty()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (known_.size() == most_programs) return nullptr;
  auto fixed = std::make_shared<Program>();
  fixed->steps = program_.steps;
  for (std::size_t k = 0; k < key.size(); k += 2) {
    // A copy, since a view would keep all of its storage alive.
    const Tensor& value = operand_of(key[k]);
    fixed->steps[key[k]].source = broadcasted(
        Tensor::copy_of({value.dtype(), {}}, {value.data(), size_of(value.dtype())}), value.shape());
  }
  return known_[key] = std::move(fixed);
}

}  // namespace halfulp::kernels
