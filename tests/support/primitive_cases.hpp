#pragma once

#include <functional>
#include <vector>

#include <halfulp/primitive.hpp>

namespace halfulp::test {

struct PrimitiveCase {
  Primitive primitive;
  std::vector<Tensor> operands;
  TensorType result;
};

/// A small use of each primitive that is not elementwise, on operands that `make` gives in `dtype`.
inline std::vector<PrimitiveCase> structured_cases(DType dtype,
                                                   const std::function<Tensor(const Shape&)>& make) {
  using namespace primitive;
  const Window padded{{2, 2}, {1, 2}, {1, 1}, {1, 0}, {0, 1}};
  const Window plain{{2}, {1}, {2}, {0}, {0}};
  const Tensor index = Tensor::of_integers({3, 2}, {0, 1, -1, 1, 0, 1});
  std::vector<PrimitiveCase> cases;
  const auto add = [&](Primitive primitive, const std::vector<Shape>& shapes, Shape result,
                       bool indices = false) {
    cases.push_back({std::move(primitive), {}, {indices ? i64 : dtype, std::move(result)}});
    for (const Shape& shape : shapes) cases.back().operands.push_back(make(shape));
  };
  for (int k = 0; k < reduction_count; ++k) {
    const auto kind = static_cast<Reduction>(k);
    add(Reduce{kind, {1}}, {{2, 4, 3}}, {2, 3}, kind >= Reduction::argmax);
    if (kind >= Reduction::argmax || kind == Reduction::mean) continue;
    add(Reduce{kind, {0}}, {{0, 2}}, {2});
    add(Scatter{0, kind}, {{4, 2}, {3, 2}}, {4, 2});
    cases.back().operands.insert(cases.back().operands.begin() + 1, index);
  }
  add(Gather{0}, {{4, 2}}, {3, 2});
  cases.back().operands.push_back(index);
  add(AddAll{}, {{5}, {5}, {5}}, {5});
  add(CumSum{0}, {{4, 3}}, {4, 3});
  add(CumSum{1, true, true}, {{3, 4}}, {3, 4});
  add(ProdOfOthers{}, {{3, 3}}, {3, 3});
  add(ArgSort{1, true}, {{3, 5}}, {3, 5}, true);
  add(MatMul{}, {{2, 3, 4}, {2, 4, 5}}, {2, 3, 5});
  add(MatMul{}, {{3, 2}, {2, 2}, {3, 2}}, {3, 2});
  add(MatMul{}, {{2, 0}, {0, 2}}, {2, 2});
  add(Conv{Conv::Side::response, padded, 2, {3, 3}}, {{1, 2, 3, 3}, {2, 1, 2, 2}, {1, 2, 3, 2}},
      {1, 2, 3, 2});
  add(Conv{Conv::Side::image, padded, 2, {3, 3}}, {{1, 2, 3, 2}, {2, 1, 2, 2}}, {1, 2, 3, 3});
  add(Conv{Conv::Side::filter, padded, 2, {3, 3}}, {{1, 2, 3, 3}, {1, 2, 3, 2}}, {2, 1, 2, 2});
  add(MaxPool{padded}, {{1, 2, 3, 3}}, {1, 2, 3, 2});
  add(MaxPool{padded, true}, {{1, 2, 3, 3}}, {1, 2, 3, 2}, true);
  add(Unfold{plain}, {{2, 5}}, {2, 3, 2});
  add(Fold{plain, {5}}, {{2, 3, 2}}, {2, 5});
  add(Reshape{{6}}, {{2, 3}}, {6});
  add(Permute{{1, 0}}, {{2, 3}}, {3, 2});
  add(Broadcast{{2, 3}}, {{2, 1}}, {2, 3});
  add(Slice{{4}, {-2}, {2}}, {{5}}, {2});
  add(Pad{{1}, {2}, {5}}, {{2}, {}}, {5});
  add(Concat{1}, {{2, 1}, {2, 2}}, {2, 3});
  return cases;
}

}  // namespace halfulp::test
