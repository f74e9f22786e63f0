#pragma once

#include <string>

// What is written from the operations' signatures.
namespace halfulp::tools {

/// The rows of a Markdown table.
std::string calls_table();
/// halfulp/ops.pyi
std::string python_stub();

}  // namespace halfulp::tools
