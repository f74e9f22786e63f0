#include "kernels/fused/steps.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "kernels/certified/balls.hpp"
#include "kernels/kernels.hpp"
#include "spec/binary.hpp"
#include "spec/unary.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace primitive;
using std::int64_t;

constexpr int64_t largest_folded = 1 << 12;
/// A gather that takes at most one element in this many moves ahead of up to `deepest_pick` steps.
constexpr int64_t few_picked = 4;
constexpr int deepest_pick = 16;
constexpr int64_t shortest_selected_line = 16;
/// A thread holds several rows of doubles at a time, and a row is not shared among threads.
constexpr int64_t longest_row = 1 << 18;
constexpr int64_t longest_of_few_rows = 1 << 14;

std::optional<Tensor> folded(const Step& step, const Steps& steps, bool rounding) {
  const auto* primitive = std::get_if<Primitive>(&step.source);
  if (primitive == nullptr) return std::nullopt;
  std::vector<Tensor> operands;
  bool are_uniform = true;
  for (const std::uint32_t id : step.operands) {
    const auto* constant = std::get_if<Tensor>(&steps[id].source);
    if (constant == nullptr) return std::nullopt;
    operands.push_back(*constant);
    are_uniform = are_uniform && uniform_value(steps[id]);
  }
  if (!is_worth_folding(step, are_uniform) ||
      (!rounding && certified::may_round(*primitive, operands[0].dtype(), step.type.dtype)))
    return std::nullopt;
  return evaluate(*primitive, operands, step.type, {resolve(Kernels::best)});
}

/// Appends steps for a sum scatter of one update for each long line of zeros, as in the rule of a cross
/// entropy. They fuse, and the lines are never stored.
std::optional<std::uint32_t> as_selection(const Step& step, Steps& steps) {
  const auto* scatter = as<Scatter>(step);
  if (scatter == nullptr || scatter->kind != Reduction::sum || step.type.dtype != f64) return std::nullopt;
  const std::optional<double> base = uniform_value(steps[step.operands[0]]);
  const Shape &whole = step.type.shape, each = steps[step.operands[1]].type.shape;
  const int64_t axis = scatter->axis;
  if (base != 0 || std::signbit(*base) || each[axis] != 1 || whole[axis] < shortest_selected_line)
    return std::nullopt;

  const auto add = [&](decltype(Step::source) source, std::vector<std::uint32_t> operands, DType dtype,
                       const Shape& shape) {
    steps.push_back({std::move(source), std::move(operands), {dtype, shape}});
    return static_cast<std::uint32_t>(steps.size() - 1);
  };
  std::vector<double> order(whole[axis]);
  std::iota(order.begin(), order.end(), 0);
  Shape line(whole.size(), 1);
  line[axis] = whole[axis];
  const std::uint32_t places = add(broadcasted(Tensor::of(line, order, f64), whole), {}, f64, whole);
  // The gather refuses a bad index, as the scatter would.
  const std::uint32_t place = add(Gather{axis}, {places, step.operands[1]}, f64, each);
  const std::uint32_t is_hit =
      add(Zip{Binary::equal}, {places, add(Broadcast{whole}, {place}, f64, whole)}, boolean, whole);
  const std::uint32_t sum = add(
      Zip{Binary::add}, {add(Tensor::filled({f64, each}, 0), {}, f64, each), step.operands[2]}, f64, each);
  return add(Select{}, {is_hit, add(Broadcast{whole}, {sum}, f64, whole), step.operands[0]}, f64, whole);
}

/// The operand that a step passes on whatever the others are, because one of them is a constant truth.
std::optional<std::uint32_t> passed_on(const Step& step, const Steps& steps) {
  const auto truth = [&](std::size_t k) { return uniform_value(steps[step.operands[k]]); };
  if (as<Select>(step) && truth(0)) return step.operands[*truth(0) != 0 ? 1 : 2];
  const auto* zip = as<Zip>(step);
  if (zip == nullptr || step.type.dtype != boolean ||
      (zip->function != Binary::bit_and && zip->function != Binary::bit_or))
    return std::nullopt;
  for (const std::size_t k : {0, 1}) {
    if (truth(k)) return step.operands[(*truth(k) != 0) == (zip->function == Binary::bit_or) ? k : 1 - k];
  }
  return std::nullopt;
}

