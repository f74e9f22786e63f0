#include <array>
#include <charconv>

#include <fmt/core.h>

#include "emulated/emulated.hpp"
#include "tensor/names.hpp"
#include "tensor/text.hpp"

namespace halfulp::emulated {
namespace {

using namespace std::string_view_literals;

constexpr std::array format_names{"native"sv, "f64"sv,  "f32"sv,      "tf32"sv,
                                  "f16"sv,    "bf16"sv, "f8e4m3fn"sv, "f8e5m2"sv};
constexpr std::array order_names{"sequential"sv, "pairwise"sv, "lanes"sv, "split_k"sv};
constexpr std::array rounding_names{"nearest"sv, "truncate"sv, "stochastic"sv};
constexpr std::array switch_names{"off"sv, "on"sv};
constexpr std::array setting_names{"operands"sv, "accumulator"sv, "order"sv,    "ways"sv,
                                   "fma"sv,      "flush"sv,       "rounding"sv, "seed"sv};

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

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

void apply(Emulated& arithmetic, std::string_view setting) {
  const std::size_t equals = setting.find('=');
  if (equals == std::string_view::npos) {
    throw ValueError(
        fmt::format("{} in an arithmetic has no value; write settings as in operands=bf16,order=pairwise",
                    in_quotes(setting)));
  }
  const std::string_view name = trimmed(setting.substr(0, equals));
  const std::string_view value = trimmed(setting.substr(equals + 1));
  position_of(name, setting_names, "setting of an arithmetic");
  if (name == "operands") choose(arithmetic.operands, value, format_names, "format");
  if (name == "accumulator") choose(arithmetic.accumulator, value, format_names, "format");
  if (name == "order") choose(arithmetic.order, value, order_names, "order");
  if (name == "ways") read(arithmetic.ways, value, name);
  if (name == "fma") choose(arithmetic.fma, value, switch_names, "value of fma");
  if (name == "flush") choose(arithmetic.flush_subnormals, value, switch_names, "value of flush");
  if (name == "rounding") choose(arithmetic.rounding, value, rounding_names, "rounding");
  if (name == "seed") read(arithmetic.seed, value, name);
}

}  // namespace

void check(const Emulated& arithmetic) {
  if (arithmetic.ways < 1) {
    throw ValueError(fmt::format("an arithmetic with {} ways: give at least 1", arithmetic.ways));
  }
}

Emulated parse(std::string_view settings) {
  Emulated arithmetic;
  while (!settings.empty()) {
    const std::string_view setting = settings.substr(0, settings.find(','));
    settings.remove_prefix(std::min(settings.size(), setting.size() + 1));
    if (!trimmed(setting).empty()) apply(arithmetic, setting);
  }
  check(arithmetic);
  return arithmetic;
}

std::string to_string(const Emulated& arithmetic) {
  const Emulated plain;
  std::string text;
  const auto add = [&](bool wanted, std::string_view name, const auto& value) {
    if (wanted) text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, value);
  };
  const auto named = [](const auto& names, auto choice) {
    return names.at(static_cast<std::size_t>(choice));
  };
  add(arithmetic.operands != plain.operands, "operands", named(format_names, arithmetic.operands));
  add(arithmetic.accumulator != plain.accumulator, "accumulator",
      named(format_names, arithmetic.accumulator));
  add(true, "order", named(order_names, arithmetic.order));
  add(arithmetic.order >= Emulated::Order::lanes, "ways", arithmetic.ways);
  add(!arithmetic.fma, "fma", "off");
  add(arithmetic.flush_subnormals, "flush", "on");
  add(arithmetic.rounding != plain.rounding, "rounding", named(rounding_names, arithmetic.rounding));
  add(arithmetic.rounding == Emulated::Rounding::stochastic, "seed", arithmetic.seed);
  return text;
}

}  // namespace halfulp::emulated
