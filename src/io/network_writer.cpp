#include <cmath>
#include <deque>

#include <fmt/core.h>

#include "engine/mapped_leaves.hpp"
#include "io/model.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "ops/composite.hpp"
#include "tensor/text.hpp"
#include "tensor/views.hpp"

namespace halfulp::io {
namespace {

using Numbering = std::function<std::size_t(const Composite&)>;

/// Turns nodes into JSON, and collects the tensors that they refer to.
class NodeWriter {
 public:
  NamedTensors tensors;

  /// A parameter's value is stored by the caller, under its name.
  JsonObject node(const Graph& graph, NodeId id, const Numbering& number_of) {
    const Node& node = graph.node(id);
    JsonObject json;
    if (node.kind != Node::Kind::operation) {
      json["op"] = kind_of(node);
      if (node.kind == Node::Kind::parameter) {
        json["tensor"] = graph.name_of(id);
      } else if (node.value) {
        add_value(json, unrepeated(*node.value));
      }
    } else {
      if (const Composite* composite = node.operation->composite()) {
        json = {{"op", "composite"}, {"composite", number_of(*composite)}};
      } else {
        add_primitive(json, *node.operation->primitive());
      }
      json["operands"] = array_of(node.operands);
    }
    json = with_type(std::move(json), node.type);
    if (node.detached) json["no_grad"] = true;
    return json;
  }

  Json body(const Network& body, const Numbering& number_of) {
    const Graph& graph = body.graph();
    JsonArray nodes;
    for (NodeId id = 0; id < graph.size(); ++id) nodes.push_back(node(graph, id, number_of));
    return {{"nodes", std::move(nodes)}, {"result", graph.named(graph.outputs().at(0))}};
  }

 private:
  void add_value(JsonObject& json, const Tensor& value) {
    // A NaN has bits of its own, and other languages read large integers as doubles.
    if (value.size() == 1 && is_floating(value.dtype()) && !std::isnan(value.at(0))) {
      json["fill"] = hex_of(value.at(0));
    } else if (value.size() == 1 && !is_floating(value.dtype()) && std::abs(value.at(0)) < 0x1p53) {
      json["fill"] = value.integer_at(0);
    } else {
      const std::string identity = to_string(value.type()) + sha256(value);
      const std::string name = "constant/" + sha256(std::as_bytes(std::span(identity)));
      if (!identical(tensors.emplace(name, value).first->second, value)) {
        throw NameError(
            fmt::format("the name {} is reserved for a constant; rename the parameter", in_quotes(name)));
      }
      json["tensor"] = name;
    }
  }
};

/// The composites that a graph uses, and those that their recipes and rules use in turn.
class CompositeTable {
 public:
  CompositeTable(const Graph& graph, NodeWriter& writer, bool with_rules)
      : writer_(writer), with_rules_(with_rules) {
    discover(graph);
    // Rules that keep making new operations never close, and may make exponentially many.
    constexpr int highest_order = 8;
    const std::size_t most = 100 * entries_.size() + 1000;
    for (std::size_t begin = 0, order = 0; begin < entries_.size(); ++order) {
      const std::size_t end = entries_.size();
      const bool last = order == highest_order || end > most;
      for (; begin < end; ++begin) ask_for_rules(entries_[begin], last ? std::optional(order) : std::nullopt);
    }
    merge_equals();
  }

  std::size_t number_of(const Composite& composite) const { return classes_[positions_.at(&composite)]; }

  Json json() const {
    JsonArray table;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (classes_[i] < table.size()) continue;
      table.push_back(json_of_entry(entries_[i], [this](const Composite& used) { return number_of(used); }));
    }
    return table;
  }

 private:
  /// A closed form; or why there is none to be had; or neither, to differentiate the recipe.
  struct SavedRule {
    std::optional<Network> body;
    std::optional<std::string> error;
  };
  struct Entry {
    std::shared_ptr<const Operation> operation;
    std::vector<SavedRule> rules;
  };

  /// Enters the composites of `graph` and of their recipes.
  void discover(const Graph& graph) {
    for (std::vector<const Graph*> open{&graph}; !open.empty();) {
      const Graph& next = *open.back();
      open.pop_back();
      for (NodeId id = 0; id < next.size(); ++id) {
        const std::shared_ptr<const Operation>& operation = next.node(id).operation;
        const Composite* composite = operation ? operation->composite() : nullptr;
        if (composite == nullptr || positions_.contains(composite)) continue;
        const auto [place, is_new] = by_identity_.emplace(identity_of(*composite), entries_.size());
        positions_.emplace(composite, place->second);
        if (!is_new) continue;
        entries_.push_back({operation, {}});
        open.push_back(&composite->parts().recipe.graph());
      }
    }
  }

  void ask_for_rules(Entry& entry, std::optional<std::size_t> last_order) {
    const Composite& composite = *entry.operation->composite();
    entry.rules.resize(composite.parts().operands.size());
    for (std::size_t operand = 0; with_rules_ && composite.parts().rule && operand < entry.rules.size();
         ++operand) {
      if (!composite.has_cotangent(operand)) continue;
      SavedRule& rule = entry.rules[operand];
      try {
        rule.body = composite.parts().rule(operand);
      } catch (const LimitError&) {
        throw;
      } catch (const Error& error) {
        rule.error = error.what();
      }
      if (rule.body && last_order) {
        rule = {
            std::nullopt,
            fmt::format(
                "{}: the saved rules end at derivatives of order {}; record the higher ones before saving",
                composite.name(), *last_order)};
      }
      if (rule.body) discover(rule.body->graph());
    }
  }

