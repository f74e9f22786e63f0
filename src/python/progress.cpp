#include "python/progress.hpp"

#include <utility>

namespace halfulp::python {
namespace {

using Clock = std::chrono::steady_clock;

/// Taking the GIL at every node would stall the work behind other Python threads.
constexpr auto between_visits = std::chrono::milliseconds(50);

thread_local ShownCall* current = nullptr;

/// Now and then, raises a pending signal and calls `work` with the GIL held.
template <class Work>
void visit_python(const Work& work) {
  thread_local Clock::time_point last_visit;
  const Clock::time_point now = Clock::now();
  if (now - last_visit < between_visits) return;
  last_visit = now;
  const nb::gil_scoped_acquire gil;
  if (!gil.is_valid()) return;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  work(now);
}

}  // namespace

void raise_pending_signal(std::int64_t /*done*/, std::int64_t /*total*/) {
  visit_python([](Clock::time_point) {});
}

void show_progress(std::int64_t done, std::int64_t total) {
  visit_python([&](Clock::time_point now) {
    if (current != nullptr && now - current->start_ < between_visits) return;
    const nb::module_ progress = nb::module_::import_("halfulp.progress");
    if (current != nullptr && !current->bar_.is_valid()) {
      const double elapsed = std::chrono::duration<double>(now - current->start_).count();
      current->bar_ = progress.attr("begin")(current->label_, elapsed);
    }
    progress.attr("advance")(done, total);
  });
}

ShownCall::ShownCall(const char* label) : label_(label), outer_(std::exchange(current, this)) {}

ShownCall::~ShownCall() {
  current = outer_;
  if (!bar_.is_valid()) return;
  // The call may be ending by an exception, which another must not replace.
  if (!nb::steal(PyObject_CallMethod(bar_.ptr(), "close", nullptr)).is_valid())
    PyErr_WriteUnraisable(bar_.ptr());
}

}  // namespace halfulp::python
