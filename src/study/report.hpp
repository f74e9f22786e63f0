#pragma once

#include <string>

#include <halfulp/study.hpp>

#include "render/table.hpp"

namespace halfulp::study {

/// A part of the report, for a terminal or a page. Names in it are `printable`.
struct Section {
  std::string title;
  std::string note;
  render::Rows table;  ///< the headings first; empty if there is nothing to list
};

/// For each arithmetic: the weakest output and gradient, and where divergence starts.
Section overview(const Study& study);
/// The bits that survive in each result, or with `all` in each row.
Section surviving_bits(const Study& study, bool all);
Section amplification(const Study& study);

/// "21.7", or "lost" if an element became NaN or infinite.
std::string bits_text(const Measurement& measurement);
/// Its name, and those of the units that it also stands for.
std::string label_of(const Arithmetic& arithmetic);
/// "" for `exact`.
std::string settings_of(const Arithmetic& arithmetic);

inline constexpr std::size_t listed_amplifiers = 8;

}  // namespace halfulp::study
