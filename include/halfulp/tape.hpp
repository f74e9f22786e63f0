#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <halfulp/value.hpp>

namespace halfulp {

class Network;
class TapeRecorder;
struct Label;

/// Recorded gradients: ordinary values, which can be differentiated again.
class Adjoints {
 public:
  const Symbols& wrt() const { return wrt_; }
  /// In the order of `wrt`.
  const Values& gradients() const { return gradients_; }
  const Value& of(Symbol wrt) const;

 private:
  friend class Tape;
  Adjoints(Symbols wrt, Values gradients) : wrt_(std::move(wrt)), gradients_(std::move(gradients)) {}
  Symbols wrt_;
  Values gradients_;
};

/// Records a network. It only appends, and a call that throws leaves it as it was. For one thread at a time.
class Tape {
 public:
  explicit Tape(Conventions conventions = {});
  Tape(Tape&&) noexcept = default;
  Tape& operator=(Tape&&) noexcept = default;

  Value constant(Tensor value);
  Value parameter(std::string name, Tensor initial);
  Value input(std::string name, Shape shape, DType dtype);
  Value input(std::string name, Tensor default_value);

  /// Gives the value one more name. No two values share one.
  void name(Symbol value, std::string name);
  /// Names the value, unless it has that name already, and lists it among the results.
  void output(Symbol value, std::string name);

  /// The value of a symbol or a name, such as one recorded before a reopening.
  Value value(Symbol symbol) const;
  Value value(std::string_view name) const;
  const Graph& graph() const;

  /// Undoes `label` or `no_grad` when it ends.
  class [[nodiscard]] Scope {
   public:
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend class Tape;
    Scope(std::shared_ptr<TapeRecorder> recorder, std::shared_ptr<const Label> label, bool detached);
    std::shared_ptr<TapeRecorder> recorder_;
    std::shared_ptr<const Label> outer_label_;
    bool outer_detached_;
  };
  /// The nodes recorded in this scope carry the label, and errors about them name it.
  Scope label(std::string name, std::string kind = {});
  /// The nodes recorded in this scope pass no cotangent to their operands.
  Scope no_grad();

  /// Records the gradients of a rank-0 target. Replaying them gives the bits of `Run::backward`.
  Adjoints differentiate(Symbol target, const Symbols& wrt);
  /// The same for a target of any shape, from a `seed` of that shape.
  Adjoints vjp(Symbol target, Symbol seed, const Symbols& wrt);
  /// The change of each output when each `wrt` changes by its tangent.
  Values jvp(const Symbols& outputs, const Symbols& wrt, const Symbols& tangents);
  /// The Hessian of a rank-0 target times `vectors`, one for each `wrt`.
  Adjoints hvp(Symbol target, const Symbols& wrt, const Symbols& vectors);
  /// Of shape [output's extents..., wrt's extents...]. Records one `vjp` for each element of `output`.
  Value jacobian(Symbol output, Symbol wrt);
  Value hessian(Symbol target, Symbol wrt);

  Network seal() &&;

 private:
  friend class Network;
  friend class TapeRecorder;
  explicit Tape(std::shared_ptr<TapeRecorder> recorder) : recorder_(std::move(recorder)) {}
  TapeRecorder& open() const;

  std::shared_ptr<TapeRecorder> recorder_;
};

}  // namespace halfulp
