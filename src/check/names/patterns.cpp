// A pattern becomes a regular expression, and a new name the format that goes with it.
#include "check/names/patterns.hpp"

#include <fmt/core.h>
#include <boost/regex.hpp>

#include "io/json.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace checking {
namespace {

/// *, {}, {name} or {name:d}
const boost::regex& wildcard() {
  static const boost::regex expression(R"(\*+|\{([A-Za-z_]\w*)?(:d)?\})");
  return expression;
}

/// The text with its wildcards replaced by `translated(wildcard)`, and the rest made literal.
template <class Translate>
std::string translate(const std::string& text, const Translate& translated) {
  static const boost::regex special(R"([\\^$.|?+()\[\]{}])");
  const auto literal = [](const std::string& part) { return boost::regex_replace(part, special, R"(\\$&)"); };
  std::string result, rest = text;
  for (boost::sregex_iterator found(text.begin(), text.end(), wildcard()), end; found != end; ++found) {
    result += literal(found->prefix());
    result += translated(*found);
    rest = found->suffix();
  }
  return result + literal(rest);
}

}  // namespace

struct Patterns::Pattern {
  Pattern(std::size_t rule, const std::string& from, const std::string& to, bool is_regular)
      : rule(rule), from(from), to(to), format(to) {
    std::map<std::string, int> named;
    std::vector<int> unnamed;
    int groups = 0;
    const auto as_group = [&](const boost::smatch& field) -> std::string {
      if (named.contains(field[1])) return fmt::format("\\g{{{}}}", named.at(field[1]));
      (field[1].matched ? named[field[1]] : unnamed.emplace_back()) = ++groups;
      // Leading zeros stay outside the group, so that layer_03 can become layers.3.
      return field[2].matched ? R"(0*(\d+))" : "(.*?)";
    };
    std::size_t used = 0;
    const auto as_reference = [&](const boost::smatch& field) {
      if (field[1].matched ? !named.contains(field[1]) : used == unnamed.size())
        throw refusal(fmt::format("the pattern has nothing for this {}", field.str()));
      return fmt::format("${{{}}}", field[1].matched ? named.at(field[1]) : unnamed[used++]);
    };
    try {
      expression = is_regular ? from : translate(from, as_group);
    } catch (const boost::regex_error& error) {
      throw refusal("it is no regular expression. " + printable(error.what()));
    }
    if (!is_regular) format = translate(to, as_reference);
  }

  ValueError refusal(std::string_view reason) const {
    return ValueError(fmt::format("cannot rename {} to {}: {}", in_quotes(from), in_quotes(to), reason));
  }

  bool matches(const std::string& name, boost::smatch& groups) const {
    try {
      return boost::regex_match(name, groups, expression);
    } catch (const std::runtime_error&) {
      throw refusal(fmt::format("matching {} takes too long; use fewer wildcards", in_quotes(name)));
    }
  }

  std::size_t rule;
  std::string from, to;
  boost::regex expression;
  std::string format;
};

Patterns::Patterns(const Renames& rules) {
  for (std::size_t rule = 0; rule < rules.size(); ++rule) {
    static const boost::regex group_reference(R"(\\[1-9])");
    const auto& [from, to] = rules[rule];
    const bool is_regular = boost::regex_search(to, group_reference);
    if (is_regular || boost::regex_search(from, wildcard())) {
      patterns_.push_back(std::make_shared<const Pattern>(rule, from, to, is_regular));
    } else {
      plain_.emplace(from, Match{rule, to, 0});
    }
  }
}

std::optional<Patterns::Match> Patterns::match(std::string_view name) const {
  if (const auto found = plain_.find(name); found != plain_.end()) return found->second;
  const std::string text(name);
  std::optional<Match> best;
  for (const auto& pattern : patterns_) {
    boost::smatch groups;
    if (!pattern->matches(text, groups)) continue;
    std::size_t wild = 0;
    for (int group = 1; group < std::ssize(groups); ++group) wild += groups.length(group);
    if (!best || wild < best->wild) best = Match{pattern->rule, groups.format(pattern->format), wild};
  }
  return best;
}

}  // namespace checking

Renames load_renames(const std::string& path) {
  const io::Json json = io::read_json(path);
  return io::locating([&] { return in_quotes(path); },
                      [&] {
                        Renames rules;
                        for (const auto& [from, to] : io::as<io::JsonObject>(json))
                          rules.emplace_back(from, to.is_null() ? "" : io::as<std::string>(to, from));
                        return rules;
                      });
}

}  // namespace halfulp
