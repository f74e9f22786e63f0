#include <halfulp/tape.hpp>

#include <fmt/core.h>

#include <halfulp/network.hpp>

#include "graph/recorder.hpp"
#include "tensor/text.hpp"

namespace halfulp {

const Value& Adjoints::of(Symbol wrt) const {
  for (std::size_t i = 0; i < wrt_.size(); ++i) {
    if (wrt_[i] == wrt) return gradients_[i];
  }
  throw NameError("these adjoints have no gradient for that symbol; add it to the wrt of differentiate");
}

Tape::Tape(Conventions conventions) : recorder_(std::make_shared<TapeRecorder>(conventions)) {}

TapeRecorder& Tape::open() const {
  if (!recorder_) throw UsageError("the tape was sealed or moved; reopen its network to record more");
  return *recorder_;
}

const Graph& Tape::graph() const { return open().graph(); }

Value Tape::constant(Tensor value) { return open().constant(std::move(value)); }

Value Tape::parameter(std::string name, Tensor initial) {
  if (!is_floating(initial.dtype()) || is_storage_only(initial.dtype())) {
    throw DTypeError(
        fmt::format("the parameter {} is {}, which has no gradient; make it a constant or an input",
                    in_quotes(name), name_of(initial.dtype())));
  }
  return open().leaf(Node::Kind::parameter, std::move(name), initial.type(), initial);
}

Value Tape::input(std::string name, Shape shape, DType dtype) {
  return open().leaf(Node::Kind::input, std::move(name), {dtype, std::move(shape)}, std::nullopt);
}

Value Tape::input(std::string name, Tensor default_value) {
  return open().leaf(Node::Kind::input, std::move(name), default_value.type(), default_value);
}

void Tape::name(Symbol value, std::string name) { open().name(graph().id_of(value), std::move(name)); }

void Tape::output(Symbol value, std::string name) { open().output(graph().id_of(value), std::move(name)); }

Value Tape::value(Symbol symbol) const { return open().value(graph().id_of(symbol)); }

Value Tape::value(std::string_view name) const { return open().value(graph().named(name)); }

Tape::Scope::Scope(std::shared_ptr<TapeRecorder> recorder, std::shared_ptr<const Label> label, bool detached)
    : recorder_(std::move(recorder)),
      outer_label_(std::exchange(recorder_->current_label, std::move(label))),
      outer_detached_(std::exchange(recorder_->detached, detached)) {}

Tape::Scope::~Scope() {
  recorder_->current_label = std::move(outer_label_);
  recorder_->detached = outer_detached_;
}

Tape::Scope Tape::label(std::string name, std::string kind) {
  return {recorder_, std::make_shared<const Label>(Label{std::move(name), std::move(kind)}), open().detached};
}

Tape::Scope Tape::no_grad() { return {recorder_, open().current_label, true}; }

Network Tape::seal() && {
  Network network(open().seal());
  recorder_.reset();
  return network;
}

Symbol Network::operator[](std::string_view name) const { return graph_->symbol(graph_->named(name)); }

Symbols Network::outputs() const {
  Symbols outputs;
  for (const std::string& name : graph_->outputs()) outputs.push_back((*this)[name]);
  return outputs;
}

Tape Network::reopen() const { return Tape(std::make_shared<TapeRecorder>(*graph_)); }

}  // namespace halfulp
