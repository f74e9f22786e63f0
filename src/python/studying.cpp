#include <array>
#include <cmath>

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include <halfulp/study.hpp>

#include "emulated/emulated.hpp"
#include "python/numerics.hpp"
#include "python/records.hpp"
#include "study/difference.hpp"
#include "study/reference.hpp"
#include "study/report.hpp"
#include "study/schema.hpp"

namespace halfulp::python {
namespace {

using study::Study;
using Names = std::vector<std::string>;

/// `grid` has pairs of a name and either numerics, settings, or the name of a standard arithmetic.
Study measure(const Network& network, const Parameters& parameters, nb::handle feeds, const nb::list& grid,
              const std::string& grad, const Names& wrt, const std::optional<Tensor>& cotangent,
              const nb::dict& keywords) {
  study::Options options{
      .grad = grad, .wrt = wrt, .cotangent = cotangent, .execution = execution_from(keywords)};
  for (const nb::handle pair : grid) {
    const nb::object given = pair[1];
    options.grid.push_back(
        {nb::cast<std::string>(pair[0]), nb::isinstance<Chosen>(given)
                                             ? nb::cast<Chosen>(given).numerics
                                             : study::numerics_for(network, nb::cast<std::string>(given))});
  }
  const Feeds fed = bindings_in(network.graph(), feeds);
  return without_gil([&] { return study::measure(network, parameters, fed, options); });
}

/// The number of elements that differ, that of lone NaNs, the largest distance and the relative one.
auto difference(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type())
    throw ShapeError(to_string(a.type()) + " is compared with " + to_string(b.type()));
  const nb::gil_scoped_release released;
  const study::Difference found = study::difference_of(a, b);
  const kernels::Context context{kernels::resolve(Kernels::best)};
  const double relative = found.different == 0 ? 0 : study::relative_error(b, a, -HUGE_VAL, context);
  return std::tuple(found.different, found.lone_nans, found.distance, relative);
}

/// A pickle holds the fields in their order, and an arithmetic as the name of its numerics and its settings.
using ArithmeticState = std::tuple<std::string, std::string, std::string, Names>;
using RowState =
    std::tuple<std::string, std::string, DType, Shape, bool, bool, std::vector<std::array<double, 4>>, Names>;
using StudyState = std::tuple<std::string, std::vector<ArithmeticState>, std::vector<RowState>>;

StudyState state_of(const Study& study) {
  std::vector<ArithmeticState> arithmetics;
  arithmetics.reserve(study.arithmetics.size());
  for (const study::Arithmetic& each : study.arithmetics)
    arithmetics.emplace_back(each.name, name_of(each.numerics), study::settings_of(each), each.also);
  std::vector<RowState> rows;
  for (const auto& [name, operation, type, is_result, is_backward, under, names] : study.rows) {
    std::vector<std::array<double, 4>> figures;
    figures.reserve(under.size());
    for (const auto& [error, bits, local, amplification] : under)
      figures.push_back({error, bits, local, amplification});
    rows.emplace_back(name, operation, type.dtype, type.shape, is_result, is_backward, figures, names);
  }
  return {study.reference, arithmetics, rows};
}

void restore(Study& made, const StudyState& state) {
  const auto& [reference, arithmetics, rows] = state;
  Study study{reference};
  for (const auto& [name, numerics, settings, also] : arithmetics)
    study.arithmetics.push_back(
        {name, settings.empty() ? numerics_named(numerics) : emulated::parse(settings), also});
  for (const auto& [name, operation, dtype, shape, is_result, is_backward, figures, names] : rows) {
    study.rows.push_back({name, operation, {dtype, shape}, is_result, is_backward, {}, names});
    for (const auto& [error, bits, local, amplification] : figures)
      study.rows.back().under.push_back({error, bits, local, amplification});
  }
  new (&made) Study(std::move(study));
}

}  // namespace

void bind_studying(nb::module_& module) {
  nb::class_<Study>(module, "Study")
      .def("record", [](const Study& self,
                        const nb::dict& classes) { return to_python(study::summary_of(self), classes); })
      .def("text", &Study::text)
      .def("json", &Study::json)
      .def("html", &Study::html)
      .def("__getstate__", &state_of)
      .def("__setstate__", &restore);
  const nb::arg any;
  module.def("study", &measure, any, any, any, any, any, any, nb::arg().none(), any);
  module.def("difference", &difference);
}

}  // namespace halfulp::python
