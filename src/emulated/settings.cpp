#include <array>
#include <charconv>

#include <fmt/core.h>
#include <boost/algorithm/string.hpp>

#include "emulated/emulated.hpp"
#include "emulated/units.hpp"
#include "tensor/names.hpp"
#include "tensor/text.hpp"

namespace halfulp::emulated {
namespace {

using namespace std::string_view_literals;

constexpr std::array order_names{"sequential"sv, "pairwise"sv, "lanes"sv, "split_k"sv};
constexpr std::array addend_names{"last"sv, "first"sv};
constexpr std::array rounding_names{"nearest"sv, "truncate"sv, "stochastic"sv};

std::optional<NumberFormat> format_named(std::string_view name) {
  std::vector names{"native"sv};
  for (const DType dtype : all_dtypes) {
    if (is_floating(dtype) && !is_storage_only(dtype)) names.push_back(name_of(dtype));
  }
  names.push_back(NumberFormat::tf32.names.own);
  if (position_of(name, names, "format") == 0) return NumberFormat::native;
  return name == names.back() ? NumberFormat::tf32 : format_of(dtype_named(name));
}

bool is_on(std::string_view value, std::string_view what) {
  return position_of(value, std::array{"off"sv, "on"sv, "false"sv, "true"sv}, what) % 2 == 1;
}

template <class Choice>
void choose(Choice& choice, std::string_view name, std::span<const std::string_view> names,
            std::string_view what) {
  choice = static_cast<Choice>(position_of(name, names, what));
}

template <class Number>
void read(Number& number, std::string_view text, std::string_view setting) {
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc{} || end != text.data() + text.size()) {
    throw ValueError(fmt::format("{} in an arithmetic is {}; give a whole number that is not negative",
                                 setting, in_quotes(text)));
  }
}

/// Refuses what no further setting could mend.
void check_settings(const Emulated& arithmetic) {
  if (arithmetic.ways < 1) {
    throw ValueError(fmt::format("an arithmetic with {} ways: give at least 1", arithmetic.ways));
  }
  if (arithmetic.restart < 0) {
    throw ValueError(fmt::format("restart in an arithmetic is {}; give a number of terms, or 0 for never",
                                 arithmetic.restart));
  }
  for (const auto* format :
       {&arithmetic.storage, &arithmetic.operands, &arithmetic.accumulator, &arithmetic.partials}) {
    // An integer format has no name here, and so is refused with the list of those that do.
    if (*format && (*format)->kind != NumberFormat::Kind::floating) format_named((*format)->names.own);
  }
  if (!arithmetic.unit) return;
  const NumberFormat accumulator = arithmetic.accumulator.value_or(f32);
  if (arithmetic.operands) row_for(*arithmetic.unit, *arithmetic.operands, *arithmetic.operands, accumulator);
  require_accumulator(*arithmetic.unit, accumulator);
}

}  // namespace

void check(const Emulated& arithmetic) {
  check_settings(arithmetic);
  if (arithmetic.restart > 0 && !arithmetic.unit)
    throw ValueError("restart in an arithmetic needs a unit; without one, use order=split_k");
}

void set(Emulated& arithmetic, std::string_view name, std::string_view value) {
  position_of(name, setting_names, "setting of an arithmetic");
  if (name == "unit") arithmetic.unit = value == "none" ? std::nullopt : std::optional(unit_named(value));
  if (name == "storage") arithmetic.storage = format_named(value);
  if (name == "operands") arithmetic.operands = format_named(value);
  if (name == "accumulator") arithmetic.accumulator = format_named(value);
  if (name == "order") choose(arithmetic.order, value, order_names, "order");
  if (name == "ways") read(arithmetic.ways, value, name);
  if (name == "partials") arithmetic.partials = format_named(value);
  if (name == "restart") read(arithmetic.restart, value, name);
  if (name == "addend") choose(arithmetic.addend, value, addend_names, "place of the addend");
  if (name == "fma") arithmetic.fma = is_on(value, "value of fma");
  if (name == "flush") arithmetic.flush_subnormals = is_on(value, "value of flush");
  if (name == "rounding") choose(arithmetic.rounding, value, rounding_names, "rounding");
  if (name == "seed") read(arithmetic.seed, value, name);
  check_settings(arithmetic);
}

Emulated parse(std::string_view settings) {
  Emulated arithmetic;
  std::vector<std::string> each;
  for (const std::string& setting : boost::split(each, settings, boost::is_any_of(","))) {
    if (boost::trim_copy(setting).empty()) continue;
    const std::size_t equals = setting.find('=');
    if (equals == std::string_view::npos) {
      throw ValueError(
          fmt::format("{} in an arithmetic has no value; write settings as in operands=bf16,order=pairwise",
                      in_quotes(setting)));
    }
    set(arithmetic, boost::trim_copy(setting.substr(0, equals)),
        boost::trim_copy(setting.substr(equals + 1)));
  }
  check(arithmetic);
  return arithmetic;
}

std::string to_string(const Emulated& arithmetic) {
  std::string text;
  const auto add = [&](bool wanted, std::string_view name, const auto& value) {
    if (wanted) text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, value);
  };
  const auto named = [](const auto& names, auto choice) {
    return names.at(static_cast<std::size_t>(choice));
  };
  if (arithmetic.unit) add(true, "unit", name_of(*arithmetic.unit));
  if (arithmetic.storage) add(true, "storage", arithmetic.storage->names.own);
  if (arithmetic.operands) add(true, "operands", arithmetic.operands->names.own);
  if (arithmetic.accumulator) add(true, "accumulator", arithmetic.accumulator->names.own);
  add(true, "order", named(order_names, arithmetic.order));
  add(arithmetic.order == Emulated::Order::lanes || arithmetic.order == Emulated::Order::split_k, "ways",
      arithmetic.ways);
  if (arithmetic.partials) add(true, "partials", arithmetic.partials->names.own);
  add(arithmetic.restart > 0, "restart", arithmetic.restart);
  add(arithmetic.addend == Emulated::Addend::first, "addend", "first");
  add(!arithmetic.fma, "fma", "off");
  add(arithmetic.flush_subnormals, "flush", "on");
  add(arithmetic.rounding != Emulated::Rounding::nearest, "rounding",
      named(rounding_names, arithmetic.rounding));
  add(arithmetic.rounding == Emulated::Rounding::stochastic, "seed", arithmetic.seed);
  return text;
}

}  // namespace halfulp::emulated
