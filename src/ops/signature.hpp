#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <halfulp/ops.hpp>
#include <halfulp/recipe.hpp>

// How an operation is called by name: from `apply`, and from Python, whose functions are made from these.
namespace halfulp {

struct Parameter {
  enum class Kind : std::uint8_t {
    // Operands.
    value,
    operand,  ///< a value or a plain number
    indices,  ///< a value that need not have the dtype of the others
    list,     ///< all the operands, which Python takes as one list
    rest,     ///< all the operands, which Python takes one by one
    // Attributes.
    integer,
    flag,
    real,
    integers,  ///< a list, or one integer
    dtype,
    choice,  ///< one of `choices`, by its name or its place
    text,
  };

  Parameter(std::string_view called, Kind taken = Kind::value, bool is_optional = false)
      : name(called), kind(taken), optional(is_optional) {}
  /// A real attribute, with its default.
  Parameter(std::string_view called, double usual)
      : name(called), kind(Kind::real), optional(true), fallback(usual) {}

  std::string_view name;
  Kind kind;
  /// Without a default, an optional parameter may be absent.
  bool optional;
  std::optional<Attribute::Setting> fallback;
  /// An operand with choices may be given as an attribute instead.
  std::vector<std::string_view> choices;
  bool keyword_only = false;

  bool is_operand() const { return kind <= Kind::rest; }
  Parameter or_absent() const;
  Parameter or_else(Attribute::Setting setting) const;
  Parameter by_keyword() const;
};

/// Shorthands for the tables of operations.
namespace parameters {

inline Parameter value(std::string_view name) { return {name}; }
inline Parameter operand(std::string_view name) { return {name, Parameter::Kind::operand}; }
inline Parameter indices(std::string_view name) { return {name, Parameter::Kind::indices}; }
inline Parameter list(std::string_view name) { return {name, Parameter::Kind::list}; }
inline Parameter integer(std::string_view name) { return {name, Parameter::Kind::integer}; }
inline Parameter real(std::string_view name) { return {name, Parameter::Kind::real}; }
inline Parameter integers(std::string_view name) { return {name, Parameter::Kind::integers}; }
inline Parameter dtype(std::string_view name) { return {name, Parameter::Kind::dtype}; }
Parameter integer(std::string_view name, std::int64_t fallback);
Parameter flag(std::string_view name, bool fallback = false);
Parameter choice(std::string_view name, std::vector<std::string_view> choices);
/// A `LossReduction`.
Parameter reduction();
/// Those of a convolution or a pool, between others: perhaps a size, then stride, padding and dilation, and
/// at the end `pad_after` if the far end's padding differs. Each is one number, or one for each spatial axis.
std::vector<Parameter> with_window(std::vector<Parameter> before, const std::vector<Parameter>& after,
                                   bool has_size);

}  // namespace parameters

/// An operand as a caller gives it: a value, a number, or nothing.
using GivenOperand = std::optional<Operand>;

/// The arguments of one call, checked against the parameters and completed with their defaults. A choice is
/// held as its place.
class Arguments {
 public:
  Arguments(std::string_view operation, const std::vector<Parameter>& parameters,
            std::vector<GivenOperand> operands, const Attributes& attributes);

  const Value& operator[](std::size_t position) const;
  const Operand& operand(std::size_t position) const { return *operands_.at(position); }
  std::optional<Value> optional(std::size_t position) const;
  bool is_number(std::size_t position) const { return operands_.at(position) && !operand(position).value(); }
  /// Up to the last that was given. One that is absent before it is 1.
  Values values() const;

  const Attributes& attributes() const { return attributes_.attributes(); }
  bool has(std::string_view name) const;
  std::int64_t integer(std::string_view name) const { return attributes_.integer(name); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double real(std::string_view name) const { return attributes_.real(name); }
  const std::string& text(std::string_view name) const { return attributes_.text(name); }
  DType dtype(std::string_view name) const { return dtype_named(text(name)); }
  /// A single integer is repeated `count` times.
  Shape integers(std::string_view name, std::int64_t count = 1) const;
  /// All the axes if it is absent.
  Over over(std::string_view name) const { return has(name) ? Over(integers(name)) : Over(); }
  /// From the parameters of `with_window`. A pool's stride is its size by default.
  Window window() const;
  template <class Enum>
  Enum choice(std::string_view name) const {
    return static_cast<Enum>(integer(name));
  }

 private:
  std::string_view operation_;
  std::vector<GivenOperand> operands_;
  Call attributes_;
};

struct Signature {
  using One = std::function<Value(const Arguments&)>;
  using Two = std::function<std::pair<Value, Value>(const Arguments&)>;
  using Many = std::function<Values(const Arguments&)>;

  /// In the order of the Python function's. The operands among them are numbered in that order.
  std::vector<Parameter> parameters;
  std::variant<One, Two, Many> record;
};

struct Definition {
  std::string_view name, summary;
  Signature signature;
};

/// Every operation that can be called by name.
const std::vector<Definition>& definitions();
/// Those that are not composites.
std::vector<Definition> plain_definitions();

/// `apply_all`, for operands that may be numbers or absent.
Values apply_given(std::string_view name, std::vector<GivenOperand> operands, const Attributes& attributes);

}  // namespace halfulp
