#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "check/sweep.hpp"

// Jobs and their results as bytes, for another process of the same build. They are no file format.
namespace halfulp::checking {

/// A job is these, and then any number of regions.
std::string packed_options(const CheckOptions& options);
std::string packed_regions(const Regions& regions, const Uncut& uncut);
void for_each_packed(std::string_view job,
                     const std::function<void(const Regions&, const Uncut&, const CheckOptions&)>& visit);

std::string packed_judgements(const std::vector<Judgement>& judgements);
std::vector<Judgement> unpacked_judgements(std::string_view bytes);

}  // namespace halfulp::checking
