#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace halfulp {

/// While it lives, this thread rounds to nearest, keeps subnormals and masks traps. The caller's settings
/// return afterwards. Every entry into floating-point work holds one, each parallel task included.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() : found_(read()) {
    if (differs()) write(standard);
  }
  ~DefaultFloatEnvironment() {
    if (differs()) write(found_);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t standard = 0x1f80;
  static constexpr std::uint64_t sticky_flags = 0x3f;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t control) {
    const auto word = static_cast<std::uint32_t>(control);
    asm volatile("ldmxcsr %0" : : "m"(word) : "memory");
  }
#elif defined(__aarch64__)
  static constexpr std::uint64_t standard = 0;
  static constexpr std::uint64_t sticky_flags = 0;
  static std::uint64_t read() {
    std::uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }
  static void write(std::uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
#else
#error "halfulp controls the floating-point environment on x86-64 and AArch64 only"
#endif

  bool differs() const { return (found_ & ~sticky_flags) != standard; }

  std::uint64_t found_;
};

}  // namespace halfulp
