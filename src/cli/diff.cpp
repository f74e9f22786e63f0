#include <set>

#include <fmt/core.h>

#include "cli/command.hpp"
#include "cli/terminal.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "study/difference.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

using io::JsonObject;

struct Finding {
  JsonObject json;
  std::string text;  ///< empty if the tensors are the same
};

Finding compare(const Tensor& a, const Tensor& b) {
  Finding finding;
  JsonObject& json = finding.json;
  std::string& text = finding.text;
  if (a.type() != b.type()) text = fmt::format("{} against {}", to_string(a.type()), to_string(b.type()));
  if (a.shape() != b.shape() ||
      (a.dtype() != b.dtype() && !(is_floating(a.dtype()) && is_floating(b.dtype())))) {
    json["status"] = a.shape() != b.shape() ? "shape" : "dtype";
    return finding;
  }

  const study::Difference found = study::difference_of(a, b);
  json = {{"status", !text.empty() ? "dtype" : (found.different > 0 ? "different" : "same")},
          {"elements", a.size()},
          {"different", found.different},
          {"lone_nans", found.lone_nans},
          {"max_ulp", found.distance}};
  if (!text.empty())
    text += fmt::format("; rounded to {}, {}", name_of(found.dtype), found.different > 0 ? "" : "the same");
  if (found.different == 0) return finding;

  const Shape index = index_of(found.worst, a.shape());
  json["worst"] = io::array_of(index);
  text += fmt::format("{} of {} elements differ", found.different, a.size());
  if (found.lone_nans < found.different) {
    text += fmt::format(", by at most {}{}", found.distance, is_floating(found.dtype) ? " ULP" : "");
  }
  if (found.lone_nans > 0) text += fmt::format(", {} by being NaN on one side", found.lone_nans);
  text += fmt::format("; at {}: {} against {}", to_string(index), element_to_string(a, found.worst),
                      element_to_string(b, found.worst));
  return finding;
}

/// Two files of one tensor each are compared if neither tensor has a name but that of its file.
void pair_nameless(TensorFile& a, TensorFile& b) {
  const auto is_nameless = [](const TensorFile& file) {
    return file.lone_path || (file.entries.size() == 1 && file.entries.contains("arr_0"));
  };
  if (!is_nameless(a) || !is_nameless(b)) return;
  b.entries = {{a.entries.begin()->first, b.entries.begin()->second}};
}

class DiffCommand final : public Command {
 public:
  void declare(Options& options) override {
    options.argument("A", a_, "A tensor file");
    options.argument("B", b_, "Another");
    options.flag("--common", common_, "Compare only the names that both hold");
    options.flag("--json", json_, "Print JSON");
  }

  Status run() override {
    TensorFile a = io::open_tensors(a_);
    TensorFile b = io::open_tensors(b_);
    pair_nameless(a, b);
    const std::set<std::string> names = names_to_compare(a, b);
    io::JsonArray tensors;
    Rows rows;
    for (const std::string& name : names) {
      Finding finding = finding_for(name, a, b);
      finding.json["name"] = name;
      tensors.push_back(std::move(finding.json));
      if (!finding.text.empty()) rows.push_back({printable(name), finding.text});
    }
    const bool same_graph = common_ || a.metadata[io::graph_key] == b.metadata[io::graph_key];
    const bool same = rows.empty() && same_graph;

    if (json_) {
      print(io::indented({{"same", same}, {"tensors", std::move(tensors)}}));
    } else {
      print(table(rows) + (same_graph ? "" : "the graphs differ\n"));
      print(rows.empty() ? fmt::format("all {} tensors have the same bits\n", names.size())
                         : fmt::format("{} of {} tensors differ\n", rows.size(), names.size()));
    }
    return same ? Status::success : Status::fault;
  }

 private:
  Finding finding_for(const std::string& name, const TensorFile& a, const TensorFile& b) const {
    if (!b.entries.contains(name)) return {JsonObject{{"status", "only_a"}}, "only in " + printable(a_)};
    if (!a.entries.contains(name)) return {JsonObject{{"status", "only_b"}}, "only in " + printable(b_)};
    if (!a.entries.at(name).is_supported || !b.entries.at(name).is_supported)
      return {JsonObject{{"status", "unsupported"}}, "not compared: halfulp lacks its dtype"};
    return compare(a.entries.at(name).read(), b.entries.at(name).read());
  }

  std::set<std::string> names_to_compare(const TensorFile& a, const TensorFile& b) const {
    std::set<std::string> names;
    for (const TensorFile* file : {&a, &b}) {
      for (const auto& [name, entry] : file->entries) {
        if (!common_ || (a.entries.contains(name) && b.entries.contains(name))) names.insert(name);
      }
    }
    if (common_ && names.empty())
      throw NameError("the files have no name in common; leave out --common to list them");
    return names;
  }

  std::string a_;
  std::string b_;
  bool common_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> diff_command() { return std::make_unique<DiffCommand>(); }

}  // namespace halfulp::cli
