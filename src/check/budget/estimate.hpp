#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <halfulp/graph.hpp>
#include <halfulp/network.hpp>

#include "check/budget/arithmetic.hpp"
#include "check/budget/arrays.hpp"
#include "check/budget/recipe.hpp"

// A reference value travels through the graph together with what is known of an honest backend's distance
// from it.
namespace halfulp::checking {

/// What a discrete tensor would be if fragile branches went the other way.
struct Alternative {
  Tensor value;
  /// The square root of the chance of each change.
  double weight;
  /// The operands tie exactly in a derivative rule, so whatever lies between the two ways is right too.
  bool kink;
  /// The tie is an equality, whose share lies between two one-sided derivatives.
  bool shared;
  /// Lets all the readers of one tensor flip an element in the same channel.
  int id = 0;
};

struct Candidates;
class UnitSums;

/// Whether fragile branches on the way forward change a value by more than rounding does.
enum class Jumps : std::uint8_t {
  none,
  followed,   ///< each has a `Flip`, and their effects add up
  entangled,  ///< they are too many, or act on one another or on later branches
};

/// How a sweep treats the levels of a quantiser that lie near a midpoint (levels.hpp).
enum class Midpoints : std::uint8_t {
  as_branches,  ///< like any other tie. That is exact, but ends at a product or a long sum.
  followed,     ///< each has a `Flip`, to be fitted to the error
  noise,        ///< each member of the ensemble quantises its own value
};

/// What the quantisers before a value have done to it. All but `is_whole` is known in the first sweep only.
struct Levels {
  /// It holds levels, or exact sums and products of them, in a backend too.
  bool is_whole = false;
  /// How many elements may have another level, by the number of their quantiser.
  std::map<int, std::int64_t> fragile;
  /// Some of them went into a product or a noisy sum; they cannot be followed one by one.
  bool is_summed = false, are_many = false;
  /// How many more quantisers in a row they went through.
  int requantisations = 0;
};

struct Estimate {
  /// In f64 once anything was computed.
  Tensor value;
  /// The worst-case and the expected distance: both or neither. With neither and no `deviations`, the backend
  /// has this very value.
  std::optional<Tensor> worst, sigma;
  /// Signed distances by channel: one for each member of the ensemble, then one for each `Flip`. A missing
  /// one is zero. Distances, rather than noisy values, stay meaningful for an f64 backend. They are in f64,
  /// or for a member in its `member_dtype`.
  std::map<int, Tensor> deviations;
  /// What an integer or a boolean tensor is in each channel where a quantiser before it gave other levels.
  std::map<int, Tensor> variants;
  Levels levels;
  std::vector<Alternative> alternatives;
  Jumps jumps = Jumps::none;
  /// All the values that its elements may have by those branches, where they can be listed. Alternatives are
  /// a sample of them, which can also be carried through sums and rules.
  std::shared_ptr<const Candidates> candidates;

  /// If it is a rounding to whole numbers, element by element: what a few of the members gave.
  std::vector<Tensor> samples;

  /// How far the value is on the way to a variance.
  enum class Role : std::uint8_t { none, mean, centred, squared };
  Role role = Role::none;
  /// If centred or squared, the mean that was taken off.
  std::optional<Tensor> centre;

  /// The model rounded this value by a cast. Arithmetic may have read it unrounded, but another cast must
  /// not.
  bool is_cast = false;

  /// The backend has rounded it to this many digits already.
  int digits = 53;
  /// It depends on a branch, other than a forward `where`, whose operands the backend has rounded.
  bool may_branch = false;

  /// It is fp8, but for scales, so a matrix unit may take it as that.
  bool is_fp8 = false;
  /// About the share of it that matrix units have cut off on the way. That acts as a factor, not as noise.
  double shrinkage = 0;

  /// Of a product with no addend, whose sums may have started from whatever is added to it next.
  struct OpenSums {
    double count;
    std::shared_ptr<const UnitSums> on_unit;  ///< may be null
  };
  std::optional<OpenSums> open_sums;

  /// A tensor that the backend has as it is.
  static Estimate given(const Tensor& value);

  bool is_certain() const { return !worst && deviations.empty(); }
  /// Certain, but for its flips. `members` is the size of the ensemble.
  bool is_noiseless(int members) const {
    return !worst && (deviations.empty() || deviations.begin()->first >= members);
  }
  std::optional<Tensor> deviation(int channel) const;
};

/// How much work goes into giving the backend the benefit of the doubt. Only a failure needs more than
/// `quick`.
enum class Effort : std::uint8_t {
  quick,              ///< sums in random order, and branches frozen
  follow_branches,    ///< sums in their real order; each fragile branch has a channel, to be fitted to the
                      ///< error
  branches_as_noise,  ///< fragile branches count as noise
};

/// The range of the coefficient with which a fragile branch's channel may be added.
struct Flip {
  double low, high;
  bool kink;
};

/// The size of the ensemble for a small model. A large one has half as many.
inline constexpr int most_members = 16;

/// What the steps of one pass over the graph share.
struct SweepState {
  Arrays arrays;
  Assumptions assumptions;
  Effort effort = Effort::quick;
  /// The backend must keep all but the factors of its products in f32, and round once.
  bool fused = false;
  Midpoints midpoints = Midpoints::as_branches;
  /// Only a tensor that is as good as one rounding is to pass, with no ensemble (check/screening.hpp).
  bool screens = false;
  int members = 8;
  /// Contractions of fewer terms keep the quick budget, since no order of theirs could explain the failure.
  double fewest_ordered_terms = 0;

