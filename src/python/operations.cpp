#include <functional>
#include <map>
#include <type_traits>

#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "python/binding.hpp"
#include "tensor/text.hpp"

namespace halfulp::python {
namespace {

/// The arguments of one recording call, read in order as the C++ function's parameter types ask. A struct of
/// options takes one argument for each field.
class Arguments {
 public:
  Arguments(std::string_view operation, const nb::list& given) : operation_(operation), given_(given) {}

  template <class Type>
  Type next() {
    return read(static_cast<Type*>(nullptr));
  }

 private:
  template <class Type>
  Type take(const char* expected) {
    const nb::object argument = given_[position_++];
    std::optional<Type> value;
    if (nb::try_cast(argument, value) && value) return std::move(*value);
    const std::string found = nb::isinstance<Value>(argument) ? "a Value" : nb::repr(argument).c_str();
    throw DTypeError(std::string(operation_) + ": expected " + expected + ", but got " +
                     printable(found.substr(0, 80)));
  }
  bool next_is_value() const { return nb::isinstance<Value>(given_[position_]); }

  Value read(Value*) { return take<Value>("a Value of halfulp"); }
  Values read(Values*) { return take<Values>("a list of Values"); }
  double read(double*) { return take<double>("a number"); }
  std::int64_t read(std::int64_t*) { return take<std::int64_t>("a 64-bit integer"); }
  bool read(bool*) { return take<bool>("True or False"); }
  DType read(DType*) { return take<DType>("a dtype"); }
  std::string_view read(std::string_view*) { return take<std::string_view>("a string"); }
  Operand read(Operand*) {
    return next_is_value() ? Operand(next<Value>()) : Operand(take<double>("a Value or a number"));
  }
  Shape read(Shape*) {
    if (nb::isinstance<nb::sequence>(given_[position_])) return take<Shape>("a list of integers");
    return {next<std::int64_t>()};
  }
  template <class Type>
  std::optional<Type> read(std::optional<Type>*) {
    if (!given_[position_].is_none()) return next<Type>();
    ++position_;
    return std::nullopt;
  }
  /// Python has turned the name into its number.
  template <class Enum>
    requires std::is_enum_v<Enum>
  Enum read(Enum*) {
    return static_cast<Enum>(next<std::int64_t>());
  }
  Over read(Over*) {
    auto axes = next<std::optional<Axes>>();
    return axes ? Over(std::move(*axes)) : Over();
  }
  Transposes read(Transposes*) { return {next<bool>(), next<bool>()}; }
  Window read(Window*) { return {next<Shape>(), next<Shape>(), next<Shape>(), next<Shape>(), next<Shape>()}; }
  ConvOptions read(ConvOptions*) {
    return {next<Shape>(), next<Shape>(), next<Shape>(), next<Shape>(), next<std::int64_t>()};
  }
  RopeOptions read(RopeOptions*) { return {next<double>(), next<bool>()}; }
  AttentionOptions read(AttentionOptions*) {
    AttentionOptions options{next<bool>(), next<std::int64_t>(), next<OptionalValue>(),
                             next<std::optional<double>>()};
    const auto theta = next<std::optional<double>>();
    const auto interleaved = next<bool>();
    if (theta) options.rope = RopeOptions{*theta, interleaved};
    options.rope_offset = next<Operand>();
    options.softcap = next<double>();
    return options;
  }
  ClassOptions read(ClassOptions*) {
    return {next<LossReduction>(), next<std::optional<std::int64_t>>(), next<OptionalValue>()};
  }

  std::string_view operation_;
  const nb::list& given_;
  std::size_t position_ = 0;
};

Values listed(Value value) { return {std::move(value)}; }
Values listed(Values values) { return values; }
Values listed(const TopK& top) { return {top.values, top.indices}; }

class Table {
 public:
  template <class Result, class... Parameters>
  void add(std::string_view name, Result (*function)(Parameters...)) {
    entries_.emplace(name, [function](Arguments& arguments) {
      // Braces, so that the arguments are read from left to right.
      return listed(std::apply(
          function, std::tuple<std::decay_t<Parameters>...>{arguments.next<std::decay_t<Parameters>>()...}));
    });
  }
  void add_elementwise() {
    for (int i = 0; i < primitive::unary_count; ++i) {
      const auto function = static_cast<primitive::Unary>(i);
      entries_.emplace(name_of(function), [function](Arguments& arguments) {
        return listed(map(function, arguments.next<Value>()));
      });
    }
    for (int i = 0; i < primitive::binary_count; ++i) {
      const auto function = static_cast<primitive::Binary>(i);
      entries_.emplace(name_of(function), [function](Arguments& arguments) {
        const auto first = arguments.next<Operand>();
        return listed(zip(function, first, arguments.next<Operand>()));
      });
    }
  }

