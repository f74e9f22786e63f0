#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include <halfulp/graph.hpp>
#include <halfulp/io.hpp>
#include <halfulp/train.hpp>

#include "io/tensor_file.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"
#include "train/formula.hpp"
#include "train/state.hpp"

namespace halfulp {
namespace {

constexpr const char* steps_key = "halfulp.steps";
// The moments have PyTorch's names.
constexpr const char* velocity = "momentum_buffer";
constexpr const char* first_moment = "exp_avg";
constexpr const char* second_moment = "exp_avg_sq";

std::string key_of(const char* moment, std::string_view parameter) {
  return fmt::format("optimizer/{}/{}", moment, parameter);
}

/// A squared gradient would underflow in a narrower dtype.
DType moment_dtype(DType parameter) { return parameter == f64 ? f64 : f32; }

void require_setting(const char* name, double value, bool below_one = false) {
  if (value >= 0 && std::isfinite(value) && (!below_one || value < 1)) return;
  throw ValueError(fmt::format("the optimiser's {} is {}; it must be at least 0 and {}", name, value,
                               below_one ? "below 1" : "finite"));
}

/// The step of one parameter, in f64.
struct Update {
  Formula& formula;
  const NamedTensors& moments;
  std::int64_t earlier_steps;
  std::string_view name;
  Value parameter;
  Value gradient;
  std::vector<std::pair<const char*, Value>> new_moments;

  std::optional<Value> moment(const char* kind) const {
    const auto found = moments.find(key_of(kind, name));
    return found == moments.end() ? std::nullopt : std::optional(formula(found->second));
  }

  void add_decay(double weight_decay) {
    require_setting("weight_decay", weight_decay);
    if (weight_decay != 0) gradient = gradient + weight_decay * parameter;
  }

  Value operator()(const Sgd& sgd) {
    require_setting("rate", sgd.rate);
    require_setting("momentum", sgd.momentum);
    add_decay(sgd.weight_decay);
    if (sgd.momentum == 0) return parameter - sgd.rate * gradient;
    const std::optional<Value> earlier = moment(velocity);
    const Value now = earlier ? sgd.momentum * *earlier + gradient : gradient;
    new_moments.emplace_back(velocity, now);
    return parameter - sgd.rate * (sgd.nesterov ? gradient + sgd.momentum * now : now);
  }

  Value operator()(const Adam& adam) {
    require_setting("rate", adam.rate);
    require_setting("eps", adam.eps);
    require_setting("beta1", adam.beta1, true);
    require_setting("beta2", adam.beta2, true);
    add_decay(adam.weight_decay);
    const Value mean = unbiased_average(first_moment, adam.beta1, gradient);
    const Value square = unbiased_average(second_moment, adam.beta2, gradient * gradient);
    return parameter - adam.rate * (mean / (sqrt(square) + adam.eps));
  }

  Value operator()(const AdamW& adam) {
    require_setting("weight_decay", adam.weight_decay);
    parameter = parameter * (1 - formula(adam.rate) * adam.weight_decay);
    return (*this)(Adam{adam.rate, adam.beta1, adam.beta2, adam.eps});
  }