  /// The first is no branch. Its channel, `doubt`, adds up the jumps that are counted as noise, so that only
  /// what depends on them is excused.
  std::vector<Flip> flips{{0, 0, false}};
  int doubt() const { return members; }
  /// The channel of an alternative's change at a position; -1 stands for all its changes together.
  std::map<std::pair<int, std::int64_t>, int> flip_channels;
  int alternatives = 0, branches = 0;  ///< how many have been numbered
  /// Some fragile branches got no channel of their own, or may have upset later ones.
  bool untracked_flips = false;
  std::size_t fragile_elements = 0;  ///< of the branches that were counted as noise

  /// The steps of each composite that has been met.
  std::map<const Operation*, UnfoldedRecipe> unfolded;
};

/// Where a step stands, and what is wanted of it.
struct StepContext {
  SweepState* state;
  bool bounds = false;   ///< `worst` and `sigma`
  bool members = false;  ///< the ensemble
  std::uint64_t salt = 0;
  bool backward = false;
  /// As in `NodeStorage`.
  DType dtype = f32;
  bool ends_wide = false, is_result = false;
  /// The step's result may be written to memory, as eager code does.
  bool rounds_to_storage = true;
  bool in_recipe = false;
  /// A sum may be multiplied out or regrouped, as in x*s + (bias - mean*s).
  bool may_be_regrouped = false;

  /// The format of the backend's tensors, and that of its registers.
  const NumberFormat& storage() const { return assumptions().stored(dtype); }
  const NumberFormat& working() const { return assumptions().working(dtype); }
  /// The one that this step's result is rounded to.
  const NumberFormat& stored() const;
  bool is_narrow() const { return storage().precision < 24; }
  /// Narrow roundings are most of the error, and a failure will be judged again with care. So errors need
  /// neither the digits nor the range of f64.
  bool errors_fit_f32() const;
  /// The dtype for the members' errors in that result.
  DType member_dtype(const Tensor& value) const;

  const Arrays& arrays() const { return state->arrays; }
  const Assumptions& assumptions() const { return state->assumptions; }
  bool carries() const { return bounds || members; }
};

struct Step : StepContext {
  const Primitive& primitive;
  std::span<const Estimate> operands;
  const TensorType& type;

  bool is_certain() const;
  bool is_noiseless() const;
  /// The channels that the result needs.
  std::vector<int> channels() const;
  std::vector<Tensor> values() const;

  /// The primitive on `tensors`, with floats in f64.
  Tensor apply(const std::vector<Tensor>& tensors) const;
  /// The primitive with `pick(operand)` in place of each floating-point operand; zeros if that is empty.
  Tensor apply_to(const std::function<std::optional<Tensor>(const Estimate&)>& pick) const;
  /// What a linear primitive makes of its operands' deviations in a channel.
  Tensor carried(int channel) const;
  /// As `apply`, but good enough to be the reference.
  Tensor reference(const std::vector<Tensor>& tensors) const;
};

/// The result of one node, which has a `role` if it is a step of a composite.
Estimate propagate(const StepContext& context, const Graph& graph, const Node& node,
                   const std::optional<RecipeRole>& role, std::span<const Estimate> operands);
/// `x`, after the backend may have put it into `format`. Nothing is added if it is there already.
Estimate held_in(const StepContext& context, const Estimate& x, const NumberFormat& format);
/// `x`, after the backend may have rounded it to `precision` once more or once less.
Estimate loosened(const StepContext& context, const Estimate& x, const NumberFormat& precision);

/// How far the backend may be from `x`, going by its worst case or else by a few members.
Tensor reach_of(const Estimate& x);

// What the rules are built from.

/// A block of a result in the making. A rule writes what the operands' errors amount to, and what the step
/// itself adds.
struct Tile {
  std::int64_t first, count;
  double *worst, *sigma;          ///< null unless bounds are wanted
  std::span<double*> deviations;  ///< in the order of the channels
  Block local_worst, local_sigma;
};
Estimate assemble(const StepContext& context, Tensor value, const std::vector<int>& channels,
                  const std::function<void(Tile&)>& fill);
/// `inherited` with the local errors that `fill` writes.
Estimate with_local(const StepContext& context, const Estimate& inherited,
                    const std::function<void(Tile&)>& fill);

// The rules, by family.
Estimate of_primitive(const Step& step);
Estimate of_composite(const StepContext& context, const Graph& graph, const Node& node,
                      std::span<const Estimate> operands);
/// `context` is the composite's. The operand of a constant is its value.
Estimate of_recipe_step(StepContext context, const RecipeRole& role, const Node& step,
                        std::span<const Estimate> operands);
Estimate converted(const Step& step, const primitive::Cast& cast);
Estimate pointwise(const Step& step);
Estimate linear_sum(const Step& step);
Estimate contraction(const Step& step);
/// Allows an addition the error of a product that started from the other operand, and hands on `open_sums`.
void follow_open_sums(const Step& step, Estimate& result);
/// A comparison, a step function, an index of an extreme, or integer work.
Estimate branch(const Step& step);
std::vector<Tensor> samples_of(const Step& step);
/// Whether a float that it gives may need rounding.
bool rounds(const Primitive& primitive);
/// Adds to a floating-point result what the alternatives of its discrete operands would do to it.
void add_jumps(const Step& step, Estimate& result);

/// The expected error of a sum in the order of its terms: the larger of the random walk over its prefixes and
/// the real drift of a running sum. For `Reduce`, `CumSum`, `MatMul` and `Conv`, on f64 operands.
Tensor ordered_sigma(const Step& step, std::span<const Tensor> operands);

/// A well-mixed function of both.
constexpr std::uint64_t mixed(std::uint64_t a, std::uint64_t b) {
  std::uint64_t x = (a ^ b) * 0x9e3779b97f4a7c15U + b;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

}  // namespace halfulp::checking
