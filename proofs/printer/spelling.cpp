#include "spelling.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "dyadic.hpp"

namespace halfulp::proofs {

std::int64_t Spelling::Formula::at(const Shape& extents) const {
  std::int64_t value = is_product ? 1 : more;
  for (const std::size_t i : positions) value = is_product ? value * extents.at(i) : value + extents.at(i);
  return value;
}

std::string Spelling::Formula::text() const {
  std::vector<std::string> terms;
  terms.reserve(positions.size());
  for (const std::size_t i : positions) terms.push_back(fmt::format("extent s {}", i));
  return fmt::format("({}{})%nat", more == 0 ? "" : "1 + ", fmt::join(terms, is_product ? " * " : " + "));
}

// A wrong guess gives another value at other sizes, and the caller compares those.
std::optional<Spelling::Formula> Spelling::formula_for(std::int64_t value) const {
  const std::size_t count = recorded_.extents.size();
  for (Formula formula : {Formula{{}, true, 0}, Formula{{}, false, 0}, Formula{{}, false, 1}}) {
    for (std::size_t subset = 1; subset < std::size_t{1} << count; ++subset) {
      formula.positions.clear();
      for (std::size_t i = 0; i < count; ++i) {
        if ((subset >> i & 1) != 0) formula.positions.push_back(i);
      }
      if (formula.at(recorded_.extents) == value) return formula;
    }
  }
  return std::nullopt;
}

std::optional<std::size_t> Spelling::position_of(const Shape& list) const {
  const auto found = std::ranges::find(recorded_.lists, list);
  if (found == recorded_.lists.end()) return std::nullopt;
  return found - recorded_.lists.begin();
}

std::string Spelling::extent(std::int64_t value) const {
  const std::optional<Formula> formula = formula_for(value);
  if (formula && !instead_) return formula->text();
  return fmt::format("({})%nat", formula ? formula->at(instead_->extents) : value);
}

std::string Spelling::axis(std::int64_t value) const {
  if (value != recorded_.axis) return std::to_string(value);
  return instead_ ? std::to_string(instead_->axis.value()) : "(axis s)";
}

std::string Spelling::shape(const Shape& values) const {
  if (const std::optional<std::size_t> i = position_of(values))
    return instead_ ? Spelling().shape(instead_->lists.at(*i)) : fmt::format("(any_shape s {})", *i);
  std::vector<std::string> entries;
  for (const std::int64_t value : values) entries.push_back(extent(value));
  return fmt::format("[{}]", fmt::join(entries, "; "));
}

std::string Spelling::integers(const Shape& values) const {
  if (const std::optional<std::size_t> i = position_of(values))
    return instead_ ? Spelling().integers(instead_->lists.at(*i)) : fmt::format("(any_integers s {})", *i);
  std::vector<std::string> entries;
  for (const std::int64_t value : values) entries.push_back("Z.of_nat " + extent(value));
  return fmt::format("[{}]", fmt::join(entries, "; "));
}

std::string Spelling::real(double value) const {
  if (value == any_attribute) return "k";
  if (value == any_label) return "IZR (ignored s)";
  if (value < 0) return "- " + real(-value);
  if (value == std::numeric_limits<double>::max()) return "largest";
  const Dyadic parts(value);
  // Coq's natural numbers are unary, and a long one slows each step that mentions it.
  const int power = std::abs(parts.exponent);
  const std::string exponent = fmt::format("{}{}", power > 64 ? "Pos.to_nat " : "", power);
  if (parts.exponent < 0) return fmt::format("({} / 2 ^ {})", parts.mantissa, exponent);
  if (value >= 0x1p53) return fmt::format("({} * 2 ^ {})", parts.mantissa, exponent);
  const auto whole = static_cast<std::int64_t>(value);
  const std::optional<Formula> formula = formula_for(whole);
  if (formula && !instead_) return "INR " + formula->text();
  return std::to_string(formula ? formula->at(instead_->extents) : whole);
}

}  // namespace halfulp::proofs
