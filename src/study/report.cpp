#include "study/report.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "emulated/emulated.hpp"
#include "io/table.hpp"
#include "tensor/text.hpp"

namespace halfulp::study {
namespace {

using io::Json;

std::string node_text(const Row* row) {
  return row == nullptr ? "-" : fmt::format("{} ({})", printable(row->name), printable(row->operation));
}

Json name_or_null(const Row* row) { return row == nullptr ? Json() : Json(row->name); }

Json row_json(const Row& row) {
  Json json = Json::Object{
      {"name", row.name},        {"operation", row.operation}, {"dtype", name_of(row.type.dtype)},
      {"shape", row.type.shape}, {"result", row.is_result},    {"backward", row.is_backward},
      {"noise", row.is_noise()}};
  for (const auto& [key, field] :
       {std::pair{"bits", &Measurement::bits}, std::pair{"error", &Measurement::error},
        std::pair{"local_error", &Measurement::local},
        std::pair{"amplification", &Measurement::amplification}}) {
    Json values;
    for (const Measurement& measurement : row.under) values.push(measurement.*field);
    json.add(key, std::move(values));
  }
  return json;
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
                        io::table(section.table, "  "));
  }
  return text;
}

std::string Study::json() const { return to_json(*this).dump(2) + '\n'; }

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
    section.table.push_back({study.arithmetics[k].name, fewest(false), fewest(true),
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
  for (const Arithmetic& arithmetic : study.arithmetics) section.table[0].push_back(arithmetic.name);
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

Json to_json(const Study& study) {
  Json::Array arithmetics;
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    arithmetics.emplace_back(Json::Object{{"name", study.arithmetics[k].name},
                                          {"numerics", name_of(study.arithmetics[k].numerics)},
                                          {"settings", settings_of(study.arithmetics[k])},
                                          {"first_divergence", name_or_null(study.first_divergence(k))},
                                          {"main_source", name_or_null(study.main_source(k))},
                                          {"first_overflow", name_or_null(study.first_overflow(k))},
                                          {"weakest_output", name_or_null(study.weakest_result(k, false))},
                                          {"weakest_gradient", name_or_null(study.weakest_result(k, true))}});
  }
  Json::Array amplifiers;
  for (const Row* row : study.amplifiers(listed_amplifiers)) {
    amplifiers.emplace_back(
        Json::Object{{"name", row->name}, {"operation", row->operation}, {"factor", row->amplification()}});
  }
  Json::Array tensors;
  for (const Row& row : study.rows) tensors.push_back(row_json(row));
  Json report;
  report.add("contract", contract_version).add("reference", study.reference);
  report.add("arithmetics", std::move(arithmetics)).add("amplifiers", std::move(amplifiers));
  report.add("tensors", std::move(tensors));
  return report;
}

}  // namespace halfulp::study
