#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace halfulp {

/// Text from a model or a file, safe for a terminal: control characters and broken UTF-8 become escapes.
std::string printable(std::string_view text);
/// `printable`, in double quotes.
std::string in_quotes(std::string_view text);
/// In lower-case hex.
std::string sha256(std::span<const std::byte> bytes);

}  // namespace halfulp
