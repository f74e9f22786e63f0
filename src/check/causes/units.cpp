// Runs the region on each matrix unit, in each way that libraries drive one. A small corner of the tensor
// refutes nearly all of them, and the rest are held to more of it.
#include "check/causes/units.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <halfulp/run.hpp>

#include "check/budget/arrays.hpp"
#include "check/causes/corner.hpp"
#include "check/hypotheses.hpp"
#include "check/regions/regions.hpp"
#include "emulated/emulated.hpp"
#include "emulated/units.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

using Machines = std::vector<Emulated>;

constexpr std::size_t most_nodes = 100;
/// For each size of corner: about a second. A unit takes some ten times the work of f64.
constexpr double most_work_of_a_corner = 1e8;
constexpr std::array<std::int64_t, 3> corner_sizes{64, 1 << 11, 1 << 16};
/// Each element that differs from ordinary arithmetic matches a unit by chance half of the time at most.
constexpr std::int64_t fewest_differences = 12;

bool has_product(const Node& node) {
  return std::ranges::any_of(primitives_of(*node.operation), [](auto* step) { return contracts(*step); });
}

/// The likeliest first, and of those that a factor fits, the narrowest format, and TF32 before f16.
Machines machines() {
  std::vector<emulated::UnitRow> rows(emulated::unit_rows().begin(), emulated::unit_rows().end());
  std::ranges::stable_sort(
      rows, {}, [](const auto& row) { return std::pair(row.operands.precision, -row.operands.bits); });
  Machines plain;
  for (std::size_t unit = 0; unit < emulated::unit_names.size(); ++unit)
    plain.push_back({.unit = static_cast<Emulated::Unit>(unit)});
  for (const emulated::UnitRow& row : rows) plain.push_back({.operands = row.operands, .unit = row.unit});

  Machines all = plain;
  const auto vary = [&](const Machines& from, const auto& change) {
    for (Emulated machine : Machines(from)) change(machine), all.push_back(machine);
  };
  vary(plain, [](Emulated& machine) { machine.restart = 128; });
  vary(plain, [](Emulated& machine) { machine.accumulator = f16; });
  vary(all, [](Emulated& machine) { machine.addend = Emulated::Addend::first; });
  for (const int ways : {2, 4, 8, 16, 3})
    vary(plain, [&](Emulated& machine) { machine.order = Emulated::Order::split_k, machine.ways = ways; });
  return all;
}

/// Of about `size` elements, and as near to a square in the last two axes as may be.
Shape corner_shape(const Shape& whole, std::int64_t size) {
  Shape shape(whole.size(), 1);
  const auto grow = [&](std::size_t axis) {
    if (shape[axis] == whole[axis] || element_count(shape) >= size) return false;
    shape[axis] = std::min(2 * shape[axis], whole[axis]);
    return true;
  };
  for (const std::size_t last : {std::min<std::size_t>(2, whole.size()), whole.size()}) {
    for (bool grew = true; grew;) {
      grew = false;
      for (std::size_t axis = whole.size(); axis-- > whole.size() - last;) grew = grow(axis) || grew;
    }
  }
  return shape;
}

class Corner {
 public:
  Corner(const Report::Region& region, std::int64_t size, bool fuses, const Execution& execution)
      : got_(part_of(region.got, Box::of(corner_shape(region.got.shape(), size)))),
        network_(corner_of(region, got_.shape(), fuses)),
        execution_{.kernels = execution.kernels, .progress = execution.progress} {
    const std::vector<bool> needed = graph().needed_for(std::array{graph().named(region.output)});
    for (NodeId id = 0; id < graph().size(); ++id) work_ += needed[id] ? work_of(graph(), id) : 0;
  }

  std::int64_t size() const { return got_.size(); }
  std::size_t affordable_runs() const {
    return static_cast<std::size_t>(most_work_of_a_corner / std::max(work_, 1.0));
  }

  /// All of them, if the machine refuses the formats.
  std::int64_t differences(const Numerics& numerics) const {
    try {
      const Run run = network_.interpret({.roots = network_.outputs(), .numerics = numerics},
                                         network_.parameters(), {}, execution_);
      const std::vector<double> made = run.of(network_.outputs()[0]).values(), got = got_.values();
      std::int64_t count = 0;
      for (std::size_t i = 0; i < got.size(); ++i)
        count += made[i] == got[i] || (std::isnan(made[i]) && std::isnan(got[i])) ? 0 : 1;
      return count;
    } catch (const ValueError&) {
      return size();
    }
  }

