#include <cstdio>
#include <exception>
#include <map>
#include <string_view>

#include <fmt/core.h>

#include "printer.hpp"

int main(int argc, char** argv) try {
  using namespace halfulp::proofs;
  const std::map<std::string_view, std::string (*)()> files{{"Coefficients", print_coefficients},
                                                            {"Elementwise", print_elementwise},
                                                            {"Tensors", print_tensors},
                                                            {"Cases", print_cases}};
  if (argc == 2 && std::string_view(argv[1]) == "unproved") {
    fmt::print("{}", print_unproved());
    return 0;
  }
  if (argc != 2 || !files.contains(argv[1])) {
    fmt::print(stderr, "usage: proof_printer Coefficients|Elementwise|Tensors|Cases|unproved\n");
    return 2;
  }
  fmt::print("(** Printed from the C++ by proofs/printer. *)\n{}", files.at(argv[1])());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "proof_printer: %s\n", error.what());
  return 1;
}
