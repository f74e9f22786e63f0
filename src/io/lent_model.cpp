#include "io/lent_model.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include <fmt/core.h>

#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view bytecode_mark = "ML\xEFR";

const StableHloReader*& lent_reader() {
  static thread_local const StableHloReader* reader = nullptr;
  return reader;
}

/// A FlatBuffer has no mark. It starts with the offset of its root table, whose upper bytes are 0. That table
/// starts with the distance back to its list of fields, which starts with its own size. If the list comes
/// just before the table the two are equal, which tells an export even if its module is cut off.
bool is_export(std::string_view content) {
  if (!content.substr(1).starts_with("\0\0\0"sv)) return false;
  if (content.find(bytecode_mark) != std::string_view::npos) return true;
  const auto byte = [&](std::size_t at) -> std::size_t {
    return at < content.size() ? static_cast<unsigned char>(content[at]) : 0U;
  };
  const std::size_t root = byte(0), distance = byte(root);
  return distance > 0 && distance < root && byte(root - distance) == distance;
}

bool is_mlir_text(std::string_view content) {
  // Locations come first, and may be many.
  std::string head(content.substr(0, std::size_t{1} << 20U));
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) std::erase(head, '\0');
  if (std::ranges::any_of(head, [](unsigned char each) { return each < '\t'; })) return false;
  constexpr std::array words{"func.func"sv, "module @"sv, "module {"sv, "vhlo.func"sv, "HloModule "sv};
  return head.starts_with("#loc") || std::ranges::any_of(words, [&](std::string_view word) {
           return head.find(word) != std::string::npos;
         });
}

}  // namespace

bool is_stablehlo(const Bytes& bytes) {
  const std::string_view content = bytes.text();
  // An ONNX file starts with the tag of its version.
  if (content.empty() || content.starts_with('\x08') || is_numpy(bytes)) return false;
  if (content.starts_with(bytecode_mark)) return true;
  if (is_safetensors(bytes)) return false;
  const std::string extension = extension_of(bytes.path);
  return extension == ".mlir" || extension == ".mlirbc" || extension == ".stablehlo" || is_export(content) ||
         is_mlir_text(content);
}

void with_stablehlo_reader(const StableHloReader& reader, const std::function<void()>& work) {
  const std::shared_ptr<void> restore(
      nullptr, [found = std::exchange(lent_reader(), &reader)](void*) { lent_reader() = found; });
  work();
}

Model read_stablehlo(const Bytes& bytes) {
  if (lent_reader() != nullptr) return (*lent_reader())(bytes);
  throw UnsupportedError(
      fmt::format("{} looks like StableHLO, which only the command that pip installs can read; run: pip "
                  "install 'halfulp[jax]'. That command's `convert` makes a .halfulp file of it for this one",
                  in_quotes(bytes.path)));
}

}  // namespace halfulp::io
