#include "io/job.hpp"

#include <fmt/core.h>

#include "tensor/text.hpp"

namespace halfulp::io {

NamedTensors tensors_of(const Results& results) {
  NamedTensors tensors;
  for (const Result& result : results) tensors.emplace(result.name, result.tensor);
  return tensors;
}

NamedTensors with_enclosures(const Results& results) {
  NamedTensors tensors = tensors_of(results);
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (tensors.emplace(name, tensor).second) return;
    throw NameError(fmt::format("the name {} is needed for a bound; rename that result", in_quotes(name)));
  };
  for (const Result& result : results) {
    if (!result.enclosure) continue;
    add("uncertified/" + result.name, result.enclosure->uncertified);
    add("lower/" + result.name, result.enclosure->lower);
    add("upper/" + result.name, result.enclosure->upper);
  }
  return tensors;
}

Job::Job(const Model::Bound& bound, const Request& request) : network_(bound.network), feeds_(bound.feeds) {
  const Network& network = bound.network;
  Entry entry{.numerics = request.numerics};
  for (const std::string& name : value_names(network.graph(), request))
    values_.push_back({name, network[name]});

  const std::vector<std::string> wrt = wrt_names(network, request);
  if (!wrt.empty() && request.route == Route::recorded) {
    network_ = with_requested_outputs(network, request);
    for (const std::string& name : wrt) {
      const std::string gradient = gradient_name(network.graph(), name);
      values_.push_back({gradient, network_[gradient]});
    }
  } else if (!wrt.empty()) {
    seeded_target_ = {network[request.grad], seed_of(network, request)};
    entry.backward = true;
    entry.roots = {seeded_target_->symbol};
    for (const std::string& name : wrt) {
      scanned_.push_back({gradient_name(network.graph(), name), network[name]});
      entry.wrt.push_back(network[name]);
    }
  }
  if (values_.empty() && wrt.empty()) {
    throw UsageError("the model lists no outputs; name the values to compute with --keep or --keep-all");
  }
  for (const Named& value : values_) (entry.backward ? entry.observed : entry.roots).push_back(value.symbol);
  plan_ = network_.plan(entry);
}

Results Job::run(const Execution& execution) const {
  const Run pass = plan_->run(network_.parameters(), feeds_, execution);
  Results results;
  for (const auto& [name, symbol] : values_)
    results.push_back({name, pass.of(symbol), pass.enclosure(symbol)});
  if (!seeded_target_) return results;

  Symbols wrt;
  for (const Named& named : scanned_) wrt.push_back(named.symbol);
  const Gradients gradients = pass.with(execution).vjp(seeded_target_->symbol, seeded_target_->tensor, wrt);
  for (const auto& [name, symbol] : scanned_) {
    results.push_back({name, gradients.of(symbol), gradients.enclosure(symbol)});
  }
  return results;
}

}  // namespace halfulp::io
