// The only file that includes the argument parser, which is slow to compile.
#include "cli/cli.hpp"

#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <sstream>
#include <system_error>

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <halfulp/limits.hpp>

#include "cli/command.hpp"
#include "cli/shared_options.hpp"
#include "cli/terminal.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

struct Listing {
  const char* name;
  const char* summary;
  std::function<std::unique_ptr<Command>()> make;
};

std::vector<Listing> listings(const Backends& backends) {
  return {
      {"run", "Compute a model's outputs and gradients", run_command},
      {"check", "Judge another backend's tensors, and name the first wrong node",
       [&backends] { return check_command(backends); }},
      {"fuzz", "Test derivative rules, or another backend, on random graphs", fuzz_command},
      {"study", "Show how much of a model's results is rounding, under many arithmetics", study_command},
      {"describe", "Show a model's inputs, outputs, parameters and operations", describe_command},
      {"convert", "Convert a model or a tensor file to another format", convert_command},
      {"diff", "Compare two tensor files bit for bit", diff_command},
      {"verify", "Replay the manifest of a run and compare the digests", verify_command},
  };
}

template <class Number>
bool read_number(const std::string& text, Number& number) {
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && rest == end;
}

class ParserOptions final : public Options {
 public:
  explicit ParserOptions(CLI::App& app) : app_(app) {}

  void argument(const char* name, std::string& to, const char* help) override {
    add(name, "", help, [&to](const std::string& text) { to = text; })->required();
  }
  void flag(const char* name, bool& to, const char* help) override {
    app_.add_flag_callback(name, [&to] { to = true; }, help);
  }
  void text(const char* name, const char* value, std::string& to, const char* help) override {
    add(name, value, help, [name, &to](const std::string& text) {
      // An unset shell variable must not pass for leaving the option out.
      if (text.empty()) throw UsageError(fmt::format("{} got an empty value", name));
      to = text;
    });
  }
  void list(const char* name, const char* value, std::vector<std::string>& to, const char* help) override {
    add(name, value, fmt::format("{} (repeatable)", help), [&to](const std::string& text) {
      to.push_back(text);
    })->take_all();
  }
  void choice(const char* name, const std::vector<std::string>& choices, std::string& to,
              const char* help) override {
    std::string all;
    for (const std::string& choice : choices) all += (all.empty() ? "" : "|") + choice;
    add(name, all, to.empty() ? help : fmt::format("{} (default {})", help, to),
        [name, choices, all, &to](const std::string& text) {
          if (std::find(choices.begin(), choices.end(), text) == choices.end()) refuse(name, all, text);
          to = text;
        });
  }
  void integer(const char* name, std::int64_t lowest, std::int64_t highest, std::int64_t& to,
               const char* help) override {
    add(name, "N", help, [name, lowest, highest, &to](const std::string& text) {
      if (read_number(text, to) && to >= lowest && to <= highest) return;
      refuse(name, fmt::format("a whole number from {} to {}", lowest, highest), text);
    });
  }
  void real(const char* name, const char* value, double& to, const char* help) override {
    add(name, value, help, [name, &to](const std::string& text) {
      if (!read_number(text, to) || !std::isfinite(to)) refuse(name, "a number such as 2.5", text);
    });
  }

 private:
  [[noreturn]] static void refuse(const char* name, const std::string& expected, const std::string& text) {
    throw UsageError(fmt::format("{} takes {}, but got {}", name, expected, in_quotes(text)));
  }

  CLI::Option* add(const char* name, const std::string& value, const std::string& help,
                   const std::function<void(const std::string&)>& take) {
    const CLI::callback_t each = [take](const CLI::results_t& texts) {
      for (const std::string& text : texts) take(text);
      return true;
    };
    return app_.add_option(name, each, help)->type_name(value);
  }

  CLI::App& app_;
};

Limits with_settings(Limits chosen, const std::vector<std::string>& settings) {
  const std::map<std::string_view, std::int64_t*> fields{
      {"rank", &chosen.rank},       {"elements", &chosen.elements},   {"nodes", &chosen.nodes},
      {"nesting", &chosen.nesting}, {"header", &chosen.header_bytes}, {"memory", &chosen.memory_bytes}};
  for (const std::string& setting : settings) {
    const auto [name, value] = parse_setting("--limit", setting);
    if (!fields.contains(name)) {
      throw UsageError(fmt::format("unknown limit {}; use rank, elements, nodes, nesting, header or memory",
                                   in_quotes(name)));
    }
    *fields.at(name) = value;
  }
  return chosen;
}

Status run_safely(Command& command, bool prints_json) {
  io::Outputs outputs;
  command.list_outputs(outputs);
  // A file that is written to the standard output has it to itself.
  std::FILE* report = stdout;
  if (outputs.takes(STDOUT_FILENO)) {
    if (prints_json)
      throw UsageError("--json and a file both go to the standard output; give the file a path");
    report = outputs.takes(STDERR_FILENO) ? nullptr : stderr;
  }
  const PrintingTo printing(report);
  Status status = Status::unusable;
  with_mapped_files([&] { status = command.run(); });
  return status;
}

Status parse_and_run(int argc, const char* const* argv, const Backends& backends) {
  CLI::App app("Tensor autodiff whose bits are defined by mathematics.", "halfulp");
  app.set_version_flag("--version",
                       fmt::format("halfulp {} (contract {})", HALFULP_VERSION, contract_version));
  app.footer("Exit status: 0 success, 1 a fault or a difference, 2 unusable input, 3 inconclusive.");
  app.require_subcommand(0, 1);

  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  std::vector<std::string> limit_settings;
  for (const Listing& listing : listings(backends)) {
    CLI::App* parser = app.add_subcommand(listing.name, listing.summary);
    ParserOptions options(*parser);
    (commands[parser] = listing.make())->declare(options);
    options.list("--limit", "NAME=N", limit_settings, "Set rank, elements, nodes, nesting, header or memory");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) {
      const auto chosen = app.get_subcommands();
      throw UsageError(fmt::format("{}; see `halfulp {}--help`", printable(error.what()),
                                   chosen.empty() ? "" : chosen[0]->get_name() + " "));
    }
    std::ostringstream help;
    app.exit(error, help, help);
    print(help.str());
    return Status::success;
  }
  if (app.get_subcommands().empty()) throw UsageError("choose a command\n\n" + app.help());

  // A host such as Python goes on after the command.
  const std::shared_ptr<void> restore(nullptr, [found = limits()](void*) { set_limits(found); });
  set_limits(with_settings(limits(), limit_settings));
  const CLI::App* chosen = app.get_subcommands()[0];
  const CLI::Option* json = chosen->get_option_no_throw("--json");
  return run_safely(*commands.at(chosen), json != nullptr && json->count() > 0);
}

}  // namespace

int main(int argc, const char* const* argv, const Backends& backends) {
  try {
    const Status status = parse_and_run(argc, argv, backends);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return static_cast<int>(status);
    warn("cannot write the standard output: " + std::generic_category().message(errno));
  } catch (const Error& error) {
    warn(error.what());
  } catch (const std::bad_alloc&) {
    warn("out of memory; use smaller inputs, or keep fewer values");
  } catch (const std::exception& error) {
    warn("unexpected failure: " + printable(error.what()));
  }
  return static_cast<int>(Status::unusable);
}

}  // namespace halfulp::cli
