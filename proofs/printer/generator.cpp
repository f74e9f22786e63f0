#include "generator.hpp"

#include <random>
#include <string>

#include <halfulp/graph.hpp>
#include <halfulp/ops.hpp>

namespace halfulp::proofs {
namespace {

class Generator {
 public:
  explicit Generator(std::uint32_t seed) : random_(seed) {}

  Problem problem() && {
    for (std::size_t leaves = 2 + below(3); leaves > 0; --leaves) reals_.push_back(leaf());
    grow(3 + below(8));
    if (below(4) == 0) {
      const Value inner = sum(recent());
      reals_.push_back(tape_.differentiate(inner, {reals_[0]}).gradients()[0]);
    }
    const Value left = recent();
    const Value target = sum(left * recent());
    grow(below(3));

    std::vector<NodeId> roots{id_of(target)}, wrt{id_of(reals_[below(2)])};
    for (std::size_t more = below(2); more > 0; --more) roots.push_back(below(tape_.graph().size()));
    for (std::size_t more = below(3); more > 0; --more) wrt.push_back(id_of(any()));
    return {std::move(tape_).seal(), roots[0], roots, wrt};
  }

 private:
  // The standard's distributions differ between libraries.
  std::size_t below(std::size_t bound) { return random_() % bound; }
  NodeId id_of(const Value& value) const { return tape_.graph().id_of(value); }
  Value any() { return reals_[below(reals_.size())]; }
  Value recent() { return reals_[reals_.size() - 1 - below(std::min<std::size_t>(3, reals_.size()))]; }

  Value leaf() {
    const Shape shape = below(3) == 0 ? Shape{2} : Shape{};
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = static_cast<double>(below(7)) - 3;
    const Tensor tensor = Tensor::of(shape, values, f64);
    const std::string name = "x" + std::to_string(reals_.size());
    if (below(4) == 0) return tape_.constant(tensor);
    return below(2) == 0 ? tape_.parameter(name, tensor) : tape_.input(name, tensor);
  }

  void grow(std::size_t count) {
    for (; count > 0; --count) reals_.push_back(operation());
  }

  Value operation() {
    const Value a = recent();
    const Value b = any();
    const Value c = any();
    switch (below(16)) {
      case 0: return a + b;
      case 1: return b - a;
      case 2: return -a;
      case 3: return abs(a);
      case 4: return sum(a);
      case 5: return add_all({a, b, c});
      case 6:
      case 7: return where(c < a, a, b);
      case 8: return b + stop_gradient(a);
      case 9: return b * floor(a);
      case 10: return b - cast(cast(a, i64), f64);
      case 11: return c + detached_product(a, b);
      default: return a * b;
    }
  }

  Value detached_product(const Value& a, const Value& b) {
    const Tape::Scope scope = tape_.no_grad();
    return a * b;
  }

  std::mt19937 random_;
  Tape tape_;
  Values reals_;
};

}  // namespace

Problem generate_problem(std::uint32_t seed) { return Generator(seed).problem(); }

}  // namespace halfulp::proofs