/// Appends the products that make a small whole power, if the step is one.
std::optional<std::uint32_t> as_products(const Step& step, Steps& steps) {
  const auto* zip = as<Zip>(step);
  if (zip == nullptr || zip->function != Binary::pow || step.type.dtype != f64) return std::nullopt;
  const double exponent = uniform_value(steps[step.operands[1]]).value_or(0);
  if (exponent != 1 && exponent != 2 && exponent != 3 && exponent != 4) return std::nullopt;
  steps.push_back({Reshape{step.type.shape}, {step.operands[0]}, step.type});
  for (int factors = 1; factors < static_cast<int>(exponent); ++factors)
    steps.push_back(
        {Zip{Binary::mul}, {static_cast<std::uint32_t>(steps.size() - 1), step.operands[0]}, step.type});
  return steps.size() - 1;
}

/// Appends steps that compute only the elements that a `Gather` takes, as a cross entropy does of its
/// log-probabilities. Integer steps stay whole, since any of their elements may raise an error.
class Picker {
 public:
  Picker(const Step& gather, Steps& steps) : gather_(gather), steps_(steps) {}

  std::uint32_t picked(std::uint32_t id, int depth) {
    if (const auto found = done_.find(id); found != done_.end()) return found->second;
    Step step = steps_[id];
    if (depth > 0 && is_floating(step.type.dtype) && (as<Map>(step) || as<Zip>(step) || as<Cast>(step))) {
      for (std::uint32_t& operand : step.operands) operand = picked(operand, depth - 1);
    } else if (gathers_ && is_even(step)) {
      step.source = Broadcast{gather_.type.shape};
      // With a maximum of its own here, the rows' sums need not read theirs from memory, and know their top
      // term.
      if (const Step top = steps_[step.operands[0]]; as<Reduce>(top) && is_extreme(as<Reduce>(top)->kind)) {
        step.operands[0] = steps_.size();
        steps_.push_back(top);
      }
    } else {
      gathers_ = true;
      step.source = gather_.source;
      step.operands = {id, gather_.operands[1]};
    }
    step.type.shape = gather_.type.shape;
    steps_.push_back(std::move(step));
    return done_[id] = steps_.size() - 1;
  }

 private:
  /// Whether it is a broadcast along the gather's axis. One gather must stay, to refuse a bad index.
  bool is_even(const Step& step) const {
    if (as<Broadcast>(step) == nullptr) return false;
    const Shape& from = steps_[step.operands[0]].type.shape;
    return from.size() == step.type.shape.size() && from[as<Gather>(gather_)->axis] == 1;
  }

  const Step& gather_;
  Steps& steps_;
  bool gathers_ = false;
  std::unordered_map<std::uint32_t, std::uint32_t> done_;
};

/// The length of the rows, if the axes that `changes` names come after all others that matter.
template <class Changes>
std::optional<int64_t> trailing_count(const Shape& shape, const Changes& changes) {
  int64_t columns = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (changes(axis)) {
      columns *= shape[axis];
    } else if (columns != 1 && shape[axis] != 1) {
      return std::nullopt;
    }
  }
  return columns;
}

/// Doubles compare as integers do if one side is exact and below 2^53.
bool is_small_integer(const Step& step, bool from_reduction) {
  if (size_of(step.type.dtype) < 8 || from_reduction) return true;
  const auto* constant = std::get_if<Tensor>(&step.source);
  if (constant == nullptr) return false;
  const Tensor distinct = unrepeated(*constant);
  for (int64_t i = 0; i < distinct.size(); ++i) {
    if (std::abs(distinct.at(i)) >= 0x1p53) return false;
  }
  return true;
}

