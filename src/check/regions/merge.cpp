#include "check/regions/merge.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

namespace halfulp::checking {
namespace {

/// "[0, 128:256, :]"
std::string index_text(const Box& box, const Shape& shape) {
  std::vector<std::string> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t first = box.start[axis], count = box.shape[axis];
    axes.push_back(count == 1             ? std::to_string(first)
                   : count == shape[axis] ? ":"
                                          : fmt::format("{}:{}", first, first + count));
  }
  return fmt::format("[{}]", fmt::join(axes, ", "));
}

void add_up_sizes(const std::vector<JudgedPart>& parts, Finding& whole) {
  const auto norm_of = [&](const auto& of_part) {
    double norm = 0;
    for (const JudgedPart& part : parts) norm = std::hypot(norm, of_part(part.judgement));
    return norm;
  };
  const double size = norm_of([](const Judgement& part) { return part.norms.size; });
  const auto relative = [&](double norm) { return norm == 0 ? 0 : norm / size; };
  const auto of_norms = [&](double Norms::* norm) {
    return relative(norm_of([&](const Judgement& part) { return part.norms.*norm; }));
  };
  whole.local_error = of_norms(&Norms::local);
  whole.inherited_error = of_norms(&Norms::inherited);
  whole.total_error = of_norms(&Norms::total);
  // An error that hides in every part is no larger than this, so `smallest_visible` keeps its promise.
  for (double Finding::* share : {&Finding::fused_error, &Finding::eager_error, &Finding::smallest_visible}) {
    whole.*share = relative(norm_of([&](const Judgement& part) {
      return part.norms.size > 0 ? part.norms.size * part.finding.*share : 0;
    }));
  }
  whole.histogram.clear();
  for (const JudgedPart& part : parts) {
    const std::vector<std::int64_t>& counts = part.judgement.finding.histogram;
    whole.histogram.resize(std::max(whole.histogram.size(), counts.size()));
    for (std::size_t bin = 0; bin < counts.size(); ++bin) whole.histogram[bin] += counts[bin];
  }
}

/// A part whose values are lost in their rounding does not matter if they are as small in the whole.
void excuse_faint_parts(const std::vector<JudgedPart>& parts, Finding& whole) {
  const auto is_excused = [](const JudgedPart& part) {
    return part.judgement.finding.verdict <= Verdict::ok || part.judgement.is_lost_in_rounding;
  };
  const auto passes = [](const JudgedPart& part) {
    return part.judgement.finding.verdict <= Verdict::ok && part.judgement.norms.size > 0;
  };
  if (whole.verdict != Verdict::inconclusive || !std::ranges::all_of(parts, is_excused) ||
      std::ranges::none_of(parts, passes) || !(whole.local_error <= passing_share * gross_error))
    return;
  whole.verdict = Verdict::ok;
  whole.reason.clear();
  whole.smallest_visible = std::min(whole.smallest_visible, gross_error);
}

}  // namespace

std::size_t leading_part(const std::vector<JudgedPart>& parts) {
  const auto rank = [](const JudgedPart& part) {
    const Finding& finding = part.judgement.finding;
    return std::tuple(finding.verdict, !part.judgement.is_lost_in_rounding, finding.budget_used);
  };
  return std::ranges::max_element(parts, {}, rank) - parts.begin();
}

Finding merged(const Shape& shape, const std::vector<JudgedPart>& parts) {
  const JudgedPart& lead = parts[leading_part(parts)];
  Finding whole = lead.judgement.finding;
  if (parts.size() > 1) {
    add_up_sizes(parts, whole);
    excuse_faint_parts(parts, whole);
    for (std::size_t axis = 0; whole.worst && axis < shape.size(); ++axis)
      whole.worst->index[axis] += lead.box.start[axis];
    if (!whole.reason.empty()) whole.reason += "; that is of the part " + index_text(lead.box, shape);
  }
  if (!is_fault(whole.verdict) || lead.judgement.location.cells.empty()) return whole;
  Location location(shape);
  for (const auto& [box, part] : parts) {
    if (!part.location.cells.empty()) {
      location.add(part.location, box.start);
      continue;
    }
    const double honest = std::min(part.finding.rms_z * part.finding.rms_z, 1.0);
    location.add(Location(shape, box, Elements(element_count(box.shape), honest)), box.start);
  }
  location.describe(shape, whole);
  return whole;
}

}  // namespace halfulp::checking
