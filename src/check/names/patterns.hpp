#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/check.hpp>

namespace halfulp::checking {

/// The rules of `CheckOptions::rename`, ready to be matched.
class Patterns {
 public:
  /// Refuses a rule whose new name uses what its pattern does not give.
  explicit Patterns(const Renames& rules);

  struct Match {
    std::size_t rule;
    /// Empty for a tensor that is to be left out.
    std::string name;
    /// How many characters the wildcards stand for.
    std::size_t wild;
  };
  /// The rule whose wildcards stand for the least text, and of those the first.
  std::optional<Match> match(std::string_view name) const;

 private:
  struct Pattern;
  std::map<std::string, Match, std::less<>> plain_;
  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace halfulp::checking
