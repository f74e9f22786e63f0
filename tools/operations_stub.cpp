// Prints halfulp/ops.pyi, the types of the Python functions.
#include <array>
#include <iostream>

#include <fmt/format.h>

#include "calls.hpp"

namespace halfulp::tools {
namespace {

std::string python_stub() {
  std::string stub = R"(# Written by the build from the operations' records.
from collections.abc import Sequence
from math import inf
from typing import Any, Literal

from .arrays import DTypeLike
from .value import Operand, Value

def apply(name: str, /, *operands: Operand, **attributes: Any) -> Value: ...
)";
  for (const Definition& definition : definitions()) {
    constexpr std::array results{"Value", "tuple[Value, Value]", "list[Value]"};
    stub += fmt::format("def {} -> {}: ...\n", call_of(definition, true),
                        results.at(definition.signature.record.index()));
  }
  std::vector<std::string_view> names{"apply"};
  for (const Definition& definition : definitions()) names.push_back(definition.name);
  return stub + fmt::format("\n__all__ = [\"{}\"]\n", fmt::join(names, "\", \""));
}

}  // namespace
}  // namespace halfulp::tools

int main() try {
  std::cout << halfulp::tools::python_stub();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