class RoleFinder {
 public:
  explicit RoleFinder(const Steps& steps) : steps_(steps), readers_(steps.size(), 0) {
    for (const Step& step : steps) {
      for (const std::uint32_t id : step.operands) ++readers_[id];
    }
    for (const Step& step : steps) {
      const auto* primitive = std::get_if<Primitive>(&step.source);
      Role role;
      if (primitive != nullptr && element_count(step.type.shape) != 0) {
        role = std::visit([&](const auto& kind) { return role_of(kind, step); }, *primitive);
      }
      int64_t columns = role.kind == Role::Kind::reduction ? role.columns : 0;
      if (role.kind != Role::Kind::none && role.kind != Role::Kind::spread) {
        for (const std::uint32_t id : step.operands) columns = columns != 0 ? columns : reduced_columns_[id];
      }
      const bool passes_on = role.kind == Role::Kind::identity || role.kind == Role::Kind::spread;
      is_index_.push_back(role.kind == Role::Kind::reduction || (passes_on && is_index_[step.operands[0]]));
      reduced_columns_.push_back(columns);
      roles.push_back(role);
    }
  }

  std::vector<Role> roles;

 private:
  using enum Role::Kind;

  const TensorType& operand(const Step& step) const { return steps_[step.operands[0]].type; }

  Role role_of(const auto& /*primitive*/, const Step& /*step*/) const { return {}; }
  Role role_of(const Reshape& /*reshape*/, const Step& /*step*/) const { return {identity}; }
  Role role_of(const StopGradient& /*stop*/, const Step& /*step*/) const { return {identity}; }

  Role role_of(const Select& /*select*/, const Step& step) const {
    return {is_integer(step.type.dtype) ? none : cheap};
  }

  Role role_of(const AddAll& /*add*/, const Step& step) const {
    return {step.type.dtype == f64 && step.operands.size() == 2 ? cheap : none};
  }

  Role role_of(const Cast& cast, const Step& step) const {
    const DType from = operand(step).dtype;
    if (cast.mode == Cast::Mode::saturating || is_integer(cast.dtype) || is_storage_only(cast.dtype))
      return {};
    return {!is_integer(from) || cast.dtype == f64 || cast.dtype == boolean ? cheap : none};
  }

  Role role_of(const Map& map, const Step& step) const {
    const DType dtype = operand(step).dtype;
    const spec::UnaryRecord& record = spec::record_of(map.function);
    if (is_floating(dtype) && record.result == spec::Result::exact) return {cheap};
    if (dtype != (map.function == Unary::invert ? boolean : f64)) return {};
    return {record.speed == spec::Speed::basic ? cheap : costly};
  }

  Role role_of(const Zip& zip, const Step& step) const {
    const DType dtype = operand(step).dtype;
    const Binary function = zip.function;
    if (is_comparison(function)) {
      const auto is_small = [&](std::uint32_t id) { return is_small_integer(steps_[id], is_index_[id]); };
      return {!is_integer(dtype) || std::ranges::any_of(step.operands, is_small) ? cheap : none};
    }
    const spec::BinaryRecord& record = spec::record_of(function);
    const bool is_basic = record.speed == spec::Speed::basic;
    if (record.definition.domain == Domain::bits) return {dtype == boolean && is_basic ? cheap : none};
    if (is_floating(dtype) && (function == Binary::maximum || function == Binary::minimum)) return {cheap};
    if (dtype != f64) return {};
    return {!is_basic || function == Binary::mod || function == Binary::fmod ? costly : cheap};
  }

  Role role_of(const Reduce& reduce, const Step& step) {
    const std::uint32_t terms = step.operands[0];
    const bool absorbs = readers_[terms] == 1 && last_term(step, steps_);
    const TensorType& from = operand(absorbs ? steps_[terms] : step);
    const std::optional<int64_t> columns = trailing_count(from.shape, [&](std::size_t axis) {
      return std::ranges::binary_search(reduce.axes, static_cast<int64_t>(axis));
    });
    const int64_t rows = element_count(step.type.shape);
    const bool has_kernel = is_sum(reduce.kind) || is_extreme(reduce.kind) || is_index(reduce.kind);
    if (from.dtype != f64 || !has_kernel || !columns || *columns < 2 ||
        *columns > (rows < 4 ? longest_of_few_rows : longest_row)) {
      return {};
    }
    if (absorbs) roles[terms] = {identity};
    return {reduction, rows, *columns};
  }

