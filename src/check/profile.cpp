#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "check/hypotheses.hpp"
#include "emulated/emulated.hpp"
#include "emulated/units.hpp"
#include "io/file.hpp"
#include "io/json.hpp"
#include "io/model.hpp"
#include "io/tensor_file.hpp"
#include "spec/unary.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using checking::Allowance;

constexpr std::array<std::pair<std::string_view, std::string_view>, 7> built_ins{{
    {"default", "{}"},
    {"tf32", R"({"operands": "tf32", "accept": ["winograd"]})"},
    {"f16", R"({"storage": "f16"})"},
    {"bf16", R"({"storage": "bf16"})"},
    {"onnxruntime", R"({"accept": ["one-pass-variance"]})"},
    {"pytorch", R"({"accept": ["winograd"]})"},
    {"jax", R"({"accept": ["flushed-subnormals", "one-pass-variance"]})"},
}};

[[noreturn]] void refuse(std::string_view what, std::string_view given,
                         const std::vector<std::string>& known) {
  std::string list;
  for (const std::string& name : known) list += (list.empty() ? "" : ", ") + name;
  throw FileError(fmt::format("unknown {} {}; use one of {}", what, in_quotes(given), list));
}

double amount_of(const io::Json& json) {
  if (!(io::as<double>(json) >= 0) || !std::isfinite(io::as<double>(json))) {
    throw FileError(
        fmt::format("an allowance is a finite number that is not negative, not {}", io::one_line(json)));
  }
  return io::as<double>(json);
}

Allowance& allowance_named(checking::Assumptions& assumptions, std::string_view name) {
  std::vector<std::string> known{"div", "pow"};
  if (name == "div") return assumptions.divide;
  if (name == "pow") return assumptions.power;
  for (const spec::UnaryRecord& record : spec::unary_records) {
    if (record.result != spec::Result::rounded) continue;
    if (name == record.name) return assumptions.allowance(record.function);
    known.emplace_back(record.name);
  }
  refuse("function", name, known);
}

void read_allowance(const io::Json& json, Allowance& allowance) {
  if (!json.is_object()) {
    allowance.ulps = amount_of(json);
    return;
  }
  for (const auto& [key, value] : io::as<io::JsonObject>(json)) {
    if (key != "ulps" && key != "absolute") refuse("key", key, {"ulps", "absolute"});
    (key == "ulps" ? allowance.ulps : allowance.absolute) = amount_of(value);
  }
}

const checking::Hypothesis* hypothesis_named(std::string_view name) {
  std::vector<std::string> known;
  for (const checking::Hypothesis& hypothesis : checking::hypotheses()) {
    if (hypothesis.name == name) return &hypothesis;
    known.emplace_back(hypothesis.name);
  }
  refuse("hypothesis", name, known);
}

void read_member(std::string_view key, const io::Json& value, Profile::Data& data) {
  Emulated& machine = data.assumptions.machine;
  if (key == "name") {
    data.name = io::as<std::string>(value);
  } else if (std::ranges::count(emulated::setting_names, key) > 0) {
    if (!value.is_null())
      emulated::set(machine, key, value.is_string() ? io::as<std::string>(value) : io::one_line(value));
    // A machine that may flush need not do so in every operation.
    if (std::exchange(machine.flush_subnormals, false))
      data.accepted.push_back(hypothesis_named("flushed-subnormals"));
  } else if (key == "allowances") {
    for (const auto& [name, amount] : io::as<io::JsonObject>(value))
      read_allowance(amount, allowance_named(data.assumptions, name));
  } else if (key == "accept") {
    for (const std::string& name : io::as<std::vector<std::string>>(value))
      data.accepted.push_back(hypothesis_named(name));
  } else if (key != "description" && key != "$schema") {
    std::vector<std::string> known{"name", "description", "allowances", "accept"};
    known.insert(known.end(), emulated::setting_names.begin(), emulated::setting_names.end());
    refuse("key", key, known);
  }
}

std::shared_ptr<const Profile::Data> data_of(const io::Json& json, const std::string& source) {
  Profile::Data data{source, io::one_line(json)};
  std::string place = "the profile " + in_quotes(source);
  io::locating([&] { return place; },
               [&] {
                 const std::string whole = place;
                 for (const auto& [key, value] : io::as<io::JsonObject>(json)) {
                   place = whole + ", at " + in_quotes(key);
                   read_member(key, value, data);
                 }
                 place = whole;
                 emulated::check(data.assumptions.machine);
               });
  return std::make_shared<const Profile::Data>(std::move(data));
}

}  // namespace

Profile::Profile() : data_(std::make_shared<const Data>(Data{"default"})) {}

Profile Profile::load(const std::string& name_or_path) {
  for (const auto& [name, text] : built_ins) {
    if (name == name_or_path) return Profile(data_of(io::parse_json(text, name), name_or_path));
  }
  if (std::ranges::count(emulated::unit_names, name_or_path) > 0)
    return Profile(data_of(io::JsonObject{{"unit", name_or_path}}, name_or_path));
  try {
    return Profile(data_of(io::read_json(name_or_path), name_or_path));
  } catch (const FileError& error) {
    if (name_or_path.find_first_of("./") != std::string::npos) throw;
    throw FileError(
        fmt::format("{}; the built-in profiles are {}", error.what(), fmt::join(built_in(), ", ")));
  }
}

Profile Profile::from_json(std::string_view text) {
  return Profile(data_of(io::parse_json(text, "the profile"), "custom"));
}

std::vector<std::string> Profile::built_in() {
  std::vector<std::string> names;
  names.reserve(built_ins.size());
  for (const auto& [name, text] : built_ins) names.emplace_back(name);
  names.insert(names.end(), emulated::unit_names.begin(), emulated::unit_names.end());
  return names;
}

const std::string& Profile::name() const { return data_->name; }

}  // namespace halfulp
