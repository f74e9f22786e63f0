#pragma once

#include <optional>
#include <string>

namespace halfulp::fuzzing {

/// Runs `command ARGUMENT` with its output in `log`. Gives its wait status, or nothing if it ran out of time.
/// What it started ends with it, also when a deferred signal stops the wait.
std::optional<int> run_in_shell(const std::string& command, const std::string& argument,
                                const std::string& log, double seconds);

}  // namespace halfulp::fuzzing
