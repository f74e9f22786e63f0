#include "fuzz/backend.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "fuzz/conventions.hpp"
#include "io/request.hpp"
#include "tensor/text.hpp"

namespace halfulp::fuzzing {
namespace {

constexpr const char* wrong_value = "backend value";
constexpr const char* wrong_gradient = "backend gradient";

Judgement failed(std::string property, std::string cause, std::string message) {
  return {Ending::failed, std::move(property), std::move(cause), std::move(message)};
}

/// The hypothesis that explains the fault, or else its symptom.
std::string cause_of(const Finding& finding) {
  if (!finding.explanations.empty()) return finding.explanations[0].hypothesis;
  if (!finding.worst) return "wrong type";
  const double got = finding.worst->got, expected = finding.worst->expected;
  if (std::isnan(got) != std::isnan(expected)) return std::isnan(got) ? "spurious NaN" : "missing NaN";
  if (std::isinf(got) != std::isinf(expected))
    return std::isinf(got) ? "spurious infinity" : "missing infinity";
  return "out of budget";
}

Judgement checked(const FuzzCase& given, const NamedTensors& results, const FuzzBackend& backend) {
  const Network& network = given.network;
  // Gradients under names of the backend's own must not pass for none.
  const bool has_values_alone = std::ranges::all_of(
      results, [&](const auto& named) { return network.graph().names().contains(named.first); });
  CheckOptions options{.profile = backend.profile, .exact_shapes = true};
  if (!has_values_alone || backend.gradients == FuzzBackend::Gives::always) options.grad = given.grad;
  if (options.grad == "y") options.cotangent = given.cotangent;
  const Report report = check(network, network.parameters(), feeds_of(given), results, options);
  if (report.findings.empty()) return failed("no results", "no result", "it gave no tensor of the case");
  if (!report.first_bad)
    return {report.verdict == Verdict::inconclusive ? Ending::inconclusive : Ending::passed};

  const Finding& bad = *report.find(*report.first_bad);
  std::string message = fmt::format("{}, {}, is {}: {}", printable(bad.name), to_string(bad.type),
                                    name_of(bad.verdict), bad.reason);
  if (bad.worst) {
    message += fmt::format("; at {} it has {} for {}", to_string(bad.worst->index), bad.worst->got,
                           bad.worst->expected);
  }
  return failed(bad.name.starts_with(io::gradient_prefix) ? wrong_gradient : wrong_value, cause_of(bad),
                message);
}

/// One call of the backend.
Judgement attempt(const Case& tested, const FuzzBackend& backend) {
  FuzzCase given = portable(tested, backend.needs_loss);
  if (backend.gradients == FuzzBackend::Gives::never ||
      (backend.own_conventions && given.grad && !has_derivatives(given))) {
    given.grad.reset();
  }
  const BackendAnswer answer = backend.run(given);
  Judgement judgement;
  if (const auto* results = std::get_if<NamedTensors>(&answer)) {
    judgement = checked(given, *results, backend);
  } else if (const auto* failure = std::get_if<BackendFailure>(&answer)) {
    judgement = failed(failure->property, "no result", failure->message);
  } else {
    judgement.ending = Ending::unsupported;
  }
  judgement.smallest = tested;
  return judgement;
}

/// Plain numbers for the places where the failure may be only another convention.
std::map<NodeId, Tensor> replacements(const Case& tested, const std::string& property,
                                      const FuzzBackend& backend) {
  if (!backend.own_conventions || (property != wrong_value && property != wrong_gradient)) return {};
  return plain_operands(tested, property == wrong_gradient);
}

bool may_be_carried_wider(const Case& tested, const std::string& property, const FuzzBackend& backend) {
  return backend.own_conventions && property == wrong_value && overflows_a_narrow_format(tested);
}

/// The first node that fails alone; or else the whole graph, unless conventions explain its failure.
Judgement narrowed(const Judgement& failure, const FuzzBackend& backend) {
  const Case& whole = *failure.smallest;
  const Run run = whole.forward();
  bool is_explained = may_be_carried_wider(whole, failure.property, backend);
  for (NodeId id = 0; id < whole.graph().size(); ++id) {
    if (!whole.graph().node(id).operation) continue;
    Judgement alone = whole.operations().size() == 1 ? failure : attempt(isolated(whole, run, id), backend);
    if (alone.property != failure.property) continue;
    if (const auto plain = replacements(*alone.smallest, alone.property, backend); !plain.empty())
      alone = attempt(with_leaves(*alone.smallest, plain), backend);
    if (alone.ending == Ending::failed) return alone;
    is_explained = true;
  }
  return is_explained ? Judgement{Ending::convention} : failure;
}

}  // namespace

Judgement test_backend(const Case& whole, const FuzzBackend& backend) {
  Judgement judgement = attempt(with_leaves(whole, {}), backend);
  if (judgement.ending == Ending::failed) judgement = narrowed(judgement, backend);
  if (judgement.ending != Ending::failed) return judgement;

  const std::string property = judgement.property;
  const auto fails_alike = [&](const Case& candidate) {
    try {
      // Or shrinking could slide from a fault to a convention.
      if (!replacements(candidate, property, backend).empty() ||
          may_be_carried_wider(candidate, property, backend)) {
        return false;
      }
      Judgement again = attempt(candidate, backend);
      if (again.property != property) return false;
      judgement = std::move(again);
      return true;
    } catch (const ValueError&) {
      return false;  // the simplification put an index out of range
    }
  };
  // Each try of a hang would cost the whole time limit.
  if (property != "hang") shrunk(Case(*judgement.smallest), fails_alike);
  if (judgement.smallest->operations().size() > 1) judgement.cause += ", only in a graph";
  return judgement;
}

}  // namespace halfulp::fuzzing