  /// Whether sums that need no unit would give nearly the same from the machine's factors.
  bool is_ordinary(const Emulated& machine) const {
    return std::ranges::any_of(std::array{f32, f64}, [&](DType accumulator) {
      const Emulated plain{
          .operands = machine.operands, .accumulator = accumulator, .addend = machine.addend};
      return differences(plain) < fewest_differences;
    });
  }

  /// The narrowest dtype from which a product takes its factors.
  std::string_view format_of_factors() const {
    DType narrowest = f32;
    for (NodeId id = 0; id < graph().size(); ++id) {
      const Node& node = graph().node(id);
      if (node.operation && has_product(node) && is_floating(graph().node(node.operands[0]).type.dtype))
        narrowest = coarser(narrowest, graph().node(node.operands[0]).type.dtype);
    }
    return name_of(narrowest);
  }

 private:
  const Graph& graph() const { return network_.graph(); }

  Tensor got_;
  Network network_;
  Execution execution_;
  double work_ = 0;
};

/// "an h100 or a b200": the first machine's unit, and those that do as well under its settings.
std::string units_text(const Machines& machines) {
  const auto settings_of = [](Emulated machine) {
    return machine.unit.reset(), emulated::to_string(machine);
  };
  std::vector<std::string> names;
  for (const Emulated& machine : machines) {
    if (settings_of(machine) != settings_of(machines[0])) continue;
    const std::string_view name = emulated::name_of(*machine.unit);
    // As the letters are spoken.
    names.push_back(fmt::format("{} {}", name.find_first_of("ahm") == 0 ? "an" : "a", name));
  }
  return fmt::format("{}", fmt::join(names, " or "));
}

std::optional<Finding::Explanation> unit_of(const Report::Region& region, bool fuses,
                                            const Execution& execution) {
  Machines left = machines();
  std::optional<Corner> corner;
  for (const std::int64_t size : corner_sizes) {
    if (corner && corner->size() == region.got.size()) break;
    Corner larger(region, size, fuses, execution);
    if (corner ? larger.affordable_runs() < left.size() : larger.affordable_runs() == 0) break;
    left.resize(std::min(left.size(), larger.affordable_runs()));
    std::erase_if(left, [&](const Emulated& machine) { return larger.differences(machine) > 0; });
    if (left.empty()) return {};
    corner = std::move(larger);
  }
  if (!corner || corner->is_ordinary(left[0])) return {};
  const Emulated& machine = left[0];
  // One run of the whole costs about what judging it did.
  if (corner->size() < region.got.size() &&
      Corner(region, region.got.size(), fuses, execution).differences(machine) > 0)
    return {};
  return Finding::Explanation{
      "matrix-unit",
      fmt::format("these are the bits of {} in {}{}: {}", units_text(left),
                  machine.operands ? machine.operands->names.own : corner->format_of_factors(),
                  fuses ? ", with the addition inside the product" : "", emulated::to_string(machine)),
      {},
      1};
}

}  // namespace

bool may_show_unit(const Subject& subject, const Claim& claim) {
  const Graph& graph = subject.graph();
  if (!is_floating(claim.dtype) || claim.dtype == f64 || !subject.has_shape(claim) ||
      element_count(claim.tensor.type.shape) < fewest_differences)
    return false;
  const std::vector<NodeId> nodes = subject.region_of({claim.node}, 4 * most_nodes).inside;
  return nodes.size() <= most_nodes &&
         std::ranges::any_of(nodes, [&](NodeId id) { return has_product(graph.node(id)); });
}

bool passes_may_show_unit(const Subject& subject, const Claim& claim, const Profile& profile) {
  if (claim.dtype != f32 || subject.is_deep(claim.node) || !may_show_unit(subject, claim)) return false;
  const Emulated& machine = profile.data().assumptions.machine;
  const auto is_short = [&](NodeId id) {
    constexpr std::int64_t sampled = 64;
    const Tensor x = subject.boundary_value(id);
    if (!is_floating(x.dtype()) || x.size() < sampled) return false;
    return std::ranges::all_of(part_of(x, Box::of(corner_shape(x.shape(), sampled))).values(),
                               [](double a) { return holds(NumberFormat::tf32, a); });
  };
  return machine.unit || machine.operands ||
         std::ranges::count_if(subject.region_of({claim.node}).boundary, is_short) >= 2;
}

std::optional<Finding::Explanation> unit_behind(const Subject& subject, const Claim& claim,
                                                const Execution& execution) {
  const std::shared_ptr<const Report::Region> region = extract_region(subject, claim);
  const std::optional<Finding::Explanation> found = unit_of(*region, false, execution);
  return found || !can_fuse(*region) ? found : unit_of(*region, true, execution);
}

}  // namespace halfulp::checking
