#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <halfulp/check.hpp>
#include <halfulp/graph.hpp>

namespace halfulp::checking {

/// A backend's tensors under the model's names.
struct RenamedDump {
  RenamedDump(TensorFile given, const Renames& rules, const std::vector<std::string>& outputs,
              const std::vector<std::string>& names);

  TensorFile tensors;
  /// For each tensor that a rule renamed, its name in the dump.
  std::map<std::string, std::string> old_names;
  /// The patterns that renamed nothing.
  std::vector<std::string> unused;
  bool leaves_some_out = false;
};

/// The same row-major elements in a shape that differs by unit axes.
TensorFile::Entry with_shape(TensorFile::Entry entry, const Shape& shape);

/// A backend's tensors under the model's names, and with its unit axes.
class Dump {
 public:
  Dump(const Graph& graph, TensorFile given, const CheckOptions& options);

  const TensorFile& tensors() const { return renamed_.tensors; }
  /// Says what the unknown names may have meant. A rule that went astray rules out a pass.
  void annotate(Report& report) const;

 private:
  std::string suggestions(const std::vector<std::string>& unknown) const;

  const Graph& graph_;
  RenamedDump renamed_;
};

}  // namespace halfulp::checking
