#pragma once

#include <optional>
#include <string>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp::checking {

struct NamedShape {
  std::string name;
  Shape shape;
};

/// Whether one shape is the other without some of its unit axes.
bool differ_by_unit_axes(const Shape& a, const Shape& b);

/// The candidate that was most likely meant, by its spelling, the numbers in it and its shape.
std::optional<std::string> most_alike(const NamedShape& given, const std::vector<NamedShape>& candidates);

/// The first few of `names` that differ in more than their numbers: one layer speaks for all.
std::vector<std::string> one_of_each_kind(const std::vector<std::string>& names, std::size_t most);

}  // namespace halfulp::checking
