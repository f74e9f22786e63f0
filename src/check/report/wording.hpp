#pragma once

#include <string>
#include <utility>
#include <vector>

#include <halfulp/check.hpp>

// What the terminal and the page both say. All of it is plain text that has passed through `printable`.
namespace halfulp::checking {

/// Three digits at most, or "inf".
std::string number_text(double x);
/// As many as fit on a line, in quotes, and how many more there are.
std::string few_names(const std::vector<std::string>& names);

/// The finding that the report leads with: the first fault, else the first that is inconclusive.
const Finding* leading_finding(const Report& report);
/// Whether it passed as a deep region that could hide a sizeable error.
bool is_weak_pass(const Finding& finding);
/// What follows the verdict on the first line.
std::string headline(const Report& report);
/// Headings and their values.
std::vector<std::pair<std::string, std::string>> details(const Finding& finding);
/// How many tensors got each verdict.
std::string counts_text(const Report& report);
/// What the verdict rests on, and how far the results are off in the end.
std::vector<std::string> remarks(const Report& report);

}  // namespace halfulp::checking
