#include "ideal/program.hpp"

#include "support/defined.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using List = std::vector<double>;
using Step = std::uint32_t;

/// Writes a program on constants, whose steps are in f64 unless a type is given.
class Steps {
 public:
  Step tensor(const Tensor& tensor) { return push({tensor, {}, tensor.type()}); }
  Step constant(const List& values) { return tensor(row(values, f64)); }
  Step apply(const Primitive& primitive, const std::vector<Step>& operands,
             const std::optional<TensorType>& type = {}) {
    return push({primitive, operands, type.value_or(program_.steps[operands.back()].type)});
  }
  Step map(Unary function, Step x) { return apply(Map{function}, {x}); }
  Step zip(Binary function, Step a, Step b) {
    return apply(Zip{function}, {a, b}, TensorType{is_comparison(function) ? boolean : f64, shape_of(a)});
  }
  /// The values themselves, in intervals that are never points.
  Step detour(const List& values) {
    const Step prime = constant(List(values.size(), 1000003));
    return zip(Binary::mul, zip(Binary::div, constant(values), prime), prime);
  }

  Tensor rounded(Step x, DType dtype = f32) {
    apply(Cast{dtype, Cast::Mode::carrying}, {x}, TensorType{dtype, shape_of(x)});

    return ideal::correctly_rounded(program_, {});
  }

 private:
  Shape shape_of(Step x) const { return program_.steps[x].type.shape; }
  Step push(Program::Step step) {
    program_.steps.push_back(std::move(step));
    return program_.steps.size() - 1;
  }

  Program program_;
};

TEST(CorrectlyRounded, AnUnderflowKeepsItsSignThoughTheFirstPrecisionsCannotTellIt) {
  Steps s;
  const Step scale = s.constant({0x1p-200, 0x1p-200});
  const Step near_one = s.zip(Binary::add, s.detour({1, 1}), s.constant({-0x1p-300, 0}));
  const Step tiny = s.zip(Binary::mul, s.zip(Binary::sub, near_one, s.constant({1, 1})), scale);
  EXPECT_TRUE(same_bits(s.rounded(tiny), row({-0.0, 0})));
}

TEST(CorrectlyRounded, ASumKeepsWhatItsCancellingTermsWouldAbsorb) {
  Steps s;
  const Step powers = s.map(Unary::exp, s.constant({0, -1e4, -1e4 - 1}));
  const Step terms =
      s.apply(Concat{0}, {s.zip(Binary::mul, powers, s.constant({1, -1, 1})), s.constant(List{-1})},
              TensorType{f64, {4}});
  const Step total = s.apply(Reduce{Reduction::sum, {0}, true}, {terms}, TensorType{f64, {1}});
  EXPECT_TRUE(same_bits(s.rounded(total), row({-0.0})));
}

TEST(CorrectlyRounded, ATinyElementOfAMatrixProductIsPositiveZeroUnlessItIsExactOrScaledBack) {
  Steps s;
  const Step left = s.tensor(Tensor::of({4, 1}, {0x1p-801, 0x1p-799, 0, 0x1p-900}, f64));
  const Step product =
      s.apply(MatMul{}, {left, s.tensor(Tensor::of({1, 1}, {-1.0}, f64))}, TensorType{f64, {4, 1}});
  const Step scaled = s.zip(Binary::mul, product, s.tensor(Tensor::of({4, 1}, {1, 1, 1, 0x1p900}, f64)));
  EXPECT_TRUE(same_bits(s.rounded(scaled), Tensor::of({4, 1}, {0, -0.0, -0.0, -1})));
  EXPECT_TRUE(same_bits(s.rounded(scaled, f64), Tensor::of({4, 1}, {-0x1p-801, -0x1p-799, -0.0, -1}, f64)));
}

TEST(CorrectlyRounded, AtTheCapAnIntervalIsTheTieOrZeroThatItHolds) {
  Steps s;
  EXPECT_TRUE(same_bits(s.rounded(s.detour({1 + 0x1p-24, 1 + 0x3p-24, -0x1p-150, 0x1.ffffffp127})),
                        row({1, 1 + 0x1p-22, -0.0, inf})));
  const Step zero = s.zip(Binary::sub, s.detour({1}), s.constant(List{1}));
  EXPECT_TRUE(same_bits(s.rounded(s.map(Unary::recip, zero)), row({inf})));
  EXPECT_TRUE(same_bits(s.rounded(s.map(Unary::sqrt, zero)), row({0})));
  EXPECT_TRUE(same_bits(s.rounded(s.map(Unary::acos, s.detour({1, 2}))), row({0, nan})));
}

TEST(CorrectlyRounded, AtTheCapWhatOverlapsIsEqual) {
  Steps s;
  EXPECT_EQ(s.rounded(s.map(Unary::floor, s.detour({1, -2}))).values(), (List{1, -2}));
  EXPECT_EQ(s.rounded(s.map(Unary::round, s.detour({0.5, 1.5}))).values(), (List{0, 2}));
  EXPECT_EQ(s.rounded(s.detour({3, -3}), i32).values(), (List{3, -3}));

  // These are all the root of 2, by different routes.
  const Step roots =
      s.zip(Binary::div, s.map(Unary::sqrt, s.constant({50, 18, 2, 98})), s.constant({5, 3, 1, 7}));
  const Step root = s.map(Unary::sqrt, s.constant({2, 2, 2, 2}));
  EXPECT_EQ(s.rounded(s.zip(Binary::less, roots, root), boolean).values(), (List{0, 0, 0, 0}));
  EXPECT_EQ(s.rounded(s.zip(Binary::greater_equal, roots, root), boolean).values(), (List{1, 1, 1, 1}));
  EXPECT_TRUE(same_bits(s.rounded(s.zip(Binary::mod, roots, root)), row({0, 0, 0, 0})));
  for (const bool largest : {false, true}) {
    EXPECT_EQ(s.rounded(s.apply(ArgSort{0, largest}, {roots}, TensorType{i64, {4}}), i64).values(),
              (List{0, 1, 2, 3}));
    const Reduce choice{largest ? Reduction::argmax : Reduction::argmin, {0}};
    EXPECT_EQ(s.rounded(s.apply(choice, {roots}, TensorType{i64, {}}), i64).item(), 0);
  }
}

TEST(CorrectlyRounded, AnIndexThatOnlyTheCapDecidesIsReadOrRefused) {
  const auto read = [](double place) {
    Steps s;
    const Step index = s.apply(Cast{i64}, {s.detour({place})}, TensorType{i64, {1}});
    return s.rounded(s.apply(Gather{0}, {s.constant({10, 20, 30}), index}, TensorType{f64, {1}})).item();
  };
  EXPECT_EQ(read(2), 30);
  EXPECT_TRUE(refuses<ValueError>([&] { read(3); }, "out of range"));
}

TEST(CorrectlyRounded, BeyondMpfrsRangeAFiniteNumberTimesZeroIsZeroAndWhatIsUnknownIsNan) {
  Steps s;
  const Step huge = s.map(Unary::exp, s.constant({1e30, 1e30, 1e30}));
  const Step factors = s.map(Unary::exp, s.constant({-inf, -1e30, 0}));
  EXPECT_TRUE(same_bits(s.rounded(s.zip(Binary::mul, huge, factors)), row({0, nan, inf})));
}

}  // namespace
}  // namespace halfulp::test
