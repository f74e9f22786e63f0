#pragma once

#include <cfenv>
#include <span>
#include <string>

#include <halfulp/halfulp.h>
#include <halfulp/tensor.hpp>

// What each C function does on the way in and out. `what` is an argument's name in halfulp.h.
namespace halfulp::c {

/// Inside a handler: keeps the exception's message for this thread, and gives its status.
halfulp_status failure() noexcept;

/// Runs `work` in the default floating-point environment. The host gets its own back, with no flag raised.
halfulp_status guarded(const auto& work) noexcept {
  std::fenv_t hosts;
  std::fegetenv(&hosts);
  std::fesetenv(FE_DFL_ENV);
  halfulp_status status = HALFULP_SUCCESS;
  try {
    work();
  } catch (...) {
    status = failure();
  }
  std::fesetenv(&hosts);
  return status;
}

void require_given(const void* pointer, const char* what);
/// Refuses a count that no array has, such as a negative number that was converted.
void require_array(const void* first, std::size_t count, const char* what);

template <class T>
T& given(T* pointer, const char* what) {
  require_given(static_cast<const void*>(pointer), what);
  return *pointer;
}

/// Where a result goes. It is zero until the call has succeeded.
template <class T>
T& cleared(T* result, const char* what) {
  return given(result, what) = T{};
}

/// An empty array may be null.
template <class T>
std::span<T> array(T* first, std::size_t count, const char* what) {
  require_array(first, count, what);
  return {first, count};
}

inline std::string text(const char* given_text, const char* what) { return &given(given_text, what); }

/// For the names of dtypes and verdicts, which are literals, and so end in a zero.
inline const char* literal(std::string_view name) {
  return name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

TensorType type_from(const halfulp_type& type);
/// It borrows `shape`.
halfulp_type type_to_c(DType dtype, const Shape& shape);

}  // namespace halfulp::c
