#include <array>

#include "onnx/export/spellings.hpp"
#include "onnx/import/operators.hpp"
#include "spec/binary.hpp"
#include "spec/unary.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::onnx {
namespace {

using namespace primitive;

constexpr std::array reduction_operators{"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax",
                                         "ReduceMin", "ArgMax",     "ArgMin"};
static_assert(reduction_operators.size() == reduction_count);

template <class Table, class Enum>
std::string entry(const Table& table, Enum key) {
  return table.at(static_cast<std::size_t>(key));
}

/// The operator of a primitive, or the gist of its expansion.
std::string operator_of(const Primitive& primitive) {
  return std::visit<std::string>(
      Overloaded{[](const Map& map) { return std::string(spec::record_of(map.function).onnx); },
                 [](const Zip& zip) { return std::string(spec::record_of(zip.function).onnx); },
                 [](const Reduce& reduce) { return entry(reduction_operators, reduce.kind); },
                 [](const Select&) { return "Where"; },
                 [](const Cast&) { return "Cast"; },
                 [](const StopGradient&) { return "Floor, Mul, Where"; },
                 [](const AddAll&) { return "Sum"; },
                 [](const CumSum&) { return "CumSum"; },
                 [](const ProdOfOthers&) { return "Pad, Slice, Mul"; },
                 [](const ArgSort&) { return "TopK"; },
                 [](const MatMul&) { return "MatMul"; },
                 [](const Conv& conv) {
                   return entry(std::array{"Conv", "ConvTranspose", "GatherElements, MatMul"}, conv.side);
                 },
                 [](const MaxPool& pool) { return pool.indices ? "GatherElements, ArgMax" : "MaxPool"; },
                 [](const Unfold&) { return "GatherElements"; },
                 [](const Fold&) { return "ScatterElements"; },
                 [](const Reshape&) { return "Reshape"; },
                 [](const Permute&) { return "Transpose"; },
                 [](const Broadcast&) { return "Expand"; },
                 [](const Slice&) { return "Slice"; },
                 [](const Pad&) { return "Pad"; },
                 [](const Concat&) { return "Concat"; },
                 [](const Gather&) { return "GatherElements"; },
                 [](const Scatter&) { return "ScatterElements"; }},
      primitive);
}

/// One of each primitive that has a name or an operator of its own.
std::vector<Primitive> every_primitive() {
  auto all = []<std::size_t... Family>(std::index_sequence<Family...>) {
    return std::vector{Primitive(std::in_place_index<Family>)...};
  }(std::make_index_sequence<std::variant_size_v<Primitive>>());
  all.insert(all.end(), {Conv{Conv::Side::image}, Conv{Conv::Side::filter}, MaxPool{{}, true}});
  for (int i = 0; i < unary_count; ++i) all.emplace_back(Map{static_cast<Unary>(i)});
  for (int i = 0; i < binary_count; ++i) all.emplace_back(Zip{static_cast<Binary>(i)});
  for (int i = 0; i < reduction_count; ++i) all.emplace_back(Reduce{static_cast<Reduction>(i)});
  return all;
}

/// Adds a primitive's own data to its node.
struct Details {
  Spelling& node;
  const std::vector<TensorType>& operands;
  const TensorType& result;

  void set(const char* name, int64_t value) const { node.attributes[name] = value; }
  void add(const Shape& list) const {
    node.inputs.emplace_back(Tensor::of_integers({std::ssize(list)}, list));
  }

