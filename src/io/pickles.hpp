#pragma once

#include "io/tensor_file.hpp"

// The files of `torch.save`. Only PyTorch reads them, so the Python package lends a reader.
namespace halfulp::io {

using PickleReader = TensorFile (*)(const Bytes& bytes);
void lend_pickle_reader(PickleReader reader);

/// Refuses the file if no reader was lent.
TensorFile parse_pickle(const Bytes& bytes);

}  // namespace halfulp::io
