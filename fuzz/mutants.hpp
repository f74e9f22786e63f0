#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <halfulp/fuzz.hpp>

// Wrong derivative rules of kinds that have shipped in real libraries. Each is a reverse mode of its own,
// written over the public interface; the fuzzer is given it as it would be given a user's.
namespace halfulp::mutants {

std::vector<std::string> names();
Differentiator named(std::string_view name);

}  // namespace halfulp::mutants
