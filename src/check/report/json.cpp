#include "io/json.hpp"

#include <halfulp/check.hpp>

namespace halfulp {
namespace {

using io::Json;

Json json_of(const Finding::Element& element) {
  Json json;
  json.add("index", element.index).add("got", element.got).add("expected", element.expected);
  json.add("error_ulps", element.error_ulps).add("budget_ulps", element.budget_ulps);
  return json.add("inherited_ulps", element.inherited_ulps);
}

Json json_of(const Finding& finding) {
  Json::Array explanations;
  for (const auto& [hypothesis, description] : finding.explanations) {
    explanations.push_back(Json().add("hypothesis", hypothesis).add("description", description));
  }
  Json json;
  json.add("name", finding.name).add("verdict", name_of(finding.verdict)).add("reason", finding.reason);
  json.add("node", finding.node).add("operator", finding.operation);
  json.add("dtype", name_of(finding.type.dtype)).add("shape", finding.type.shape);
  json.add("region_size", finding.region_size).add("statistical", finding.statistical);
  json.add("worst", finding.worst ? json_of(*finding.worst) : Json());
  json.add("budget_used", finding.budget_used).add("rms_z", finding.rms_z);
  json.add("local_error", finding.local_error).add("inherited_error", finding.inherited_error);
  json.add("total_error", finding.total_error).add("smallest_visible", finding.smallest_visible);
  return json.add("ulp_histogram", finding.histogram).add("explanations", std::move(explanations));
}

}  // namespace

std::string Report::json() const {
  Json::Array tensors;
  for (const Finding& finding : findings) tensors.push_back(json_of(finding));
  Json json;
  json.add("verdict", name_of(verdict)).add("first_bad", first_bad ? Json(*first_bad) : Json());
  json.add("contract_version", contract_version).add("profile", profile).add("warnings", warnings);
  json.add("tensors", std::move(tensors)).add("unchecked", unchecked).add("unknown", unknown);
  return json.dump(2) + '\n';
}

}  // namespace halfulp
