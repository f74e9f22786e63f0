#pragma once

#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <functional>
#include <random>
#include <vector>

/// A ggml graph, and the numbers for its leaves.
class Sample {
 public:
  explicit Sample(unsigned seed);

  /// `number` gives each element from its place in ggml's order.
  ggml_tensor* leaf(ggml_type type, const std::vector<std::int64_t>& extents,
                    const std::function<double(std::int64_t)>& number);
  ggml_tensor* normal(ggml_type type, const std::vector<std::int64_t>& extents, double deviation = 1);
  ggml_tensor* indices(const std::vector<std::int64_t>& extents, int bound);
  void keep(ggml_tensor* result) const { ggml_build_forward_expand(graph, result); }

  /// Puts the leaves in the backend's memory.
  ggml_backend_buffer_ptr upload(ggml_backend_t backend) const;

  ggml_context_ptr nodes;
  ggml_cgraph* graph;

 private:
  ggml_context_ptr leaves_;
  std::vector<std::pair<ggml_tensor*, std::vector<double>>> numbers_;
  std::mt19937 random_;
};

struct SampleKind {
  const char* name;
  void (*build)(Sample& sample, ggml_context* nodes);
};
const std::vector<SampleKind>& sample_kinds();
