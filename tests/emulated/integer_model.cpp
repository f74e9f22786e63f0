#include "integer_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>

#include <boost/multiprecision/cpp_int.hpp>

namespace halfulp::test {
namespace {

/// A count of 2^-`point`.
using Whole = boost::multiprecision::int1024_t;
constexpr int point = 400;

Whole whole(double x) {
  int exponent = 0;
  const auto digits = static_cast<std::int64_t>(std::ldexp(std::frexp(std::abs(x), &exponent), 53));
  const Whole size = Whole(digits) << (exponent - 53 + point);
  return x < 0 ? -size : size;
}

int exponent_of(const Whole& x, int least) {
  return x == 0 ? least : std::max(static_cast<int>(msb(abs(x))) - point, least);
}

enum class Mode : std::uint8_t { toward_zero, downward, nearest };

/// x as a multiple of 2^place.
Whole chopped(const Whole& x, int place, Mode mode) {
  const int shift = place + point;
  Whole steps = abs(x) >> shift;
  const Whole rest = abs(x) - (steps << shift), half = Whole(1) << (shift - 1);
  if (mode == Mode::downward && x < 0 && rest != 0) ++steps;
  if (mode == Mode::nearest && (rest > half || (rest == half && bit_test(steps, 0)))) ++steps;
  return x < 0 ? -(steps << shift) : steps << shift;
}

double stored(const Whole& x, int precision, int least, int largest, Mode mode) {
  const int place = exponent_of(x, least) - precision + 1;
  const Whole size = abs(chopped(x, place, mode));
  const double value =
      exponent_of(size, least) > largest
          ? HUGE_VAL
          : std::ldexp(static_cast<double>(static_cast<std::int64_t>(size >> (place + point))), place);
  return x < 0 ? -value : value;
}

double nearest_f32(const Whole& x) { return stored(x, 24, -126, 127, Mode::nearest); }

/// The sum in f32 of a processor that flushes, for which a result is tiny if it is so after rounding.
double flushing_sum(double x, double y) {
  if (!std::isfinite(x + y) || (x == 0 && y == 0)) return x + y;
  const double sum = stored(whole(x) + whole(y), 24, -350, 127, Mode::nearest);
  return std::abs(sum) < 0x1p-126 ? std::copysign(0.0, sum) : sum;
}

struct Product {
  Whole value;
  int exponent;
};
using Products = std::vector<Product>;

Product aligned(const Products& products, int kept, int floor) {
  Product sum{0, floor};
  for (const Product& each : products) {
    if (each.value != 0) sum.exponent = std::max(sum.exponent, each.exponent);
  }
  for (const Product& each : products)
    sum.value += chopped(each.value, sum.exponent - kept, Mode::toward_zero);
  return sum;
}

double nvidia(const UnitModel& model, Products products, double c) {
  const bool half = model.accumulator == "f16";
  products.push_back({whole(c), exponent_of(whole(c), half ? -14 : -126)});
  const Whole sum = aligned(products, model.kept, model.floor).value;
  return 0.0 + (half ? stored(sum, 11, -14, 15, Mode::nearest)
                     : stored(sum, model.kept == 13 ? 14 : 24, -126, 127, Mode::toward_zero));
}

double mi300(const UnitModel& model, const Products& products, double c) {
  const bool in_two = model.block == 16;
  Products even, odd;
  for (std::size_t i = 0; i < products.size(); ++i)
    (in_two && i % 2 == 1 ? odd : even).push_back(products[i]);
  const Product first = aligned(even, 24, -300), second = aligned(odd, 24, -300);
  const int of_products = std::max(first.exponent, second.exponent), of_c = exponent_of(whole(c), -126);
  const int top = std::max(of_products, of_c);
  Whole sum = chopped(chopped(first.value, of_products - 24, Mode::downward) +
                          chopped(second.value, of_products - 24, Mode::downward),
                      top - 32, Mode::downward);
  if (!in_two || of_c >= top - 25) sum += chopped(whole(c), top - 24, Mode::downward);
  return nearest_f32(chopped(sum, exponent_of(sum, -126) - 31, Mode::downward));
}

double one_block(const UnitModel& model, const double* a, const double* b, double c) {
  const auto normal = [&](double x, int least) {
    return std::abs(x) >= std::ldexp(1, least) || std::isnan(x) ? x : model.unit == "mi250" ? 0 : x * 0;
  };
  const auto flushed = [&](int i) {
    return normal(a[i], model.least_exponent) * normal(b[i], model.least_exponent);
  };
  if (model.unit == "vdpbf16ps") return flushing_sum(flushing_sum(normal(c, -126), flushed(1)), flushed(0));
  if (model.unit == "mi250") {
    const auto pair = [&](int i) {
      return flushing_sum(flushing_sum(flushed(i), -0.0), flushing_sum(flushed(i + 1), -0.0));
    };
    return flushing_sum(normal(c, -126), flushing_sum(pair(0), pair(2)));
  }

  Products products;
  double special = std::isfinite(c) ? 0 : c;
  for (int i = 0; i < model.block; ++i) {
    const double product = a[i] * b[i];
    if (!std::isfinite(product) || (model.unit == "mi300" && std::abs(product) >= 0x1p128)) {
      special += product * HUGE_VAL;
      continue;
    }
    const auto exponent = [&](double x) { return exponent_of(whole(x), model.least_exponent); };
    products.push_back({whole(product), exponent(a[i]) + exponent(b[i])});
  }
  if (special != 0) return special;
  if (model.unit == "mi300") return mi300(model, products, c);
  if (model.unit != "mi100") return nvidia(model, products, c);
  Whole sum = whole(c);
  for (const Product& each : products) sum += each.value;
  return nearest_f32(sum);
}

}  // namespace

double UnitModel::dot(std::vector<double> a, std::vector<double> b, double c) const {
  while (a.size() % block != 0) a.push_back(0), b.push_back(0);
  for (std::size_t i = 0; i < a.size(); i += block) c = one_block(*this, &a[i], &b[i], c);
  return std::isnan(c) ? std::nan("") : c;
}

std::vector<UnitModel> unit_models() {
  const std::map<std::string, std::array<int, 3>> formats{
      {"f16", {11, -14, 15}},      {"bf16", {8, -126, 127}}, {"tf32", {11, -126, 127}},
      {"f8e4m3fn", {4, -6, 7}},    {"f8e5m2", {3, -14, 15}}, {"f8e4m3fnuz", {4, -7, 7}},
      {"f8e5m2fnuz", {3, -15, 15}}};
  std::vector<UnitModel> models;
  const auto add = [&](const std::string& unit, const std::vector<std::string>& names, int block,
                       int kept = 0) {
    const int extra = unit == "v100" ? 0 : unit == "a100" || unit == "ada" ? 1 : 2;
    const bool is_nvidia = kept > 0;
    for (const std::string& name : names) {
      const auto [precision, least, largest] = formats.at(name);
      models.push_back({unit, name, "f32", precision, least, largest, block, kept, -131 - extra});
      if (is_nvidia && largest < 16)
        models.push_back({unit, name, "f16", precision, least, largest, block, kept, -19 - extra});
    }
  };
  const std::vector<std::string> halves{"f16", "bf16"}, bytes{"f8e4m3fn", "f8e5m2"};
  add("v100", {"f16"}, 4, 23);
  for (const char* unit : {"a100", "ada"}) add(unit, halves, 8, 24), add(unit, {"tf32"}, 4, 24);
  for (const char* unit : {"h100", "b200"}) add(unit, halves, 16, 25), add(unit, {"tf32"}, 8, 25);
  add("ada", bytes, 16, 13);
  add("h100", bytes, 32, 13);
  add("b200", bytes, 32, 25);
  add("mi100", {"f16"}, 4);
  add("mi100", {"bf16"}, 2);
  add("mi250", halves, 4);
  add("mi300", halves, 8);
  add("mi300", {"tf32"}, 4);
  add("mi300", {"f8e4m3fnuz", "f8e5m2fnuz"}, 16);
  add("vdpbf16ps", {"bf16"}, 2);
  return models;
}

}  // namespace halfulp::test
