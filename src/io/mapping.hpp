#pragma once

#include <functional>
#include <optional>
#include <string>

#include "io/file.hpp"

namespace halfulp::io {

/// Runs `work`, in which `read_file` maps large files instead of reading them. A mapping shows what another
/// program does to the file, so if one has changed or shrunk meanwhile this throws `FileError`, whatever
/// `work` gave or threw. Copy any tensor that is to outlive the call.
void with_mapped_files(const std::function<void()>& work);

/// Whether this thread is inside `with_mapped_files`.
bool is_watching_files();

/// Throws that error now. For use before a result leaves the process, and during long work.
void require_mapped_files_unchanged();

/// The open file, if it is large and this thread is inside `with_mapped_files`.
std::optional<Bytes> try_mapping(int descriptor, const std::string& path);

}  // namespace halfulp::io
