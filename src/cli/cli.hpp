#pragma once

namespace halfulp::cli {

/// The whole command line. Returns the exit status, and throws nothing.
int main(int argc, const char* const* argv);

}  // namespace halfulp::cli
