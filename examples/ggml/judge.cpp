#include "judge.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "operations.hpp"

namespace {

using Outcome = Judgement::Outcome;

/// The root of the normalised mean squared error that ggml's test-backend-ops allows.
double tolerance_of(ggml_op operation) {
  switch (operation) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
    case GGML_OP_OUT_PROD:
    case GGML_OP_FLASH_ATTN_EXT: return std::sqrt(5e-4);
    case GGML_OP_SOFT_MAX:
    case GGML_OP_CPY: return std::sqrt(1e-6);
    default: return std::sqrt(1e-7);
  }
}

/// `result`, off by `size` times its norm: as a factor, or with random signs. An element of a narrow type
/// moves by whole ULPs, and only when the error so far leaves room for that.
Array with_fault(Array result, double size, bool is_noise) {
  const std::string dtype = result.dtype;
  const int digits = dtype == "f16" ? 11 : dtype == "bf16" ? 8 : 24;
  std::mt19937 random(1);
  double room = 0;
  for (double& x : result.numbers) {
    if (x == 0 || !std::isfinite(x)) continue;
    room += size * x * size * x;
    const double ulp = std::ldexp(1.0, std::max(std::ilogb(x), dtype == "f16" ? -14 : -126) + 1 - digits);
    const double change =
        std::min(std::floor(std::sqrt(room) / ulp), std::ceil(size * std::abs(x) / ulp)) * ulp;
    room = std::max(0.0, room - change * change);
    x += std::copysign(change, is_noise && random() % 2 == 0 ? -x : x);
  }
  return result;
}

/// A node's reference under one method.
struct Candidate {
  Candidate(const Node& node, Method way) : method(std::move(way)) {
    const halfulp_attribute dtype = halfulp_text("dtype", dtype_of(node.tensor->type));
    reference.finish(op("cast", {record(reference, node, method)}, {dtype}));
  }

  Method method;
  Reference reference;
};

/// The first candidate that passes, or else null, and the best finding.
std::pair<const Candidate*, Finding> best_of(const std::deque<Candidate>& candidates, const Array& result) {
  Finding best{HALFULP_WRONG};
  for (const Candidate& candidate : candidates) {
    Finding finding = candidate.reference.check(result, false);
    if (finding.verdict <= HALFULP_OK) return {&candidate, finding};
    if (finding.verdict < best.verdict) best = std::move(finding);
  }
  return {nullptr, best};
}

/// The report of the method that comes closest, with its diagnosis.
Finding diagnosed(const std::deque<Candidate>& candidates, const Array& result) {
  Finding closest = candidates[0].reference.check(result, true);
  for (const Candidate& candidate : candidates) {
    if (candidate.method.name.empty() || candidate.method.flaw != Method::Flaw::none) continue;
    Finding finding = candidate.reference.check(result, true);
    finding.report = "with " + candidate.method.name + ", " + finding.report;
    if (finding.error < closest.error) closest = std::move(finding);
  }
  return closest;
}

Judgement judged(const Node& node) {
  Array result = contents_of(node.tensor).values;
  result.dtype = dtype_of(node.tensor->type);
  std::deque<Candidate> candidates;
  for (Method& method : methods_of(node)) candidates.emplace_back(node, std::move(method));

  const auto [passing, finding] = best_of(candidates, result);
  if (passing == nullptr) {
    return {node.tensor, finding.verdict == HALFULP_INCONCLUSIVE ? Outcome::inconclusive : Outcome::fault, "",
            diagnosed(candidates, result), testimony_on(node, result)};
  }
  Judgement judgement{node.tensor, Outcome::pass, passing->method.name, finding};
  if (passing->method.flaw != Method::Flaw::none) {
    judgement.outcome = Outcome::flaw;
    judgement.finding = candidates[0].reference.check(result, false);
    judgement.testimony = testimony_on(node, result);
  }

  // A fault counts as caught only if no method, flaws included, would excuse it.
  for (const bool is_noise : {false, true}) {
    if (result.dtype[0] == 'i') break;
    const Array faulty = with_fault(result, tolerance_of(node.tensor->op) / 5, is_noise);
    if (faulty.numbers == result.numbers) continue;
    ++judgement.planted;
    if (const auto [excusing, found] = best_of(candidates, faulty); found.verdict < HALFULP_IMPRECISE) {
      judgement.missed.push_back(
          std::string(is_noise ? "noise" : "factor") + " is " + halfulp_verdict_name(found.verdict) +
          (excusing != nullptr && !excusing->method.name.empty() ? " with " + excusing->method.name : ""));
    }
  }
  return judgement;
}

bool is_view(ggml_op operation) {
  return operation == GGML_OP_NONE || operation == GGML_OP_VIEW || operation == GGML_OP_RESHAPE ||
         operation == GGML_OP_PERMUTE || operation == GGML_OP_TRANSPOSE;
}

}  // namespace

bool Judge::observe(ggml_tensor* tensor, bool is_before, void* judge) {
  Judge& self = *static_cast<Judge*>(judge);
  if (is_view(tensor->op) || ggml_is_empty(tensor)) return !is_before;
  try {
    if (is_before) {
      self.node_.emplace(tensor);  // now, since the node may overwrite them
    } else if (self.node_) {
      self.judgements.push_back(judged(*self.node_));
    }
  } catch (const NotCovered& what) {
    self.judgements.push_back({tensor, Outcome::not_covered, what.what()});
  } catch (const std::exception& error) {
    self.judgements.push_back({tensor, Outcome::inconclusive, error.what()});
  }
  return true;
}
