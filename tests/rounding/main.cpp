// Runs the property of property.hpp on many cases, and ends with status 1 if one differs.
#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include <fmt/format.h>

#include "ops/builtin.hpp"
#include "property.hpp"
#include "subjects.hpp"

namespace halfulp::rounding {
namespace {

using std::int64_t;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds patience(10);

constexpr const char* usage = R"(rounding [CASES] [seed=N] [jobs=N] [only=TEXT] [subject=N]

Holds composites and rules of f32 and narrower to ideal numerics, on each instruction set. A subject is an
operation and its rules, and a case is one of those composites on one draw of the inputs.

  CASES    stop after about so many (100000)
  jobs     subjects to test at once (one for each core)
  only     test only the operations whose name holds this text
  subject  test only this subject, as a report numbers it
)";

struct Options {
  int64_t cases = 100'000, seed = 1, jobs = std::max(1U, std::thread::hardware_concurrency());
  std::optional<int64_t> subject;
  std::string only;
};

std::optional<Options> parsed(std::span<char*> arguments) {
  Options options;
  for (const std::string argument : arguments) {
    const std::size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals + 1), text = argument.substr(equals + 1);
    if (name == "only=") {
      options.only = text;
      continue;
    }
    if (text.empty() || text.size() > 18 || text.find_first_not_of("0123456789") != std::string::npos)
      return {};
    int64_t* number = name.empty()         ? &options.cases
                      : name == "seed="    ? &options.seed
                      : name == "jobs="    ? &options.jobs
                      : name == "subject=" ? &options.subject.emplace()
                                           : nullptr;
    if (number == nullptr) return {};
    *number = std::stoll(text);
  }
  return options;
}

struct Tiers {
  std::array<int64_t, 3> counts{};

  void add(const Trial& trial) {
    for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += trial.tiers[i];
  }
  double percent(std::size_t tier) const {
    return 100.0 * static_cast<double>(counts[tier]) /
           std::max(1.0, static_cast<double>(counts[0] + counts[1] + counts[2]));
  }
};

/// The few lines with the highest scores.
class Highest {
 public:
  void offer(double score, const std::string& line) {
    lines_.emplace(score, line);
    if (lines_.size() > 8) lines_.erase(std::prev(lines_.end()));
  }
  void print(std::string_view title) const {
    if (!lines_.empty()) fmt::print("\n{}\n", title);
    for (const auto& [score, line] : lines_) fmt::print("  {:9.2f}  {}\n", score, line);
  }

 private:
  std::multimap<double, std::string, std::greater<>> lines_;
};

class Report {
 public:
  void add(int64_t seed, int64_t number, const Outcome& outcome) {
    for (const auto& [name, dtype] : outcome.composites) met_.insert(name);
    long_recipes_.insert(outcome.long_recipes.begin(), outcome.long_recipes.end());
    for (const Trial& trial : outcome.trials) {
      const std::string where = fmt::format("seed={} subject={} ({}, {})", seed, number, outcome.row,
                                            kind_names.at(static_cast<std::size_t>(trial.kind)));
      cases_ += std::ssize(outcome.composites);
      for (const auto& [name, dtype] : outcome.composites) ++by_dtype_[dtype];
      elements_ += trial.elements;
      uncertified_ += trial.uncertified;
      seconds_ += trial.seconds;
      by_kind_.at(static_cast<std::size_t>(trial.kind)).add(trial);
      if (trial.kind == Kind::ordinary) ordinary_[outcome.row].add(trial);
      seconds_by_row_[outcome.row] += trial.seconds;
      slowest_.offer(1e3 * trial.best_seconds, where);
      if (trial.difference.empty()) continue;
      if (++differences_[outcome.row] <= 2) fmt::print("{}\n{}\n\n", where, trial.difference);
      std::fflush(stdout);
    }
  }

  int64_t cases() const { return cases_; }
  bool is_clean() const { return differences_.empty() && cases_ > 0; }

  /// The built-in composites that take floats and that no case has met.
  std::vector<std::string> unmet() const {
    std::vector<std::string> names;
    for (const Builtin& builtin : builtins()) {
      const std::string& name = builtin.recipe.name();
      if (builtin.operands[0].domain != Domain::integers && !met_.contains(name) &&
          !long_recipes_.contains(name))
        names.push_back(name);
    }
    return names;
  }