  /// Anything that comes from no reduction of such rows is small, and is better broadcast by strides.
  Role role_of(const Broadcast& to, const Step& step) const {
    const Shape& from = operand(step).shape;
    const std::size_t added = to.shape.size() - from.size();
    const std::optional<int64_t> columns =
        trailing_count(to.shape, [&](std::size_t axis) { return axis < added || from[axis - added] == 1; });
    if (columns == 1) return {identity};
    if (columns != reduced_columns_[step.operands[0]]) return {};
    return {spread, element_count(from), *columns};
  }

  const Steps& steps_;
  std::vector<int64_t> readers_;
  std::vector<int64_t> reduced_columns_;  // of a reduction that the step follows from, or 0
  std::vector<bool> is_index_;            // if it is an integer: whether it is an argmax or an argmin
};

}  // namespace

bool is_widening(const Step& step, const Steps& steps) {
  const auto* cast = as<Cast>(step);
  return cast != nullptr && cast->dtype == f64 && cast->mode != Cast::Mode::saturating &&
         is_floating(steps[step.operands[0]].type.dtype);
}

bool is_worth_folding(const Step& step, bool operands_are_uniform) {
  const bool repeats =
      operands_are_uniform && (as<Reshape>(step) || as<Map>(step) || as<Zip>(step) || as<Cast>(step));
  return repeats || as<Broadcast>(step) || element_count(step.type.shape) <= largest_folded;
}

Steps simplified(const Steps& steps, bool rounding) {
  Steps result;
  std::vector<std::uint32_t> renumbered;
  for (Step step : steps) {
    for (std::uint32_t& id : step.operands) id = renumbered[id];
    if (const std::optional<std::uint32_t> operand = passed_on(step, result))
      step = {Reshape{step.type.shape}, {*operand}, step.type};
    const bool rearranges = as<Permute>(step) || as<Slice>(step) || as<Gather>(step) || as<Reshape>(step);
    if (std::optional<Tensor> constant = folded(step, result, rounding)) {
      step = {std::move(*constant), {}, step.type};
    } else if (const std::optional<std::uint32_t> power =
                   rounding ? std::nullopt : as_products(step, result)) {
      renumbered.push_back(*power);
      continue;
    } else if (const std::optional<std::uint32_t> selection = as_selection(step, result)) {
      renumbered.push_back(*selection);
      continue;
    } else if (as<Gather>(step) && few_picked * element_count(step.type.shape) <=
                                       element_count(result[step.operands[0]].type.shape)) {
      renumbered.push_back(Picker(step, result).picked(step.operands[0], deepest_pick));
      continue;
    } else if (rearranges && is_widening(result[step.operands[0]], result)) {
      Step widening = result[step.operands[0]];
      widening.type = step.type;
      step.operands[0] = widening.operands[0];
      step.type.dtype = result[step.operands[0]].type.dtype;
      widening.operands[0] = result.size();
      result.push_back(std::exchange(step, std::move(widening)));
    }
    renumbered.push_back(result.size());
    result.push_back(std::move(step));
  }
  return result;
}

std::optional<double> uniform_value(const Step& step) {
  const auto* constant = std::get_if<Tensor>(&step.source);
  if (constant == nullptr || unrepeated(*constant).size() != 1) return std::nullopt;
  return constant->at(0);
}

std::optional<double> last_term(const Step& sum, const Steps& steps) {
  const auto* reduce = as<Reduce>(sum);
  const Step& terms = steps[sum.operands[0]];
  const auto* concat = as<Concat>(terms);
  if (reduce->kind != Reduction::sum || concat == nullptr || reduce->axes != Axes{concat->axis} ||
      terms.operands.size() != 2 || steps[terms.operands[1]].type.shape[concat->axis] != 1) {
    return std::nullopt;
  }
  return uniform_value(steps[terms.operands[1]]);
}

std::vector<Role> roles_of(const Steps& steps) { return RoleFinder(steps).roles; }

}  // namespace halfulp::kernels::fused
