#pragma once

#include <string>
#include <string_view>

namespace halfulp::io {

/// `text` as a JSON string in ASCII, with its quotes. Broken UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);
/// Refuses a name that a file could not hold unchanged.
void require_utf8(std::string_view name);

}  // namespace halfulp::io
