#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/outputs.hpp"

namespace halfulp::cli {

struct Backends;

enum class Status : std::uint8_t { success, fault, unusable, inconclusive };

/// Declares a command's arguments. What a variable holds beforehand is its default. `value` is the word that
/// stands for an option's value in the help, such as FILE.
class Options {
 public:
  virtual ~Options() = default;

  /// Positional and required.
  virtual void argument(const char* name, std::string& to, const char* help) = 0;
  virtual void flag(const char* name, bool& to, const char* help) = 0;
  virtual void text(const char* name, const char* value, std::string& to, const char* help) = 0;
  /// May be given many times.
  virtual void list(const char* name, const char* value, std::vector<std::string>& to, const char* help) = 0;
  virtual void choice(const char* name, const std::vector<std::string>& choices, std::string& to,
                      const char* help) = 0;
  virtual void integer(const char* name, std::int64_t lowest, std::int64_t highest, std::int64_t& to,
                       const char* help) = 0;
  virtual void real(const char* name, const char* value, double& to, const char* help) = 0;
};

/// A subcommand. To add one, write its file, declare its maker below and list it in cli.cpp.
class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Options& options) = 0;
  /// All that `run` may write, besides what it prints. Called once the arguments are read.
  virtual void list_outputs(io::Outputs& /*outputs*/) const {}
  /// An exception becomes a message on standard error, and `Status::unusable`.
  virtual Status run() = 0;
};

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> check_command(const Backends& backends);
std::unique_ptr<Command> fuzz_command();
std::unique_ptr<Command> study_command();
std::unique_ptr<Command> describe_command();
std::unique_ptr<Command> convert_command();
std::unique_ptr<Command> diff_command();
std::unique_ptr<Command> verify_command();

}  // namespace halfulp::cli
