#pragma once

#include <string>
#include <vector>

namespace halfulp::checking {

/// The names of the files that `Report::write_reproducer` writes.
std::vector<std::string> reproducer_files();

}  // namespace halfulp::checking
