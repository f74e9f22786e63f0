#include <algorithm>

#include <fmt/core.h>

#include "check/report/wording.hpp"
#include "render/table.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using checking::number_text;

std::string table_of(const std::vector<Finding>& findings, bool every_tensor) {
  constexpr std::size_t most_rows = 12;
  render::Rows rows{{"verdict", "budget used", "local", "inherited", "total", "operator", "tensor", ""}};
  std::size_t left_out = 0;
  const bool is_short = findings.size() <= most_rows;
  const bool all_pass =
      std::ranges::all_of(findings, [](const Finding& each) { return each.verdict <= Verdict::ok; });
  for (const Finding& finding : findings) {
    // Passes with a remark must not crowd out the faults.
    const bool is_plain = finding.verdict <= Verdict::ok && (finding.reason.empty() || !all_pass);
    if (!every_tensor && !is_short && (is_plain || rows.size() > most_rows)) {
      left_out += is_plain ? 0 : 1;
      continue;
    }
    const std::string note =
        finding.explanations.empty() ? finding.reason : finding.explanations[0].hypothesis;
    rows.push_back({std::string(name_of(finding.verdict)), number_text(finding.budget_used),
                    number_text(finding.local_error), number_text(finding.inherited_error),
                    number_text(finding.total_error), printable(finding.operation), printable(finding.name),
                    printable(note)});
  }
  if (rows.size() == 1) return "";
  return render::table(rows, "  ") + (left_out > 0 ? fmt::format("  and {} more\n", left_out) : "") + '\n';
}

}  // namespace

std::string Report::text(bool every_tensor) const {
  std::string text = fmt::format("{}: {}\n\n", name_of(verdict), checking::headline(*this));
  if (const Finding* lead = checking::leading_finding(*this)) {
    render::Rows rows;
    for (const auto& [heading, value] : checking::details(*lead)) rows.push_back({heading, value});
    text += render::table(rows, "  ") + '\n';
  }
  text += table_of(findings, every_tensor) + checking::counts_text(*this) + ".\n";
  for (const std::string& remark : checking::remarks(*this)) text += remark + '\n';
  if (!unchecked.empty())
    text += fmt::format("Not supplied, so not checked: {}.\n", checking::few_names(unchecked));
  for (const std::string& warning : warnings) text += "Warning: " + printable(warning) + '\n';
  return text;
}

}  // namespace halfulp
