#include "tensor/text.hpp"

#include <utility>

#include <fmt/core.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <halfulp/error.hpp>

namespace halfulp {

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t next = 0; next < text.size();) {
    const std::size_t start = next;
    UChar32 letter = 0;
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): inside ICU's macro
    U8_NEXT(text.data(), next, text.size(), letter);
    const std::string_view bytes = text.substr(start, next - start);
    // These would move the cursor, end the line, or reorder what follows.
    if (letter < 0 || (U_GET_GC_MASK(letter) & (U_GC_CC_MASK | U_GC_ZL_MASK | U_GC_ZP_MASK)) != 0 ||
        u_hasBinaryProperty(letter, UCHAR_BIDI_CONTROL)) {
      for (const unsigned char byte : bytes) result += fmt::format("\\x{:02x}", byte);
    } else {
      result += bytes;
    }
  }
  return result;
}

std::string in_quotes(std::string_view text) { return '"' + printable(text) + '"'; }

void Error::name_node(std::string_view label) {
  if (!std::exchange(names_node_, true)) message_ += fmt::format(" (node {})", in_quotes(label));
}

}  // namespace halfulp
