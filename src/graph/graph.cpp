#include <halfulp/graph.hpp>

#include <algorithm>

#include <fmt/core.h>

#include "tensor/text.hpp"

namespace halfulp {

std::uint64_t Graph::origin_of(NodeId id) const {
  const auto later = std::ranges::upper_bound(lineage_, id, {}, &Segment::first);
  return std::prev(later)->origin;
}

bool Graph::contains(Symbol symbol) const {
  return symbol.id_ < size() && origin_of(symbol.id_) == symbol.origin_;
}

NodeId Graph::id_of(Symbol symbol) const {
  if (!contains(symbol)) {
    throw NameError(
        "the symbol belongs to another network, or was recorded after this one was sealed; use the network "
        "that "
        "recorded it");
  }
  return symbol.id_;
}

Symbol Graph::symbol(NodeId id) const {
  if (id >= size()) throw NameError(fmt::format("there is no node {} in a graph of {}", id, size()));
  return {origin_of(id), id};
}

NodeId Graph::named(std::string_view name) const {
  if (const auto found = names_.find(name); found != names_.end()) return found->second;

  // The names that sort beside it share the longest beginning with it.
  constexpr int each_side = 3;
  auto near = names_.lower_bound(name);
  for (int i = 0; i < each_side && near != names_.begin(); ++i) --near;
  std::string known;
  for (int i = 0; i < 2 * each_side && near != names_.end(); ++i, ++near) {
    known += (i == 0 ? "; similar names are " : ", ") + in_quotes(near->first);
  }
  throw NameError(fmt::format("no value is named {}{}", in_quotes(name), known));
}

std::string_view Graph::name_of(NodeId id) const {
  const auto found = first_names_.find(id);
  return found == first_names_.end() ? std::string_view() : found->second;
}

std::string Graph::describe(NodeId id) const {
  const Node& described = node(id);
  if (described.operation && described.label) return described.label->name;
  if (const std::string_view name = name_of(id); !name.empty()) return std::string(name);
  return fmt::format("{} #{}", described.operation ? described.operation->name() : "constant", id);
}

bool Graph::passes_cotangent(NodeId id, std::size_t operand) const {
  const Node& user = node(id);
  return operand < user.operands.size() && !user.detached && is_floating(user.type.dtype) &&
         is_floating(nodes_[user.operands[operand]].type.dtype) && user.operation->has_cotangent(operand);
}

std::vector<bool> Graph::needed_for(std::span<const NodeId> roots) const {
  std::vector<bool> needed(size());
  for (const NodeId root : roots) needed.at(root) = true;
  for (NodeId id = size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const NodeId operand : nodes_[id].operands) needed[operand] = true;
  }
  return needed;
}

}  // namespace halfulp
