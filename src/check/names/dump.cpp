#include "check/names/dump.hpp"

#include <filesystem>

#include <fmt/core.h>

#include "check/names/patterns.hpp"
#include "check/names/suggestions.hpp"
#include "check/report/wording.hpp"
#include "io/file_names.hpp"
#include "io/request.hpp"
#include "tensor/strided.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

std::string gradient_of(std::string_view name) { return fmt::format("{}{}", io::gradient_prefix, name); }

/// The x of grad/x, or else the name itself.
std::string_view without_gradient(std::string_view name) {
  return name.starts_with(io::gradient_prefix) ? name.substr(io::gradient_prefix.size()) : name;
}

/// A rule for x is also one for grad/x, and among files for each way of spelling that.
std::optional<Patterns::Match> best_match(const Patterns& patterns, std::string_view name, bool is_file) {
  std::optional<Patterns::Match> whole = patterns.match(name);
  const std::string_view subject =
      is_file ? io::gradient_subject(name).value_or(name) : without_gradient(name);
  std::optional<Patterns::Match> part = subject == name ? std::nullopt : patterns.match(subject);
  if (!part || (whole && whole->wild <= part->wild)) return whole;
  if (!part->name.empty()) part->name = gradient_of(part->name);
  return part;
}

std::vector<std::string> names_of(const Graph& graph) {
  std::vector<std::string> names;
  for (const auto& named : graph.names()) names.push_back(named.first);
  return names;
}

}  // namespace

RenamedDump::RenamedDump(TensorFile given, const Renames& rules, const std::vector<std::string>& outputs,
                         const std::vector<std::string>& names) {
  const Patterns patterns(rules);
  const std::optional<std::string> lone_path = given.lone_path;
  const bool are_files = lone_path || given.is_named_by_files;
  const io::FileNames files(outputs, io::Side::outputs, are_files ? names : std::vector<std::string>());
  const std::set<std::string_view> known(names.begin(), names.end());
  const auto is_known = [&](std::string_view name) {
    return known.contains(name) || known.contains(without_gradient(name));
  };
  std::vector<bool> is_used(rules.size());
  tensors = io::renamed(std::move(given), [&](const std::string& held) {
    const std::string name = lone_path ? std::filesystem::path(*lone_path).stem().string() : held;
    std::string own = lone_path ? files.lone_name(*lone_path) : name;
    if (are_files && !lone_path) own = files.name_of(name).value_or(name);
    std::optional<Patterns::Match> match = best_match(patterns, name, are_files);
    if (!match) return own;
    // So "*" to "model.*" spares "logits".
    if (match->wild > 0 && !match->name.empty() && !is_known(match->name) && is_known(name)) return own;
    is_used[match->rule] = true;
    leaves_some_out = leaves_some_out || match->name.empty();
    if (lone_path && own == gradient_of(without_gradient(own)) &&
        !match->name.starts_with(io::gradient_prefix))
      match->name = gradient_of(match->name);
    old_names.emplace(match->name, name);
    return match->name;
  });
  tensors.lone_path.reset();
  tensors.is_named_by_files = false;
  for (std::size_t rule = 0; rule < rules.size(); ++rule) {
    if (!is_used[rule]) unused.push_back(rules[rule].first);
  }
}

TensorFile::Entry with_shape(TensorFile::Entry entry, const Shape& shape) {
  if (entry.type.shape == shape) return entry;
  const auto read = [given = std::move(entry.read), shape] {
    return given().contiguous().view(shape, row_major_strides(shape));
  };
  return {{entry.type.dtype, shape}, read};
}

Dump::Dump(const Graph& graph, TensorFile given, const CheckOptions& options)
    : graph_(graph), renamed_(std::move(given), options.rename, graph.outputs(), names_of(graph)) {
  for (const std::string& name : options.left_out) {
    renamed_.tensors.entries.erase(name);
    renamed_.tensors.entries.erase(gradient_of(name));
  }
  if (options.exact_shapes) return;
  for (auto& [name, entry] : renamed_.tensors.entries) {
    auto found = graph.names().find(name);
    if (found == graph.names().end()) found = graph.names().find(without_gradient(name));
    if (found == graph.names().end()) continue;
    const Shape& shape = graph.node(found->second).type.shape;
    if (differ_by_unit_axes(entry.type.shape, shape)) entry = with_shape(std::move(entry), shape);
  }
}

std::string Dump::suggestions(const std::vector<std::string>& unknown) const {
  constexpr std::size_t most = 4;
  std::string text;
  for (const std::string& name : one_of_each_kind(unknown, most)) {
    const std::optional<std::string_view> subject = io::gradient_subject(name);
    // Then the name is right, and `coverage_gaps` says what is not.
    if (subject && name == gradient_of(*subject) && graph_.names().contains(*subject)) continue;
    std::vector<NamedShape> candidates;
    for (const auto& [other, id] : graph_.names()) {
      if (!tensors().entries.contains(subject ? gradient_of(other) : other))
        candidates.push_back({other, graph_.node(id).type.shape});
    }
    const std::optional<std::string> meant =
        most_alike({std::string(subject.value_or(name)), tensors().entries.at(name).type.shape}, candidates);
    if (!meant) continue;
    text += fmt::format("{}{} for {}", text.empty() ? "" : ", ",
                        in_quotes(subject ? gradient_of(*meant) : *meant), in_quotes(name));
  }
  return text.empty() ? ""
                      : fmt::format(" Did you mean {}? Map names with --rename (rename= in Python).", text);
}

void Dump::annotate(Report& report) const {
  std::vector<std::string> astray, gaps;
  for (const std::string& name : report.unknown) {
    if (renamed_.old_names.contains(name) && !graph_.names().contains(without_gradient(name)))
      astray.push_back(name);
  }
  if (!astray.empty()) {
    gaps.push_back(fmt::format(
        "{} was renamed to {}, which the model lacks{}. Correct the rule, or rename to null (None in Python) "
        "what is to be left out.",
        in_quotes(renamed_.old_names.at(astray[0])), in_quotes(astray[0]),
        astray.size() > 1 ? fmt::format(", and so were {} more", astray.size() - 1) : ""));
  }
  if (!renamed_.unused.empty()) {
    // If every tensor was compared, the rule cannot have been meant for one.
    const bool may_have_missed = !report.unknown.empty() || renamed_.leaves_some_out;
    (may_have_missed ? gaps : report.warnings)
        .push_back(fmt::format("Nothing was renamed by {}. Correct the rule, or remove it.",
                               few_names(renamed_.unused)));
  }
  if (!gaps.empty()) report.verdict = std::max(report.verdict, Verdict::inconclusive);
  report.warnings.insert(report.warnings.begin(), gaps.begin(), gaps.end());
  if (report.unknown.empty()) return;
  report.warnings.push_back(fmt::format("The model has no tensor named {}.{}", few_names(report.unknown),
                                        suggestions(report.unknown)));
}

}  // namespace halfulp::checking
