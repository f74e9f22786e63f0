#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <halfulp/dump.hpp>
#include <halfulp/network.hpp>

// Judges another backend's tensors, with no tolerance to choose. docs/check.md gives the method.
namespace halfulp {

/// From best to worst.
enum class Verdict : std::uint8_t {
  exact,         ///< the bits of `exact`, from the same values at the start of the region
  ok,            ///< inside the budget, and of the expected size
  inconclusive,  ///< the budget is too wide to say, or nothing was compared
  imprecise,     ///< more error than honest rounding makes
  wrong,         ///< another function, or more than any rounding can do
};
std::string_view name_of(Verdict verdict);
constexpr bool is_fault(Verdict verdict) { return verdict >= Verdict::imprecise; }

/// The arithmetic that a backend is allowed. Immutable.
class Profile {
 public:
  /// IEEE arithmetic in any order, with f32 sums for narrower floats.
  Profile();
  /// One of `built_in`, or else the path of a JSON file.
  static Profile load(const std::string& name_or_path);
  static Profile from_json(std::string_view text);
  static std::vector<std::string> built_in();

  const std::string& name() const;

  struct Data;
  const Data& data() const { return *data_; }

 private:
  explicit Profile(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  std::shared_ptr<const Data> data_;
};

/// The least that is demanded in bf16, f16 and fp8.
enum class Precision : std::uint8_t {
  eager,  ///< each step of the textbook formula may be rounded to the dtype
  fused,  ///< f32 inside, but for the factors of matrix products, and rounded once
};

/// Pairs of a name in a dump and the model's name for it, such as "blk.*.out" and "layers.*.mlp". An empty
/// second name leaves the tensor out. docs/check.md has the patterns.
using Renames = std::vector<std::pair<std::string, std::string>>;
/// From a JSON object.
Renames load_renames(const std::string& path);

struct CheckOptions {
  /// The value whose gradients the tensors named grad/<name> are.
  std::optional<std::string> grad;
  Profile profile;
  /// Whether to look for the cause of a failure.
  bool diagnose = true;
  /// Of the ensemble that judges deep regions.
  std::uint64_t seed = 0;
  Execution execution;
  /// The seed of those gradients. Needed if `grad` has more than one element.
  std::optional<Tensor> cotangent;
  Precision precision = Precision::eager;
  Renames rename;
  /// Whether a missing or extra unit axis is a fault, as it is in the result of a kernel.
  bool exact_shapes = false;
  /// Values, by the model's names, that are not to be compared. Nor are the gradients by them.
  std::vector<std::string> left_out;
  /// A value of more elements is worked on in tiles. The memory in use is about 600 bytes times this.
  std::int64_t largest_value = 1 << 20;
  /// Spreads the regions over other threads or machines. It starts `judge_job(job)` somewhere, and gives a
  /// function that waits for the result. The report is the same without it.
  std::function<std::function<std::string()>(std::string job)> executor;
};

/// What `check` found in one tensor. Its region is what lies between it and the supplied tensors before it.
struct Finding {
  std::string name;
  /// The model's node that made it, and that node's operator.
  std::string node, operation;
  TensorType type;
  Verdict verdict = Verdict::inconclusive;
  /// Why, in a sentence. May be empty for a pass.
  std::string reason;
  /// Judged by the ensemble, which gives no worst case.
  bool statistical = false;
  /// How many of the model's nodes the region holds.
  std::int64_t region_size = 0;

  /// The element that takes most of its budget. ULPs are those of the expected value.
  struct Element {
    Shape index;
    double got = 0, expected = 0;
    double error_ulps = 0;      ///< made in the region
    double budget_ulps = 0;     ///< the most that would pass
    double inherited_ulps = 0;  ///< what the errors in the region's inputs amount to here
  };
  std::optional<Element> worst;

  /// The error over the most that would pass: above 1 is a fault.
  double budget_used = 0;
  /// The root mean square of the error over the expected error.
  double rms_z = 0;
  /// Norms over the norm of the expected tensor: made in the region, brought into it, and both together.
  double local_error = 0, inherited_error = 0, total_error = 0;
  /// What a pass is worth: an error of this size, in that measure, would not have passed. At most 0.1 for a
  /// pass, unless the tensor is zero or one rounding is coarser. 0 for an intermediate that is `exact`.
  double smallest_visible = 0;
  /// Counts of local errors up to 1/2, 1, 2, 4, ... ULP. The last count holds all the rest.
  std::vector<std::int64_t> histogram;

  /// A cause that predicts the error.
  struct Explanation {
    std::string hypothesis, description;
    /// The fitted factor, if the cause has one.
    std::optional<double> figure;
    /// Of the squared error.
    double share = 0;
  };
  /// The best fit first. Empty if no known cause fits.
  std::vector<Explanation> explanations;
  /// Whether a cause was looked for. That is done for the first few faults only.
  bool is_diagnosed = false;

  /// Whether the backend computes this function, however precisely. Empty if that cannot be told.
  std::optional<bool> same_function;
  /// In bf16, f16 and fp8, where its noise lies: "fused", "between", "eager" or "worse than eager".
  std::string precision;
  /// The ends of that range, as `local_error` is measured: one rounding, and one at every step.
  double fused_error = 0, eager_error = 0;

  /// For a fault, where the error lies, by axis.
  std::string where;
  /// The same as a picture, with all axes but the last as its rows.
  struct Map {
    std::int64_t rows_per_cell = 1, columns_per_cell = 1;
    /// The error over the expected error.
    std::vector<std::vector<double>> cells;
  };
  Map map;
  /// Tensors inside the region. Supplied, they would sharpen the verdict.
  std::vector<std::string> sharpened_by;
};

struct Report {
  /// The worst of the findings.
  Verdict verdict = Verdict::inconclusive;
  /// The name of the first tensor at fault, in the order of computation.
  std::optional<std::string> first_bad;
  /// In the order of computation.
  std::vector<Finding> findings;
  /// Outputs, intermediates and requested gradients that were not supplied.
  std::vector<std::string> unchecked;
  /// Supplied names that the network lacks.
  std::vector<std::string> unknown;
  std::vector<std::string> warnings;
  std::string profile;

  /// Null if no such tensor was compared.
  const Finding* find(std::string_view name) const;

  /// For a terminal. With `every_tensor`, the table has the passes too.
  std::string text(bool every_tensor = false) const;
  std::string json() const;
  /// One page that loads nothing.
  std::string html(std::string_view title = {}) const;
  /// Writes the region of `first_bad` into a folder, as a model with its inputs and the right result.
  void write_reproducer(const std::string& folder) const;

  struct Region;
  std::shared_ptr<const Region> failing_region;
};

/// Judges the tensors in `against`, named as in the network: any of its values, and gradients. Each is judged
/// from the backend's own values before it, so an error is blamed where it arose.
Report check(const Network& network, const Parameters& parameters, const Feeds& feeds,
             const NamedTensors& against, const CheckOptions& options = {});
/// The same, holding each tensor only while it is needed. `with_dump` opens a file for it.
Report check_file(const Network& network, const Parameters& parameters, const Feeds& feeds,
                  TensorFile against, const CheckOptions& options = {});

/// What `CheckOptions::executor` runs. A job holds all that it needs, and is for this version alone.
std::string judge_job(std::string_view job);

}  // namespace halfulp