  Json json_of_entry(const Entry& entry, const Numbering& number_of) const {
    const Composite& composite = *entry.operation->composite();
    const Composite::Parts& parts = composite.parts();
    JsonArray operands;
    for (std::size_t i = 0; i < parts.operands.size(); ++i) {
      JsonObject operand = with_type({}, parts.operands[i]);
      operand["has_cotangent"] = composite.has_cotangent(i);
      if (entry.rules[i].body) operand["rule"] = writer_.body(*entry.rules[i].body, number_of);
      if (entry.rules[i].error) operand["error"] = *entry.rules[i].error;
      operands.push_back(std::move(operand));
    }
    JsonObject json = with_type(
        {{"name", parts.name}, {"attributes", json_of(parts.attributes)}, {"operands", std::move(operands)}},
        composite.type());
    json["recipe"] = writer_.body(parts.recipe, number_of);
    return json;
  }

  /// Two composites are one if they read alike and what they use is one, place by place. Rules may form
  /// cycles, so this splits the groups that read alike until none splits further.
  void merge_equals() {
    std::vector<std::vector<std::size_t>> uses(entries_.size());
    std::map<std::string, std::size_t> by_text;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const Json json = json_of_entry(entries_[i], [&](const Composite& used) {
        uses[i].push_back(positions_.at(&used));
        return 0;
      });
      classes_.push_back(by_text.emplace(one_line(json), by_text.size()).first->second);
    }
    for (std::size_t count = by_text.size(), before = 0; count != before;) {
      std::map<std::vector<std::size_t>, std::size_t> by_uses;
      std::vector<std::size_t> split;
      for (std::size_t i = 0; i < entries_.size(); ++i) {
        std::vector<std::size_t> signature{classes_[i]};
        for (const std::size_t used : uses[i]) signature.push_back(classes_[used]);
        split.push_back(by_uses.emplace(std::move(signature), by_uses.size()).first->second);
      }
      classes_ = std::move(split);
      before = std::exchange(count, by_uses.size());
    }
  }

  NodeWriter& writer_;
  bool with_rules_;
  std::deque<Entry> entries_;
  std::map<std::string, std::size_t> by_identity_;
  std::map<const Composite*, std::size_t> positions_;
  std::vector<std::size_t> classes_;  // by entry; numbered in order of first appearance
};

void write(Sink& sink, const Network& network, const std::optional<Parameters>& parameters, bool with_rules) {
  const Graph& graph = network.graph();
  const Parameters values = parameters ? *parameters : network.parameters();
  values.require_covering(graph);
  NodeWriter writer;
  for (const NodeId id : graph.parameters())
    writer.tensors.emplace(graph.name_of(id), values.of(graph.symbol(id)));
  const CompositeTable table(graph, writer, with_rules);

  std::map<NodeId, std::vector<std::string>> names;
  for (const auto& [name, id] : graph.names()) {
    require_utf8(name);
    std::vector<std::string>& list = names[id];
    list.insert(name == graph.name_of(id) ? list.begin() : list.end(), name);
  }

  // The nodes become text one by one, which takes a tenth of the memory.
  std::string nodes;
  JsonArray labels;
  std::map<const Label*, std::size_t> label_numbers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    JsonObject node = writer.node(graph, id, [&](const Composite& used) { return table.number_of(used); });
    if (const auto named = names.find(id); named != names.end()) node["names"] = array_of(named->second);
    if (const Label* label = graph.node(id).label.get()) {
      const auto [number, is_new] = label_numbers.emplace(label, label_numbers.size());
      if (is_new) labels.push_back(JsonObject{{"name", label->name}, {"kind", label->kind}});
      node["label"] = number->second;
    }
    nodes.append(id > 0 ? "," : "").append(one_line(std::move(node)));
  }
  Metadata metadata{{format_key, std::to_string(format_version)}};
  metadata[graph_key] =
      fmt::format(R"({{"conventions":{},"outputs":{},"labels":{},"composites":{},"nodes":[{}]}})",
                  one_line(json_of(graph.conventions())), one_line(array_of(graph.outputs())),
                  one_line(std::move(labels)), one_line(table.json()), std::exchange(nodes, {}));
  // Recipes that were recorded one by one can pass a limit together, so only reading tells.
  locating([] { return "the network is not saved, since it could not be read back"; },
           [&] { read_graph(metadata[graph_key], writer.tensors, {}); });
  write_safetensors(sink, writer.tensors, std::move(metadata));
  require_leaves_unchanged(graph, parameters.value_or(network.parameters()));
}

}  // namespace

void write_network(Sink& sink, const Network& network, const std::optional<Parameters>& parameters) {
  write(sink, network, parameters, true);
}

std::string without_rules(const Network& network) {
  StringSink sink;
  write(sink, network, {}, false);
  return std::move(sink.content);
}

std::string network_to_string(const Network& network, const std::optional<Parameters>& parameters) {
  StringSink sink;
  write_network(sink, network, parameters);
  return std::move(sink.content);
}

}  // namespace halfulp::io
