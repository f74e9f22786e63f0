#include "io/file_names.hpp"

#include <charconv>
#include <filesystem>

#include <fmt/core.h>

#include "io/request.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

/// The length of the punctuation that `text` starts with. URLs write a slash as %2F and a colon as %3A.
std::size_t punctuation_at(std::string_view text) {
  if (text.starts_with("%2F") || text.starts_with("%3A")) return 3;
  return text.find_first_of("/\\:._-@ ") == 0 ? 1 : 0;
}

/// The text with one space for each run of punctuation inside it.
std::string words_of(std::string_view text) {
  std::string words;
  for (bool is_apart = false; !text.empty();) {
    const std::size_t skipped = punctuation_at(text.substr(0, 3));
    if (skipped == 0 && is_apart && !words.empty()) words += ' ';
    if (skipped == 0) words += text[0];
    is_apart = skipped > 0;
    text.remove_prefix(std::max<std::size_t>(skipped, 1));
  }
  return words;
}

}  // namespace

std::optional<std::size_t> number_in(std::string_view name, std::string_view prefix,
                                     std::string_view suffix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  const char* end = name.data() + name.size();
  std::size_t number = 0;
  const auto [rest, error] = std::from_chars(name.data() + prefix.size(), end, number);
  if (error != std::errc() || std::string_view(rest, end) != suffix) return std::nullopt;
  return number;
}

std::optional<std::string_view> gradient_subject(std::string_view name) {
  constexpr std::string_view word = "grad";
  if (name.size() <= word.size() + 1) return std::nullopt;
  if (name.starts_with("grad__")) return name.substr(word.size() + 2);
  if (const std::size_t mark = punctuation_at(name.substr(word.size())); name.starts_with(word) && mark > 0)
    return name.substr(word.size() + mark);
  const std::size_t end = name.size() - word.size() - 1;
  if (name.ends_with(word) && punctuation_at(name.substr(end)) > 0) return name.substr(0, end);
  return std::nullopt;
}

FileNames::FileNames(std::vector<std::string> order, Side side, const std::vector<std::string>& others)
    : order_(std::move(order)), side_(side), known_(others.begin(), others.end()) {
  known_.insert(order_.begin(), order_.end());
  for (const std::string& name : known_) by_words_.emplace(words_of(name), name);
}

bool FileNames::is_known(std::string_view name) const {
  return known_.contains(name) || (side_ == Side::outputs && name.starts_with(gradient_prefix) &&
                                   known_.contains(name.substr(gradient_prefix.size())));
}

std::optional<std::string> FileNames::spelled(std::string_view text) const {
  if (is_known(text)) return std::string(text);
  const auto [first, last] = by_words_.equal_range(words_of(text));
  return std::distance(first, last) == 1 ? std::optional(first->second) : std::nullopt;
}

std::optional<std::string> FileNames::name_of(const std::string& stem) const {
  if (std::optional<std::string> name = spelled(stem)) return name;
  if (const auto subject = gradient_subject(stem); subject && side_ == Side::outputs) {
    if (const std::optional<std::string> name = spelled(*subject))
      return std::string(gradient_prefix) + *name;
  }
  std::optional<std::size_t> position = number_in(stem, "arr_");
  if (!position) position = number_in(stem, side_ == Side::outputs ? "output_" : "input_");
  return position && *position < order_.size() ? std::optional(order_[*position]) : std::nullopt;
}

std::string FileNames::lone_name(const std::string& path) const {
  const std::string stem = std::filesystem::path(path).stem();
  // A name with slashes, such as grad/w, becomes folders when an archive is unpacked. The longest is meant.
  const std::string whole = std::filesystem::path(path).parent_path() / stem;
  for (std::size_t start = 0; start < whole.size(); ++start) {
    const bool starts_a_part = start == 0 || whole[start] == '/' || whole[start - 1] == '/';
    if (starts_a_part && is_known(whole.substr(start))) return whole.substr(start);
  }
  const bool is_plain = side_ == Side::outputs ? order_.size() == 1 : !order_.empty();
  return name_of(stem).value_or(is_plain ? order_[0] : printable(stem));
}

TensorFile renamed(TensorFile file, const std::function<std::string(const std::string&)>& new_name) {
  std::map<std::string, std::string> old_names;
  for (auto& [old_name, entry] : std::exchange(file.entries, {})) {
    const std::string name = new_name(old_name);
    if (name.empty() && !old_name.empty()) continue;
    if (const auto [other, is_new] = old_names.emplace(name, old_name); !is_new) {
      throw NameError(fmt::format("{} and {} would both be named {}; rename one otherwise, or leave it out",
                                  in_quotes(other->second), in_quotes(old_name), in_quotes(name)));
    }
    file.entries.emplace(name, std::move(entry));
  }
  return file;
}

}  // namespace halfulp::io