  Value unbiased_average(const char* kind, double beta, const Value& term) {
    const std::optional<Value> earlier = moment(kind);
    if (!earlier && earlier_steps > 0) {
      throw UsageError(
          fmt::format("Adam has no moments for {}, since another optimiser made the last step; go on "
                      "from Training(training.parameters())",
                      in_quotes(name)));
    }
    const Value share = (1 - formula(beta)) * term;
    const Value average = earlier ? beta * *earlier + share : share;
    new_moments.emplace_back(kind, average);
    return average / (1 - pow(formula(beta), static_cast<double>(earlier_steps + 1)));
  }
};

}  // namespace

namespace train {

State stepped(const State& state, const Optimizer& optimizer, const NamedTensors& gradients,
              const Execution& execution) {
  Formula formula;
  State next{.steps = state.steps + 1};
  Values results;
  std::vector<std::pair<NamedTensors*, std::string>> places;
  for (const auto& [name, tensor] : state.parameters) {
    Update update{formula, state.moments, state.steps, name, formula(tensor), formula(gradients.at(name)),
                  {}};
    results.push_back(cast(std::visit(update, optimizer), tensor.dtype()));
    places.emplace_back(&next.parameters, name);
    for (const auto& [kind, moment] : update.new_moments) {
      results.push_back(cast(moment, moment_dtype(tensor.dtype())));
      places.emplace_back(&next.moments, key_of(kind, name));
    }
  }
  const std::vector<Tensor> tensors = std::move(formula).evaluate(results, execution);
  for (std::size_t i = 0; i < tensors.size(); ++i) places[i].first->emplace(places[i].second, tensors[i]);
  return next;
}

void save_checkpoint(const std::string& path, const State& state) {
  NamedTensors tensors = state.parameters;
  for (const auto& moment : state.moments) {
    if (!tensors.insert(moment).second) {
      throw NameError(
          fmt::format("a checkpoint needs the name {}; rename the parameter", in_quotes(moment.first)));
    }
  }
  io::OutputFile file(path);
  io::write_safetensors(file, tensors, {{steps_key, std::to_string(state.steps)}});
  for (const auto& named : tensors) require_unchanged(named.second);
  file.commit();
}

State load_checkpoint(const std::string& path, const Network& network) {
  TensorFile file = io::open_tensors(path);
  State state;
  const std::string& steps = file.metadata[steps_key];
  const auto [rest, error] = std::from_chars(steps.data(), steps.data() + steps.size(), state.steps);
  if (error != std::errc() || *rest != '\0' || state.steps < 0 || state.steps > std::int64_t{1} << 53) {
    throw FileError(
        fmt::format("{} is not a checkpoint; read plain weights with load_tensors, and start a new "
                    "Training from them",
                    in_quotes(path)));
  }

  const auto misfit = [&](const std::string& cause) {
    return FileError(fmt::format("the checkpoint {} is of another network: {}", in_quotes(path), cause));
  };
  const auto take = [&](const std::string& name, const TensorType& type, NamedTensors& into) {
    const auto entry = file.entries.extract(name);
    if (entry && entry.mapped().type != type) {
      throw misfit(
          fmt::format("{} is {}, not {}", in_quotes(name), to_string(entry.mapped().type), to_string(type)));
    }
    if (entry) into.emplace(name, entry.mapped().read());
    return !entry.empty();
  };
  const Graph& graph = network.graph();
  for (const NodeId id : graph.parameters()) {
    const std::string name(graph.name_of(id));
    if (!take(name, graph.node(id).type, state.parameters)) throw misfit("it lacks " + in_quotes(name));
  }
  // After the parameters, one of which may be named like a moment.
  for (const auto& [name, initial] : state.parameters) {
    for (const char* kind : {velocity, first_moment, second_moment}) {
      take(key_of(kind, name), {moment_dtype(initial.dtype()), initial.shape()}, state.moments);
    }
  }
  // Running statistics were once parameters of an ONNX model, and older checkpoints hold them.
  for (const auto& [name, id] : graph.names()) {
    const Node& node = graph.node(id);
    NamedTensors held;
    if (node.kind != Node::Kind::constant || !take(name, node.type, held)) continue;
    if (!identical(held.at(name), *node.value)) {
      throw misfit(in_quotes(name) +
                   " has another value; bind the model with it (in C++, BindOptions::initializers)");
    }
    for (const char* kind : {velocity, first_moment, second_moment}) file.entries.erase(key_of(kind, name));
  }
  if (!file.entries.empty()) throw misfit("it also holds " + in_quotes(file.entries.begin()->first));
  return state;
}

std::string digest(const NamedTensors& parameters) {
  std::string lines;
  for (const auto& [name, tensor] : parameters) {
    lines += fmt::format("{} {} {} {}\n", name.size(), name, to_string(tensor.type()), sha256(tensor));
    require_unchanged(tensor);
  }
  return sha256(std::as_bytes(std::span(lines)));
}

}  // namespace train

Training Training::step(const Optimizer& optimizer, const Parameters& gradients,
                        const Execution& execution) const {
  for (const Binding& parameter : parameters_.field()) gradients.of(parameter.symbol);
  train::State state =
      train::stepped({parameters_.named(), moments_, steps_}, optimizer, gradients.named(), execution);
  Training next(parameters_.with_named(state.parameters));
  next.moments_ = std::move(state.moments);
  next.steps_ = state.steps;
  return next;
}

void Training::save(const std::string& path) const {
  train::save_checkpoint(path, {parameters_.named(), moments_, steps_});
}

Training Training::load(const std::string& path, const Network& network) {
  train::State state = train::load_checkpoint(path, network);
  Training training(network.parameters().with_named(state.parameters));
  training.moments_ = std::move(state.moments);
  training.steps_ = state.steps;
  return training;
}

std::string digest(const Parameters& parameters) { return train::digest(parameters.named()); }

}  // namespace halfulp
