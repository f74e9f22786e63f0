#include <halfulp/ops.hpp>
#include <halfulp/tape.hpp>

#include "autodiff/sweep.hpp"

namespace halfulp {
namespace {

/// Each of `nodes` with its cotangent, once they are known to fit.
std::vector<Seed> paired(const Tape& tape, const Symbols& nodes, const Symbols& cotangents) {
  if (nodes.size() != cotangents.size()) throw ShapeError("each wrt needs one tangent");
  std::vector<Seed> seeds;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    seeds.push_back({differentiable_id(tape.graph(), nodes[i]), tape.value(cotangents[i])});
    require_seed(tape.graph(), seeds.back().node, seeds.back().cotangent.type());
  }
  return seeds;
}

}  // namespace

Adjoints Tape::vjp(Symbol target, Symbol seed, const Symbols& wrt) {
  return {wrt, record_gradients(paired(*this, {target}, {seed}), differentiable_ids(graph(), wrt))};
}

Adjoints Tape::differentiate(Symbol target, const Symbols& wrt) {
  require_scalar_target(graph(), differentiable_id(graph(), target));
  return atomically(value(target), [&] { return vjp(target, full_like(value(target), 1), wrt); });
}

// The reverse scan is linear in its seed, so its own reverse scan, by that seed, is the forward derivative.
Values Tape::jvp(const Symbols& outputs, const Symbols& wrt, const Symbols& tangents) {
  std::vector<Seed> directions = paired(*this, wrt, tangents);
  const std::vector<NodeId> results = differentiable_ids(graph(), outputs);
  if (results.empty()) return {};
  return atomically(value(outputs[0]), [&] {
    std::vector<Seed> placeholders;
    std::vector<NodeId> placeholder_ids;
    Values changes;
    {
      // Under `no_grad` the second scan could not pass through the first.
      const Scope attached(recorder_, open().current_label, false);
      for (const NodeId result : results) {
        placeholders.push_back({result, full_like(open().value(result), 1)});
        placeholder_ids.push_back(graph().id_of(placeholders.back().cotangent));
      }
      const Values gradients = record_gradients(placeholders, differentiable_ids(graph(), wrt));
      for (std::size_t i = 0; i < gradients.size(); ++i) directions[i].node = graph().id_of(gradients[i]);
    }
    if (!directions.empty()) return record_gradients(directions, placeholder_ids);
    for (const Seed& placeholder : placeholders) changes.push_back(zeros_like(placeholder.cotangent));
    return changes;
  });
}

Adjoints Tape::hvp(Symbol target, const Symbols& wrt, const Symbols& vectors) {
  std::vector<Seed> seeds = paired(*this, wrt, vectors);
  return atomically(value(target), [&]() -> Adjoints {
    {
      const Scope attached(recorder_, open().current_label, false);
      const Adjoints first = differentiate(target, wrt);
      for (std::size_t i = 0; i < seeds.size(); ++i) seeds[i].node = graph().id_of(first.gradients()[i]);
    }
    return {wrt, seeds.empty() ? Values() : record_gradients(seeds, differentiable_ids(graph(), wrt))};
  });
}

Value Tape::jacobian(Symbol output, Symbol wrt) {
  const Value y = open().value(differentiable_id(graph(), output));
  const Value x = open().value(differentiable_id(graph(), wrt));
  return atomically(y, [&] {
    Shape shape = y.shape();
    shape.insert(shape.end(), x.shape().begin(), x.shape().end());
    if (element_count(shape) == 0) return constant(Tensor::filled({x.dtype(), shape}, 0));
    const Value places = reshape(iota(y, y.size()), y.shape());
    Values rows;
    for (std::int64_t i = 0; i < y.size(); ++i) {
      rows.push_back(vjp(y, cast(equal(places, static_cast<double>(i)), y.dtype()), {x}).gradients()[0]);
    }
    return reshape(stack(rows), std::move(shape));
  });
}

Value Tape::hessian(Symbol target, Symbol wrt) {
  return atomically(value(target), [&] {
    const Value gradient = [&] {
      const Scope attached(recorder_, open().current_label, false);
      return differentiate(target, {wrt}).gradients()[0];
    }();
    return jacobian(gradient, wrt);
  });
}

}  // namespace halfulp
