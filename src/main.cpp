#include <csignal>

#include "cli/cli.hpp"

int main(int argc, char** argv) {
  // A cap on the size of files then fails a write, as a full disk does, instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  return halfulp::cli::main(argc, argv);
}
