#pragma once

#include <optional>
#include <string>
#include <vector>

#include "node.hpp"
#include "witness.hpp"

struct Judgement {
  /// From best to worst.
  enum class Outcome { pass, flaw, not_covered, inconclusive, fault };

  const ggml_tensor* node;
  Outcome outcome = Outcome::not_covered;
  /// The method that explains the result, or what is not covered.
  std::string note;
  /// Under that method for a pass; otherwise under the plain one.
  Finding finding;
  std::optional<Testimony> testimony;
  /// Faults of a fifth of the tolerance of ggml's tests, each in a copy of the result.
  int planted = 0;
  std::vector<std::string> missed;
};

/// Judges each node from the backend's own values of its sources, so that an error is blamed where it arose.
class Judge {
 public:
  /// For `ggml_backend_sched_set_eval_callback`, with a `Judge` as its data.
  static bool observe(ggml_tensor* tensor, bool is_before, void* judge);

  std::vector<Judgement> judgements;

 private:
  std::optional<Node> node_;
};
