#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <halfulp/check.hpp>

#include "check/budget/ties/candidates.hpp"

namespace halfulp::checking {

/// How a supplied tensor stands to the candidates of its elements.
struct TieFit {
  /// By position, the candidate value nearest to the supplied one, where that is not the reference.
  std::map<std::int64_t, Number> taken;
  /// An element that is no candidate, or whose choice another element contradicts, and which of the two.
  std::optional<std::int64_t> misfit;
  std::string reason;
  /// Rounding would have excused nearly any result.
  bool excuses_most = false;
};

/// Empty if the candidates cannot be listed. `exact` is honest whatever the candidates are, and an element
/// may be `tolerance(position)` away from its candidate. With `by_rows`, a row that is that close to the
/// reference throughout is taken to have gone the reference's way.
std::optional<TieFit> fit_ties(const Estimate& estimate, const Tensor& got, const Tensor& exact,
                               const std::function<double(std::int64_t position)>& tolerance,
                               bool by_rows = false);
/// Overrules a pass that the fit does not bear out.
void add_tie_verdict(const TieFit& fit, const Tensor& got, const Tensor& expected, Finding& finding);

}  // namespace halfulp::checking
