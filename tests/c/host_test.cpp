#include <atomic>
#include <cfenv>
#include <csignal>
#include <thread>

#include "c/shorthands.hpp"
#include "support/folder.hpp"

namespace halfulp::test {
namespace {

TEST(Host, KeepsItsFloatEnvironmentWhichChangesNoResult) {
  const Numbers given{1, 0, 1e-40};
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::feclearexcept(FE_ALL_EXCEPT);
  std::fesetround(FE_TOWARDZERO);
  feenableexcept(FE_ALL_EXCEPT);  // where the processor can trap at all
  const int traps = fegetexcept();

  Recording r;
  const halfulp_value x = r.constant({3}, given);
  const auto model =
      r.seal({{"thirds", r.apply("div", {x, r.number(3)})}, {"inverses", r.apply("recip", {x})}});
  const auto results = run(model);
  const auto report = made(halfulp_report_free, halfulp_check, model.get(), nullptr, results.get(), nullptr);

  const int rounding = std::fegetround(), flags = std::fetestexcept(FE_ALL_EXCEPT),
            traps_after = fegetexcept();
  std::fesetenv(&usual);
  EXPECT_EQ(rounding, FE_TOWARDZERO);
  EXPECT_EQ(flags, 0);
  EXPECT_EQ(traps_after, traps);
  EXPECT_EQ(numbers_of(results, "thirds"), (Numbers{1.0F / 3, 0, 1e-40F / 3}));
}

TEST(Host, KeepsItsHandlerOfBusErrorsWhileLargeFilesAreRead) {
  const Folder folder;
  const std::vector<float> zeros(9 << 20);  // the C++ library would map a file of this size
  const auto large = made(halfulp_tensor_free, halfulp_tensor_create, type_of("f32", {std::ssize(zeros)}),
                          zeros.data(), 4 * zeros.size());
  Recording r;
  halfulp_value w = HALFULP_ABSENT;
  ok(halfulp_parameter(r.tape(), "w", large.get(), &w));
  const std::string path = folder / "model.halfulp";  // which is safetensors too
  ok(halfulp_model_save(r.seal({{"y", r.apply("sum", {w})}}).get(), nullptr, path.c_str()));

  const auto handler = [] {
    struct sigaction action{};
    sigaction(SIGBUS, nullptr, &action);
    return action.sa_handler;
  };
  std::atomic<bool> was_replaced = false;
  std::jthread watcher([&, hosts = handler()](const std::stop_token& stop) {
    do {
      if (handler() != hosts) was_replaced = true;
    } while (!stop.stop_requested());
  });
  const auto model = made(halfulp_model_free, halfulp_model_load, path.c_str());
  const auto tensors = made(halfulp_tensors_free, halfulp_tensors_load, path.c_str());
  ASSERT_EQ(truncate(path.c_str(), 0), 0);
  EXPECT_EQ(numbers_of(run(model), "y"), Numbers{0});
  watcher.request_stop();
  watcher.join();
  EXPECT_FALSE(was_replaced);
}

}  // namespace
}  // namespace halfulp::test
