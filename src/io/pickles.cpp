#include "io/pickles.hpp"

#include <atomic>

#include <fmt/core.h>

#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

std::atomic<PickleReader> lent = nullptr;

}  // namespace

void lend_pickle_reader(PickleReader reader) { lent = reader; }

TensorFile parse_pickle(const Bytes& bytes) {
  if (const PickleReader reader = lent) return reader(bytes);
  throw UnsupportedError(
      fmt::format("{} is a PyTorch pickle; use the halfulp command of the Python package, or save it with "
                  "safetensors.torch.save_file instead",
                  in_quotes(bytes.path)));
}

}  // namespace halfulp::io