  void operator()(const Zip& zip) const {
    if (zip.function == Binary::fmod) set("fmod", 1);
    if (zip.function == Binary::shift_left) node.attributes["direction"] = std::string("LEFT");
    if (zip.function == Binary::shift_right) node.attributes["direction"] = std::string("RIGHT");
  }
  void operator()(const Cast& cast) const {
    set("to", code_of(cast.dtype));
    if (is_floating(cast.dtype) && size_of(cast.dtype) == 1)
      set("saturate", cast.mode == Cast::Mode::saturating);
    if (format_of(cast.dtype).is_positive) node.attributes["round_mode"] = std::string("nearest");
  }
  void operator()(const Reduce& reduce) const {
    set("keepdims", reduce.keep);
    is_index(reduce.kind) ? set("axis", reduce.axes[0]) : add(reduce.axes);
  }
  void operator()(const CumSum& sums) const {
    node.inputs.emplace_back(Tensor::of_integers({}, {sums.axis}));
    set("reverse", sums.reverse);
    set("exclusive", sums.exclusive);
  }
  void operator()(const ArgSort& sort) const {
    add({result.shape[sort.axis]});
    set("axis", sort.axis);
    set("largest", sort.descending);
    node.output = 1;
  }
  void operator()(const MatMul& /*product*/) const {
    if (operands.size() == 3) node.op_type = "Gemm";
  }
  void operator()(const Conv& conv) const {
    const Window& window = conv.window;
    node.attributes = window_attributes(window);
    set("group", conv.groups);
    if (conv.side != Conv::Side::image) return;
    Shape unreached = conv.image_extents;
    for (std::size_t axis = 0; axis < unreached.size(); ++axis) {
      const int64_t reach = (operands[0].shape[axis + 2] - 1) * window.stride[axis] + span_of(window, axis);
      unreached[axis] += window.pad_before[axis] + window.pad_after[axis] - reach;
    }
    node.attributes["output_padding"] = unreached;
  }
  void operator()(const MaxPool& pool) const { node.attributes = window_attributes(pool.window); }
  void operator()(const Reshape& reshape) const { add(reshape.shape); }
  void operator()(const Permute& permute) const { node.attributes["perm"] = permute.order; }
  void operator()(const Broadcast& broadcast) const { add(broadcast.shape); }
  void operator()(const Slice& slice) const {
    Shape ends, axes;
    for (int64_t axis = 0; axis < std::ssize(slice.shape); ++axis) {
      const int64_t end = slice.start[axis] + slice.shape[axis] * slice.step[axis];
      ends.push_back(end < 0 ? INT64_MIN : end);
      axes.push_back(axis);
    }
    for (const Shape& list : {slice.start, ends, axes, slice.step}) add(list);
  }
  void operator()(const Pad& pad) const {
    Shape after = pad.shape;
    for (std::size_t axis = 0; axis < after.size(); ++axis)
      after[axis] -= pad.start[axis] + operands[0].shape[axis];
    add(joined(pad.start, after));
    std::swap(node.inputs[1], node.inputs[2]);
  }
  void operator()(const Concat& concat) const { set("axis", concat.axis); }
  void operator()(const Gather& gather) const { set("axis", gather.axis); }
  void operator()(const Scatter& scatter) const {
    set("axis", scatter.axis);
    node.attributes["reduction"] = entry(std::array{"add", "", "mul", "max", "min"}, scatter.kind);
  }
  template <class Kind>
  void operator()(const Kind& /*kind*/) const {}
};

}  // namespace

Spelling plain_spelling(std::string op_type, std::size_t count) {
  Spelling spelling{std::move(op_type)};
  for (std::size_t i = 0; i < count; ++i) spelling.inputs.emplace_back(i);
  return spelling;
}

AttributeMap window_attributes(const Window& window) {
  return {{"kernel_shape", window.size},
          {"strides", window.stride},
          {"dilations", window.dilation},
          {"pads", joined(window.pad_before, window.pad_after)}};
}

Spelling spelling_of(const Primitive& primitive, const std::vector<TensorType>& operands,
                     const TensorType& result) {
  Spelling spelling = plain_spelling(operator_of(primitive), operands.size());
  constexpr std::string_view bitwise = "Bitwise";
  if (result.dtype == boolean && spelling.op_type.starts_with(bitwise))
    spelling.op_type.erase(0, bitwise.size());
  std::visit(Details{spelling, operands, result}, primitive);
  return spelling;
}

std::string lowering_of(std::string_view operation) {
  for (const Primitive& primitive : every_primitive()) {
    if (name_of(primitive) == operation) return operator_of(primitive);
  }
  return std::string(native_operator(operation));
}

}  // namespace halfulp::onnx
