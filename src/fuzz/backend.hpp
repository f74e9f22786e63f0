#pragma once

#include <optional>
#include <string>

#include "fuzz/case.hpp"

namespace halfulp::fuzzing {

/// How a case ended. Only the first two count as coverage.
enum class Ending : std::uint8_t { passed, failed, unsupported, inconclusive, convention };

struct Judgement {
  Ending ending = Ending::passed;
  /// The rest describes a failure, as `FuzzFailure` does.
  std::string property, cause, message;
  std::optional<Case> smallest;
};

/// Runs the case on the backend, judges the results with `check`, and shrinks a failure.
Judgement test_backend(const Case& whole, const FuzzBackend& backend);

/// The backend that runs `command FOLDER`, and exchanges files with it in that folder.
FuzzBackend shell_backend(const std::string& command, double seconds);

}  // namespace halfulp::fuzzing
