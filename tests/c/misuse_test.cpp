#include <array>
#include <fstream>
#include <thread>
#include <tuple>

#include "c/shorthands.hpp"

namespace halfulp::test {
namespace {

/// Makes each pointer null in turn, but for those at the places `optional`.
template <class... Parameters>
void expect_nulls_refused(halfulp_status (*function)(Parameters...), const std::vector<int>& optional,
                          std::type_identity_t<Parameters>... arguments) {
  for (int place = 0; place < static_cast<int>(sizeof...(arguments)); ++place) {
    if (std::count(optional.begin(), optional.end(), place) > 0) continue;
    std::tuple changed(arguments...);
    int at = 0;
    bool is_pointer = false;
    const auto blank = [&]<class T>(T& argument) {
      if (at++ != place) return;
      if constexpr (std::is_pointer_v<T>) argument = nullptr;
      is_pointer = std::is_pointer_v<T>;
    };
    std::apply([&](auto&... each) { (blank(each), ...); }, changed);
    if (!is_pointer) continue;
    EXPECT_TRUE(fails(std::apply(function, changed), HALFULP_USAGE_ERROR, "is null")) << "argument " << place;
  }
}

TEST(Misuse, ANullPointerIsRefusedByEachFunction) {
  Recording open, sealed;
  const auto model = sealed.seal({{"y", sealed.apply("exp", {sealed.constant({1}, {0})})}});
  const auto one = tensor({1}, {1});
  const auto dump = named({{"y", one}});
  const auto report = made(halfulp_report_free, halfulp_check, model.get(), nullptr, dump.get(), nullptr);
  const Extents shape{1};
  const halfulp_type type = type_of("f32", shape);
  const halfulp_value x = open.input("x", {});
  const halfulp_attribute slope = halfulp_real("slope", 1);
  struct {
    halfulp_tensor* tensor;
    halfulp_tensors* tensors;
    halfulp_tape* tape;
    halfulp_model* model;
    halfulp_report* report;
    halfulp_value value;
    halfulp_type type;
    halfulp_verdict verdict;
    halfulp_finding finding;
    const halfulp_type* types;
    const char* const* names;
    const char* text;
    std::size_t count;
    double number;
  } out{};

  expect_nulls_refused(halfulp_tensor_create, {}, type, &out.number, 4, &out.tensor);
  expect_nulls_refused(halfulp_tensor_strided, {}, type, shape.data(), 0, &out.number, 4, &out.tensor);
  expect_nulls_refused(halfulp_tensor_from_doubles, {}, type, &out.number, 1, &out.tensor);
  expect_nulls_refused(halfulp_tensor_type, {}, one.get(), &out.type);
  expect_nulls_refused(halfulp_tensor_size, {1, 2}, one.get(), &out.count, &out.count);
  expect_nulls_refused(halfulp_tensor_read, {}, one.get(), &out.number, 4);
  expect_nulls_refused(halfulp_tensor_to_doubles, {}, one.get(), &out.number, 1);
  expect_nulls_refused(halfulp_tensors_create, {}, &out.tensors);
  expect_nulls_refused(halfulp_tensors_load, {}, "unread", &out.tensors);
  expect_nulls_refused(halfulp_tensors_save, {}, dump.get(), "unwritten");
  expect_nulls_refused(halfulp_tensors_put, {}, dump.get(), "y", one.get());
  expect_nulls_refused(halfulp_tensors_get, {}, dump.get(), "y", &out.tensor);
  expect_nulls_refused(halfulp_tensors_names, {}, dump.get(), &out.names, &out.count);
  expect_nulls_refused(halfulp_tape_create, {}, &out.tape);
  expect_nulls_refused(halfulp_input, {}, open.tape(), "a", type, &out.value);
  expect_nulls_refused(halfulp_parameter, {}, open.tape(), "a", one.get(), &out.value);
  expect_nulls_refused(halfulp_constant, {}, open.tape(), one.get(), &out.value);
  expect_nulls_refused(halfulp_number, {}, open.tape(), 1, &out.value);
  expect_nulls_refused(halfulp_value_type, {}, open.tape(), x, &out.type);
  expect_nulls_refused(halfulp_apply, {}, open.tape(), "leaky_relu", &x, 1, &slope, 1, &out.value, 1);
  expect_nulls_refused(halfulp_differentiate, {}, open.tape(), x, HALFULP_ABSENT, &x, 1, &out.value);
  expect_nulls_refused(halfulp_name, {}, open.tape(), x, "a");
  expect_nulls_refused(halfulp_output, {}, open.tape(), x, "a");
  expect_nulls_refused(halfulp_tape_seal, {}, open.tape(), &out.model);
  expect_nulls_refused(halfulp_model_load, {}, "unread", &out.model);
  expect_nulls_refused(halfulp_model_save, {1}, model.get(), nullptr, "unwritten.onnx");
  expect_nulls_refused(halfulp_model_inputs, {}, model.get(), &out.names, &out.types, &out.count);
  expect_nulls_refused(halfulp_model_outputs, {}, model.get(), &out.names, &out.count);
  expect_nulls_refused(halfulp_run, {1, 2}, model.get(), nullptr, nullptr, &out.tensors);
  expect_nulls_refused(halfulp_check, {1, 3}, model.get(), nullptr, dump.get(), nullptr, &out.report);
  expect_nulls_refused(halfulp_report_verdict, {}, report.get(), &out.verdict);
  expect_nulls_refused(halfulp_report_first_bad, {}, report.get(), &out.text);
  expect_nulls_refused(halfulp_report_text, {}, report.get(), &out.text);
  expect_nulls_refused(halfulp_report_json, {}, report.get(), &out.text);
  expect_nulls_refused(halfulp_report_finding, {}, report.get(), "y", &out.finding);
  EXPECT_EQ(out.verdict, HALFULP_INCONCLUSIVE) << "a failed call must not read as a pass";
  EXPECT_EQ(out.finding.verdict, HALFULP_INCONCLUSIVE);

  halfulp_tensor_free(nullptr);
  halfulp_tensors_free(nullptr);
  halfulp_tape_free(nullptr);
  halfulp_model_free(nullptr);
  halfulp_report_free(nullptr);
}

TEST(Misuse, AWrongSizeIsRefusedBeforeAnyByteIsTouched) {
  std::array<double, 6> data{};
  const auto six = tensor({2, 3}, Numbers(6));
  halfulp_tensor* out = six.get();
  const auto create = [&](halfulp_type type, std::size_t bytes) {
    return halfulp_tensor_create(type, data.data(), bytes, &out);
  };
  EXPECT_TRUE(fails(create(type_of("f32", {2, 3}), 6), HALFULP_SHAPE_ERROR, "needs 24 bytes, but got 6"));
  EXPECT_EQ(out, nullptr);
  EXPECT_TRUE(fails(create(type_of("f32", {2, 3}), SIZE_MAX), HALFULP_LIMIT_ERROR, "`data`"));
  EXPECT_TRUE(fails(create(type_of("f32", {-2, -3}), 24), HALFULP_SHAPE_ERROR, "negative"));
  EXPECT_TRUE(fails(create(type_of("f32", {INT64_MAX, 4}), 24), HALFULP_LIMIT_ERROR, "limit"));
  EXPECT_TRUE(fails(create(type_of("float", {6}), 24), HALFULP_VALUE_ERROR, "f32"));
  EXPECT_TRUE(fails(create({"f32", SIZE_MAX, nullptr}, 24), HALFULP_LIMIT_ERROR, "rank"));
  EXPECT_TRUE(fails(create({"f32", 2, nullptr}, 24), HALFULP_USAGE_ERROR, "type.shape"));
  EXPECT_TRUE(fails(create({}, 24), HALFULP_USAGE_ERROR, "type.dtype"));
  EXPECT_TRUE(fails(halfulp_tensor_from_doubles(type_of("f32", {6}), data.data(), 1 << 30, &out),
                    HALFULP_SHAPE_ERROR, "needs 6"));
  EXPECT_TRUE(fails(halfulp_tensor_read(six.get(), data.data(), 6), HALFULP_SHAPE_ERROR, "24 bytes"));
  EXPECT_TRUE(fails(halfulp_tensor_to_doubles(six.get(), data.data(), 48), HALFULP_SHAPE_ERROR, "6 numbers"));
  for (const auto& [stride, offset] : std::vector<std::pair<std::int64_t, std::int64_t>>{
           {3, 0}, {-1, 1}, {1, 4}, {1, -1}, {INT64_MAX, 0}, {INT64_MIN, INT64_MAX}}) {
    EXPECT_TRUE(
        fails(halfulp_tensor_strided(type_of("f64", {3}), &stride, offset, data.data(), sizeof data, &out),
              HALFULP_SHAPE_ERROR, "outside its storage"));
  }
}

TEST(Misuse, AValueOfAnotherTapeIsRefusedEvenOnceThatIsFreed) {
  const halfulp_value stale = Recording().input("x", {});
  Recording r;
  const halfulp_value x = r.input("x", {});
  halfulp_value out = HALFULP_ABSENT;
  for (const halfulp_value other : {stale, x + 1, x - 1, halfulp_value{1}}) {
    EXPECT_TRUE(fails(r.attempt("add", {x, other}), HALFULP_USAGE_ERROR, "not of this tape"));
    EXPECT_TRUE(fails(halfulp_output(r.tape(), other, "y"), HALFULP_USAGE_ERROR, "not of this tape"));
    EXPECT_TRUE(fails(halfulp_differentiate(r.tape(), x, 0, &other, 1, &out), HALFULP_USAGE_ERROR,
                      "not of this tape"));
  }
}

TEST(Misuse, ABadCallLeavesTheTapeUsable) {
  Recording r;
  const halfulp_value x = r.constant({2, 3}, {1, 2, 3, 4, 5, 6});
  const halfulp_attribute axis = halfulp_integer("axis", 0);
  EXPECT_TRUE(fails(r.attempt("matmul", {x, x}), HALFULP_SHAPE_ERROR, "[2, 3] x [2, 3]"));
  EXPECT_TRUE(fails(r.attempt("sofmax", {x}), HALFULP_USAGE_ERROR, "no operation \"sofmax\""));
  EXPECT_TRUE(fails(r.attempt("add", {x, HALFULP_ABSENT}), HALFULP_SHAPE_ERROR, "needs the operand b"));
  EXPECT_TRUE(fails(r.attempt("add_all", {x, HALFULP_ABSENT, x}), HALFULP_SHAPE_ERROR, "absent"));
  EXPECT_TRUE(fails(r.attempt("softmax", {x}, {halfulp_real("axis", 0)}), HALFULP_DTYPE_ERROR, "integer"));
  EXPECT_TRUE(fails(r.attempt("softmax", {x}, {axis, axis}), HALFULP_USAGE_ERROR, "twice"));
  EXPECT_TRUE(fails(r.attempt("softmax", {x}, {{"axis"}}), HALFULP_USAGE_ERROR, "no kind"));
  EXPECT_TRUE(fails(r.attempt("softmax", {x}, {halfulp_text("axis", nullptr)}), HALFULP_USAGE_ERROR, "null"));
  EXPECT_TRUE(
      fails(r.attempt("top_k", {x}, {halfulp_integer("k", 1)}), HALFULP_SHAPE_ERROR, "room is for 1"));
  EXPECT_TRUE(fails(halfulp_output(r.tape(), r.number(1), "y"), HALFULP_USAGE_ERROR, "bare number"));
  EXPECT_EQ(numbers_of(run(r.seal({{"y", r.apply("sum", {x})}})), "y"), Numbers{21});
  EXPECT_TRUE(fails(r.attempt("sum", {x}), HALFULP_USAGE_ERROR, "sealed"));
}

TEST(Misuse, AScaleOfTheWrongShapeIsRefused) {
  Recording r;
  const halfulp_value a = r.constant({1, 4}, {1, 2, 3, 4}), b = r.constant({4, 1}, {7, -8, 1, 2}, "i4");
  const auto scaled_by = [&](const Extents& shape, const Numbers& scales) {
    return std::vector{a, b, HALFULP_ABSENT, r.constant(shape, scales, "e8m0")};
  };
  const halfulp_attribute block = halfulp_integer("block_b", 2);
  EXPECT_TRUE(fails(r.attempt("scaled_matmul", scaled_by({3, 1}, {1, 2, 4}), {block}), HALFULP_SHAPE_ERROR,
                    "scale_b is [3, 1]"));
  const halfulp_value y = r.apply("scaled_matmul", scaled_by({2, 1}, {0.5, 4}), {block});
  EXPECT_EQ(numbers_of(run(r.seal({{"y", y}})), "y"), Numbers{(7 - 16) * 0.5 + (3 + 8) * 4});
}

TEST(Misuse, EachOperationOfTheManualIsKnownAndSurvivesAnyOperands) {
  std::ifstream manual("docs/operations.md");
  int operations = 0;
  for (std::string line; std::getline(manual, line) && line != "## Primitives";) {
    if (!line.starts_with("| `")) continue;
    const std::string name = line.substr(3, line.find('(') - 3);
    ++operations;
    Recording r;
    EXPECT_NE(r.attempt(name.c_str(), {}), HALFULP_SUCCESS) << name;
    EXPECT_TRUE(std::string(halfulp_message()).starts_with(name)) << name << ": " << halfulp_message();
    const std::array choices{HALFULP_ABSENT, r.number(2), r.input("scalar", {}), r.input("square", {2, 2})};
    for (int pattern = 0; pattern < 64; ++pattern) {
      std::vector<halfulp_value> operands;
      for (int place = 0; place < 3; ++place) {
        operands.push_back(choices[pattern >> 2 * place & 3]);
        EXPECT_NE(r.attempt(name.c_str(), operands), HALFULP_OTHER_ERROR)
            << name << ": " << halfulp_message();
      }
    }
  }
  EXPECT_GT(operations, 200);
}

TEST(Misuse, BadFilesInputsAndOptionsAreNamed) {
  Recording r;
  const auto model = r.seal({{"y", r.apply("exp", {r.input("x", {2})})}});
  const auto inputs = named({{"x", tensor({2}, {0, 1})}});
  halfulp_model* loaded = nullptr;
  halfulp_tensors* results = nullptr;
  halfulp_report* report = nullptr;
  const auto running = [&](const Owned<halfulp_tensors>& given, const halfulp_run_options& options) {
    return halfulp_run(model.get(), given.get(), &options, &results);
  };
  EXPECT_TRUE(fails(halfulp_model_load("README.md", &loaded), HALFULP_FILE_ERROR, "README.md"));
  EXPECT_TRUE(fails(halfulp_tensors_load("missing.npz", &results), HALFULP_FILE_ERROR, "missing.npz"));
  EXPECT_TRUE(fails(running({}, {}), HALFULP_NAME_ERROR, "missing input \"x\""));
  EXPECT_TRUE(fails(running(named({{"x", tensor({1}, {0})}}), {}), HALFULP_SHAPE_ERROR, "[1]"));
  EXPECT_TRUE(fails(running(inputs, {.numerics = "best"}), HALFULP_VALUE_ERROR, "exact"));
  EXPECT_TRUE(fails(running(inputs, {.arithmetic = "fma=off"}), HALFULP_USAGE_ERROR, "emulated"));
  EXPECT_TRUE(fails(running(inputs, {.threads = -1}), HALFULP_VALUE_ERROR, "threads"));
  const halfulp_check_options options{.profile = "{oops"};
  EXPECT_TRUE(fails(halfulp_check(model.get(), inputs.get(), inputs.get(), &options, &report),
                    HALFULP_FILE_ERROR, "profile"));
}

TEST(Misuse, EachThreadHasItsOwnMessage) {
  const halfulp_status here = halfulp_tape_create(nullptr);
  std::thread([] {
    EXPECT_STREQ(halfulp_message(), "");
    EXPECT_TRUE(fails(halfulp_tensors_create(nullptr), HALFULP_USAGE_ERROR, "`tensors`"));
  }).join();
  EXPECT_TRUE(fails(here, HALFULP_USAGE_ERROR, "`tape`"));
}

}  // namespace
}  // namespace halfulp::test