  Values record(std::string_view name, const nb::list& given) const {
    Arguments arguments(name, given);
    return entries_.at(name)(arguments);
  }

 private:
  std::map<std::string_view, std::function<Values(Arguments&)>> entries_;
};

Table make_table() {
  using nb::overload_cast;
  Table table;
  table.add_elementwise();
#define HALFULP_ADD(function) table.add(#function, &halfulp::function)
  HALFULP_ADD(full_like);
  HALFULP_ADD(iota);
  HALFULP_ADD(isfinite);
  HALFULP_ADD(step);
  HALFULP_ADD(stop_gradient);
  HALFULP_ADD(cast);
  HALFULP_ADD(clip);
  HALFULP_ADD(where);
  HALFULP_ADD(add_all);
  HALFULP_ADD(sum);
  HALFULP_ADD(mean);
  HALFULP_ADD(prod);
  HALFULP_ADD(max);
  HALFULP_ADD(min);
  HALFULP_ADD(argmax);
  HALFULP_ADD(argmin);
  HALFULP_ADD(dot);
  HALFULP_ADD(cumsum);
  HALFULP_ADD(reshape);
  HALFULP_ADD(permute);
  HALFULP_ADD(transpose);
  HALFULP_ADD(squeeze);
  HALFULP_ADD(unsqueeze);
  HALFULP_ADD(broadcast);
  HALFULP_ADD(broadcast_like);
  HALFULP_ADD(slice);
  HALFULP_ADD(flip);
  HALFULP_ADD(concat);
  HALFULP_ADD(split);
  HALFULP_ADD(stack);
  HALFULP_ADD(tile);
  HALFULP_ADD(unfold);
  HALFULP_ADD(fold);
  HALFULP_ADD(tril);
  HALFULP_ADD(triu);
  HALFULP_ADD(argsort);
  HALFULP_ADD(top_k);
  HALFULP_ADD(gather);
  HALFULP_ADD(gather_elements);
  HALFULP_ADD(embedding);
  HALFULP_ADD(scatter_add);
  HALFULP_ADD(scatter_reduce);
  HALFULP_ADD(scatter);
  HALFULP_ADD(update_slice);
  HALFULP_ADD(matmul);
  HALFULP_ADD(matmul_add);
  HALFULP_ADD(linear);
  HALFULP_ADD(bias_add);
  HALFULP_ADD(einsum);
  HALFULP_ADD(rms_norm);
  HALFULP_ADD(layer_norm);
  HALFULP_ADD(group_norm);
  HALFULP_ADD(group_norm_silu);
  HALFULP_ADD(batch_norm);
  HALFULP_ADD(batch_norm_inference);
  HALFULP_ADD(rms_norm_matmul);
  HALFULP_ADD(conv);
  HALFULP_ADD(conv_transpose);
  HALFULP_ADD(max_pool);
  HALFULP_ADD(max_pool_indices);
  HALFULP_ADD(avg_pool);
  HALFULP_ADD(global_avg_pool);
  HALFULP_ADD(global_max_pool);
  HALFULP_ADD(upsample_nearest);
  HALFULP_ADD(rope);
  HALFULP_ADD(attention);
  HALFULP_ADD(cache_write);
  HALFULP_ADD(cached_attention);
  HALFULP_ADD(cross_entropy);
  HALFULP_ADD(nll_loss);
#undef HALFULP_ADD
  table.add("pad", overload_cast<const Value&, const Shape&, const Shape&, const Operand&>(&pad));
  table.add("pad_border", overload_cast<const Value&, const Shape&, const Shape&, Border>(&pad));
  table.add("swiglu_halves", overload_cast<const Value&>(&swiglu));
  return table;
}

}  // namespace

void bind_operations(nb::module_& module) {
  module.def("record", [](std::string_view name, const nb::list& arguments) {
    static const Table table = make_table();
    return table.record(name, arguments);
  });
}

}  // namespace halfulp::python
