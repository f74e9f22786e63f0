#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/tensor_file.hpp"

// Tensors that have no name but their file's.
namespace halfulp::io {

/// The N of a name that is `prefix`, N and `suffix`.
std::optional<std::size_t> number_in(std::string_view name, std::string_view prefix,
                                     std::string_view suffix = "");

/// The x of grad/x, grad_x, x.grad and the like.
std::optional<std::string_view> gradient_subject(std::string_view name);

/// Tells which of a model's tensors a file is named after.
class FileNames {
 public:
  /// `order` are the tensors that a position can stand for.
  FileNames(std::vector<std::string> order, Side side, const std::vector<std::string>& others);

  /// `stem` is a path without its extension. People replace the slashes and colons of a name that is to be a
  /// file's, so any punctuation stands for any other, unless that fits two names.
  std::optional<std::string> name_of(const std::string& stem) const;
  /// A file that is given alone also goes by position if its name means nothing; but it is never guessed to
  /// be one of several outputs.
  std::string lone_name(const std::string& path) const;

 private:
  bool is_known(std::string_view name) const;
  std::optional<std::string> spelled(std::string_view text) const;

  std::vector<std::string> order_;
  Side side_;
  std::set<std::string, std::less<>> known_;
  std::multimap<std::string, std::string> by_words_;
};

/// With each name replaced by `new_name(name)`, and without the tensors for which that is empty. Refuses to
/// give two tensors one name.
TensorFile renamed(TensorFile file, const std::function<std::string(const std::string&)>& new_name);

}  // namespace halfulp::io
