#include "check/names/suggestions.hpp"

#include <algorithm>
#include <set>

namespace halfulp::checking {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string without_digits(std::string name) {
  std::erase_if(name, is_digit);
  return name;
}

/// Without leading zeros. In a model's names it is mostly the layer's.
std::string first_number(const std::string& name) {
  auto first = std::ranges::find_if(name, is_digit);
  const auto last = std::find_if_not(first, name.end(), is_digit);
  while (last - first > 1 && *first == '0') ++first;
  return {first, last};
}

/// Its pairs of neighbouring letters, sorted. Case and the kind of punctuation do not count.
std::vector<int> letter_pairs(const std::string& name) {
  std::vector<int> pairs;
  int before = ' ';
  for (const unsigned char letter : name + ' ') {
    const int plain = std::ispunct(letter) != 0 ? ' ' : std::tolower(letter);
    pairs.push_back(256 * before + plain);
    before = plain;
  }
  std::ranges::sort(pairs);
  return pairs;
}

/// Dice's coefficient: from 0 to 1.
double likeness(const std::vector<int>& a, const std::vector<int>& b) {
  std::vector<int> shared;
  std::ranges::set_intersection(a, b, std::back_inserter(shared));
  return 2.0 * static_cast<double>(shared.size()) / static_cast<double>(a.size() + b.size());
}

}  // namespace

bool differ_by_unit_axes(const Shape& a, const Shape& b) {
  const Shape &shorter = a.size() < b.size() ? a : b, &longer = a.size() < b.size() ? b : a;
  std::size_t matched = 0;
  for (const std::int64_t extent : longer) {
    if (matched < shorter.size() && shorter[matched] == extent) {
      ++matched;
    } else if (extent != 1) {
      return false;
    }
  }
  return matched == shorter.size();
}

std::optional<std::string> most_alike(const NamedShape& given, const std::vector<NamedShape>& candidates) {
  const std::vector<int> pairs = letter_pairs(given.name);
  const std::string number = first_number(given.name);
  std::optional<std::string> best, fitting;
  double best_score = 0.5;
  std::size_t fitting_count = 0;
  for (const NamedShape& candidate : candidates) {
    const bool fits = differ_by_unit_axes(given.shape, candidate.shape);
    if (fits && fitting_count++ == 0) fitting = candidate.name;
    const bool is_same_layer = !number.empty() && number == first_number(candidate.name);
    const double score =
        likeness(pairs, letter_pairs(candidate.name)) + (fits ? 0.2 : 0) + (is_same_layer ? 0.15 : 0);
    if (score <= best_score) continue;
    best = candidate.name;
    best_score = score;
  }
  return best || fitting_count != 1 ? best : fitting;
}

std::vector<std::string> one_of_each_kind(const std::vector<std::string>& names, std::size_t most) {
  std::set<std::string> kinds;
  std::vector<std::string> chosen;
  for (const std::string& name : names) {
    if (chosen.size() < most && kinds.insert(without_digits(name)).second) chosen.push_back(name);
  }
  return chosen;
}

}  // namespace halfulp::checking
