#include "study/report.hpp"

#include <cmath>

#include <fmt/format.h>

#include "emulated/emulated.hpp"
#include "study/schema.hpp"
#include "tensor/text.hpp"

namespace halfulp::study {
namespace {

std::string node_text(const Row* row) {
  return row == nullptr ? "-" : fmt::format("{} ({})", printable(row->name), printable(row->operation));
}

std::optional<std::string> name_or_none(const Row* row) {
  return row == nullptr ? std::nullopt : std::optional(row->name);
}

Summary::Tensor tensor_of(const Row& row) {
  Summary::Tensor tensor{row.name,      row.operation,   row.type.dtype, row.type.shape,
                         row.is_result, row.is_backward, row.is_noise()};
  for (const Measurement& measurement : row.under) {
    tensor.bits.push_back(measurement.bits);
    tensor.error.push_back(measurement.error);
    tensor.local_error.push_back(measurement.local);
    tensor.amplification.push_back(measurement.amplification);
  }
  tensor.names = row.names;
  return tensor;
}

}  // namespace

std::string bits_text(const Measurement& measurement) {
  return std::isinf(measurement.error) ? "lost" : fmt::format("{:.1f}", measurement.bits);
}

std::string Study::text(bool every_tensor) const {
  std::string text;
  for (const Section& section :
       {overview(*this), amplification(*this), surviving_bits(*this, every_tensor)}) {
    text += fmt::format("{}{}\n{}\n{}", text.empty() ? "" : "\n", section.title, section.note,
                        render::table(section.table, "  "));
  }
  return text;
}

std::string label_of(const Arithmetic& arithmetic) {
  std::string label = printable(arithmetic.name);
  for (const std::string& other : arithmetic.also) label += ", " + printable(other);
  return label;
}

std::string settings_of(const Arithmetic& arithmetic) {
  const auto* settings = std::get_if<Emulated>(&arithmetic.numerics);
  return settings == nullptr ? "" : emulated::to_string(*settings);
}

Section overview(const Study& study) {
  Section section{"Arithmetics",
                  fmt::format("The fewest bits that survive in any result, against {}.",
                              study.reference == "f64" ? "the model in f64" : "real arithmetic"),
                  {{"name", "output", "gradient", "settings", "leaves exact at", "makes most error at",
                    "first NaN or infinity"}}};
  bool overflows = false;
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    const auto fewest = [&](bool backward) {
      const Row* row = study.weakest_result(k, backward);
      return row == nullptr ? "-" : bits_text(row->under[k]);
    };
    overflows = overflows || study.first_overflow(k) != nullptr;
    section.table.push_back({label_of(study.arithmetics[k]), fewest(false), fewest(true),
                             k == 0 ? "each operation rounded once" : settings_of(study.arithmetics[k]),
                             node_text(study.first_divergence(k)), node_text(study.main_source(k)),
                             node_text(study.first_overflow(k))});
  }
  const bool gradients = study.weakest_result(0, true) != nullptr;
  for (std::vector<std::string>& cells : section.table) {
    if (!overflows) cells.pop_back();
    if (!gradients) cells.erase(cells.begin() + 2);
  }
  return section;
}

Section surviving_bits(const Study& study, bool all) {
  Section section{all ? "Bits that survive in each tensor" : "Bits that survive in each result",
                  "-log2 of the relative error, up to the precision of the dtype.",
                  {{}}};
  for (const Arithmetic& arithmetic : study.arithmetics)
    section.table[0].push_back(printable(arithmetic.name));
  section.table[0].emplace_back("tensor");
  bool noise = false;
  for (const Row& row : study.rows) {
    if (!all && !row.is_result) continue;
    std::vector<std::string>& cells = section.table.emplace_back();
    for (const Measurement& measurement : row.under) cells.push_back(bits_text(measurement));
    cells.push_back((all ? node_text(&row) : printable(row.name)) + (row.is_noise() ? " *" : ""));
    noise = noise || row.is_noise();
  }
  if (noise)
    section.note += " A tensor with * is all rounding even under exact, as when its real value is zero.";
  return section;
}

Section amplification(const Study& study) {
  Section section{"Nodes that amplify error",
                  "No node adds as much as a fifth to the relative error that it is given."};
  for (const Row* row : study.amplifiers(listed_amplifiers)) {
    if (section.table.empty()) {
      section.note =
          "The relative error of a node's result over that of its operands: the median of the arithmetics.";
      section.table.push_back({"factor", "pass", "type", "node"});
    }
    section.table.push_back({fmt::format("{:.3g}", row->amplification()),
                             row->is_backward ? "backward" : "forward", to_string(row->type),
                             node_text(row)});
  }
  return section;
}

Summary summary_of(const Study& study) {
  Summary summary{contract_version, study.reference};
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    const Arithmetic& arithmetic = study.arithmetics[k];
    summary.arithmetics.push_back({arithmetic.name, std::string(name_of(arithmetic.numerics)),
                                   settings_of(arithmetic), name_or_none(study.first_divergence(k)),
                                   name_or_none(study.main_source(k)), name_or_none(study.first_overflow(k)),
                                   name_or_none(study.weakest_result(k, false)),
                                   name_or_none(study.weakest_result(k, true)), arithmetic.also});
  }
  for (const Row* row : study.amplifiers(listed_amplifiers)) {
    summary.amplifiers.push_back({row->name, row->operation, row->amplification()});
  }
  for (const Row& row : study.rows) summary.tensors.push_back(tensor_of(row));
  return summary;
}

std::string Study::json() const { return io::indented(io::to_json(summary_of(*this))); }

}  // namespace halfulp::study
