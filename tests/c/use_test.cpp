#include <algorithm>
#include <array>
#include <cmath>

#include "c/shorthands.hpp"
#include "support/folder.hpp"

namespace halfulp::test {
namespace {

TEST(Tensors, HoldTheBitsThatTheyWereGiven) {
  std::array<std::uint16_t, 3> bits{0x3f80, 0xc020, 0x7f80}, back{};
  const auto made_here =
      made(halfulp_tensor_free, halfulp_tensor_create, type_of("bf16", {3}), bits.data(), 6);
  const auto given = std::exchange(bits, {});
  EXPECT_EQ(numbers_of(made_here), (Numbers{1, -2.5, INFINITY}));
  ok(halfulp_tensor_read(made_here.get(), back.data(), 6));
  EXPECT_EQ(back, given);

  halfulp_type type;
  ok(halfulp_tensor_type(made_here.get(), &type));
  EXPECT_STREQ(type.dtype, "bf16");
  EXPECT_EQ(Extents(type.shape, type.shape + type.rank), Extents{3});
  EXPECT_TRUE(numbers_of(tensor({0, 2}, {})).empty());
}

TEST(Tensors, OfFourBitsTakeAByteAnElement) {
  const std::array<std::uint8_t, 3> codes{0x7, 0x9, 0x3};
  const auto as = [&](const char* dtype) {
    return numbers_of(made(halfulp_tensor_free, halfulp_tensor_create, type_of(dtype, {3}), codes.data(), 3));
  };
  EXPECT_EQ(as("f4e2m1"), (Numbers{6, -0.5, 1.5}));
  EXPECT_EQ(as("i4"), (Numbers{7, -7, 3}));
}

TEST(Tensors, AreCopiedThroughAnyStrides) {
  const auto read = [](const Extents& shape, const Extents& strides, std::int64_t offset) {
    std::array<float, 6> data{0, 1, 2, 3, 4, 5};
    const auto view = made(halfulp_tensor_free, halfulp_tensor_strided, type_of("f32", shape), strides.data(),
                           offset, data.data(), sizeof data);
    data.fill(-1);
    return numbers_of(view);
  };
  EXPECT_EQ(read({3, 2}, {1, 3}, 0), (Numbers{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(read({2, 3}, {0, -2}, 5), (Numbers{5, 3, 1, 5, 3, 1}));
  EXPECT_EQ(read({2}, {1}, 3), (Numbers{3, 4}));
  EXPECT_EQ(read({}, {}, 2), Numbers{2});
}

TEST(Recording, TakesEachKindOfOperandAndAttribute) {
  Recording r;
  const halfulp_value x = r.constant({2, 3}, {3, -1, 2, 0, 5, 4});
  const Extents shape{3, 2}, before{0, 1}, after{0, 0};
  const auto integers = [](const char* name, const Extents& all) {
    return halfulp_integers(name, all.data(), 2);
  };
  const halfulp_attribute two = halfulp_integer("k", 2);
  std::array<halfulp_value, 2> top{};
  ok(halfulp_apply(r.tape(), "top_k", &x, 1, &two, 1, top.data(), 2));

  const auto results = run(r.seal({
      {"number", r.apply("sub", {r.number(1), x})},
      {"real", r.apply("leaky_relu", {x}, {halfulp_real("slope", 0.5)})},
      {"layout", r.apply("transpose", {r.apply("reshape", {x}, {integers("shape", shape)})})},
      {"choice",
       r.apply("pad", {x},
               {integers("before", before), integers("after", after), halfulp_text("fill", "wrap")})},
      {"dtype", r.apply("cast", {x}, {halfulp_text("dtype", "bool")})},
      {"text", r.apply("einsum", {x, x}, {halfulp_text("equation", "ij,ij->i")})},
      {"indices", r.apply("gather_elements", {x, top[1]}, {halfulp_integer("axis", 1)})},
      {"absent", r.apply("layer_norm", {r.constant({2}, {0, 4}), HALFULP_ABSENT, r.constant({2}, {10, 20})},
                         {halfulp_integer("eps", 0)})},
  }));
  EXPECT_EQ(numbers_of(results, "number"), (Numbers{-2, 2, -1, 1, -4, -3}));
  EXPECT_EQ(numbers_of(results, "real"), (Numbers{3, -0.5, 2, 0, 5, 4}));
  EXPECT_EQ(numbers_of(results, "layout"), (Numbers{3, 2, 5, -1, 0, 4}));
  EXPECT_EQ(numbers_of(results, "choice"), (Numbers{2, 3, -1, 2, 4, 0, 5, 4}));
  EXPECT_EQ(numbers_of(results, "dtype"), (Numbers{1, 1, 1, 0, 1, 1}));
  EXPECT_EQ(numbers_of(results, "text"), (Numbers{14, 41}));
  EXPECT_EQ(numbers_of(results, "indices"), (Numbers{3, 2, 5, 4}));
  EXPECT_EQ(numbers_of(results, "absent"), (Numbers{9, 21}));
}

/// loss = sum(w x^2), with w = 3, and its recorded slope by x.
Owned<halfulp_model> weighted_squares() {
  Recording r;
  halfulp_value w = HALFULP_ABSENT, slope = HALFULP_ABSENT;
  ok(halfulp_parameter(r.tape(), "w", tensor({}, {3}).get(), &w));
  const halfulp_value x = r.input("x", {2}), squares = r.apply("mul", {x, x});
  ok(halfulp_name(r.tape(), squares, "squares"));
  const halfulp_value loss = r.apply("sum", {r.apply("mul", {w, squares})});
  ok(halfulp_differentiate(r.tape(), loss, HALFULP_ABSENT, &x, 1, &slope));
  return r.seal({{"loss", loss}, {"slope", slope}});
}

TEST(Running, GivesOutputsKeptValuesAndGradients) {
  const auto model = weighted_squares();
  const auto inputs = named({{"x", tensor({2}, {1, -2})}});
  const std::array<const char*, 2> keep{"squares"}, wrt{"x"};
  const auto results = run(model, inputs, {.keep = keep.data(), .grad = "loss"});
  EXPECT_EQ(numbers_of(results, "loss"), Numbers{15});
  EXPECT_EQ(numbers_of(results, "squares"), (Numbers{1, 4}));
  EXPECT_EQ(numbers_of(results, "slope"), (Numbers{6, -12}));
  EXPECT_EQ(numbers_of(results, "grad/x"), (Numbers{6, -12}));
  EXPECT_EQ(numbers_of(results, "grad/w"), Numbers{5});

  const auto cotangent = tensor({2}, {1, 10});
  const auto seeded =
      run(model, inputs, {.grad = "squares", .wrt = wrt.data(), .cotangent = cotangent.get()});
  EXPECT_EQ(numbers_of(seeded, "grad/x"), (Numbers{2, -40}));
  const char* const* names = nullptr;
  std::size_t count = 0;
  ok(halfulp_tensors_names(seeded.get(), &names, &count));
  EXPECT_EQ(std::vector<std::string>(names, names + count),
            (std::vector<std::string>{"grad/x", "loss", "slope"}));
}

TEST(Running, FollowsTheNumerics) {
  Recording r;
  const auto model = r.seal({{"y", r.apply("sum", {r.constant({3}, {1e30, 1, -1e30})})}});
  EXPECT_EQ(numbers_of(run(model), "y"), Numbers{1});
  EXPECT_EQ(numbers_of(run(model, {}, {.numerics = "emulated", .arithmetic = "order=sequential"}), "y"),
            Numbers{0});
}

TEST(Files, KeepAModelAndItsInputs) {
  const Folder folder;
  ok(halfulp_tensors_save(named({{"x", tensor({2}, {1, -2})}}).get(), (folder / "in.npz").c_str()));
  const auto inputs = made(halfulp_tensors_free, halfulp_tensors_load, (folder / "in.npz").c_str());
  for (const std::string& path : {folder / "model.onnx", folder / "model.halfulp"}) {
    ok(halfulp_model_save(weighted_squares().get(), nullptr, path.c_str()));
    const auto model = made(halfulp_model_free, halfulp_model_load, path.c_str());
    EXPECT_EQ(numbers_of(run(model, inputs), "loss"), Numbers{15});

    const char* const* names = nullptr;
    const halfulp_type* types = nullptr;
    std::size_t count = 0;
    ok(halfulp_model_inputs(model.get(), &names, &types, &count));
    ASSERT_EQ(count, 1);
    EXPECT_STREQ(names[0], "x");
    EXPECT_EQ(types[0].shape[0], 2);
    ok(halfulp_model_outputs(model.get(), &names, &count));
    ASSERT_EQ(count, 2);
    EXPECT_STREQ(names[1], "slope");
  }
}

TEST(Checking, NamesTheFirstBadTensor) {
  const auto model = weighted_squares();
  const auto inputs = named({{"x", tensor({2}, {1, -2})}});
  const halfulp_check_options options{.grad = "loss", .profile = R"({"name": "mine"})"};
  for (const double gradient : {5.0, 5.001}) {
    const auto dump = named({{"loss", tensor({}, {15})}, {"grad/w", tensor({}, {gradient})}});
    const auto report =
        made(halfulp_report_free, halfulp_check, model.get(), inputs.get(), dump.get(), &options);
    halfulp_verdict verdict{};
    halfulp_finding finding;
    const char *first_bad = "", *text = nullptr, *json = nullptr;
    ok(halfulp_report_verdict(report.get(), &verdict));
    ok(halfulp_report_first_bad(report.get(), &first_bad));
    ok(halfulp_report_text(report.get(), &text));
    ok(halfulp_report_json(report.get(), &json));
    ok(halfulp_report_finding(report.get(), "grad/w", &finding));
    EXPECT_EQ(verdict, gradient == 5 ? HALFULP_EXACT : HALFULP_WRONG);
    EXPECT_STREQ(first_bad, gradient == 5 ? nullptr : "grad/w");
    EXPECT_EQ(finding.verdict, verdict);
    EXPECT_NEAR(finding.local_error, gradient / 5 - 1, 1e-6);
    EXPECT_TRUE(std::string(text).starts_with(halfulp_verdict_name(verdict))) << text;
    EXPECT_NE(std::string(json).find("\"mine\""), std::string::npos);
    EXPECT_TRUE(fails(halfulp_report_finding(report.get(), "w", &finding), HALFULP_NAME_ERROR, "\"w\""));
  }
}

}  // namespace
}  // namespace halfulp::test
