#pragma once

#include <map>
#include <string>
#include <vector>

#include <halfulp/network.hpp>

// A folder with a failing case: model.halfulp, model.onnx, tensor files, and a README.txt.
namespace halfulp::io {

/// The files of a reproducer with these tensor files.
std::vector<std::string> reproducer_files(const std::vector<std::string>& tensor_files);

/// Refuses a folder in which one of `names` exists, unless its README.txt shows it to be a reproducer.
void require_replaceable(const std::string& folder, const std::vector<std::string>& names);

/// All of the files, or none. model.onnx is left out if ONNX cannot hold the network. `notes` go into the
/// README, after a line on the model.
void write_reproducer(const std::string& folder, const Network& network,
                      const std::map<std::string, NamedTensors>& tensor_files, const std::string& notes);

}  // namespace halfulp::io