  void print() const {
    fmt::print("{} cases of {} composites and rules, in {:.1f} s of processor time\n", cases_, met_.size(),
               seconds_);
    for (const auto& [dtype, count] : by_dtype_) fmt::print("  {:12} {}\n", name_of(dtype), count);
    fmt::print("{} elements, of which ideal left {} uncertified\n", elements_, uncertified_);
    if (!long_recipes_.empty()) fmt::print("left out where too long: {}\n", fmt::join(long_recipes_, " "));
    fmt::print("\n{:16} {:>8} {:>8} {:>8}\n", "% by tier", "first", "second", "last");
    for (std::size_t kind = 0; kind < kind_names.size(); ++kind) {
      const Tiers& tiers = by_kind_[kind];
      fmt::print("  {:14} {:8.2f} {:8.2f} {:8.2f}\n", kind_names[kind], tiers.percent(0), tiers.percent(1),
                 tiers.percent(2));
    }
    Highest second, last, costliest;
    for (const auto& [row, tiers] : ordinary_) {
      if (tiers.counts[1] > 0) second.offer(tiers.percent(1), row);
      if (tiers.counts[2] > 0) last.offer(tiers.percent(2), row);
    }
    for (const auto& [row, seconds] : seconds_by_row_) costliest.offer(seconds, row);
    second.print("% in the second tier on ordinary numbers");
    last.print("% in the last tier on ordinary numbers");
    slowest_.print("ms of the slowest draws, on the best instruction set");
    costliest.print("s of this campaign");
    fmt::print("\n{}\n", differences_.empty() ? "no differences" : "draws that differ");
    for (const auto& [row, count] : differences_) fmt::print("  {:9}  {}\n", count, row);
  }

 private:
  int64_t cases_ = 0, elements_ = 0, uncertified_ = 0;
  double seconds_ = 0;
  std::set<std::string> met_, long_recipes_;
  std::map<DType, int64_t> by_dtype_;
  std::array<Tiers, kind_names.size()> by_kind_;
  std::map<std::string, Tiers> ordinary_;
  std::map<std::string, double> seconds_by_row_;
  std::map<std::string, int64_t> differences_;
  Highest slowest_;
};

bool campaign(const Options& options) {
  Report report;
  std::mutex mutex;
  int64_t next = options.subject.value_or(0);
  const auto is_over = [&] {
    if (options.subject) return next > *options.subject;
    return report.cases() >= options.cases || (report.cases() == 0 && next > subjects_in_a_round());
  };
  std::map<int64_t, Clock::time_point> running;
  const auto work = [&] {
    for (std::unique_lock lock(mutex); !is_over();) {
      const int64_t number = next++;
      running.emplace(number, Clock::now());
      lock.unlock();
      const Outcome outcome = test_subject(options.seed, number, options.only);
      lock.lock();
      running.erase(number);
      report.add(options.seed, number, outcome);
    }
  };
  std::vector<std::future<void>> workers;
  workers.reserve(options.jobs);
  for (int64_t job = 0; job < options.jobs; ++job) workers.push_back(std::async(std::launch::async, work));
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(patience) == std::future_status::timeout) {
      const std::lock_guard lock(mutex);
      for (const auto& [number, start] : running) {
        if (Clock::now() - start > patience) fmt::print(stderr, "subject={} is still running\n", number);
      }
    }
    worker.get();
  }

  report.print();
  if (options.subject || !options.only.empty()) return report.is_clean();
  const std::vector<std::string> unmet = report.unmet();
  fmt::print("{:.2f} rounds of every operation in every dtype\n",
             static_cast<double>(next) / static_cast<double>(subjects_in_a_round()));
  if (!unmet.empty()) fmt::print("never met: {}\n", fmt::join(unmet, " "));
  return report.is_clean() && (unmet.empty() || next < subjects_in_a_round());
}

}  // namespace
}  // namespace halfulp::rounding

int main(int count, char** arguments) {
  const auto options = halfulp::rounding::parsed({arguments + 1, arguments + count});
  if (options) return halfulp::rounding::campaign(*options) ? 0 : 1;
  fmt::print("{}", halfulp::rounding::usage);
  return std::string_view(arguments[1]) == "--help" ? 0 : 2;
}
