#include <halfulp/check.hpp>

#include "python/binding.hpp"

namespace halfulp::python {
namespace {

/// The fields of Python's `Finding`.
nb::dict describe_finding(const Finding& finding) {
  nb::dict fields;
  fields["name"] = finding.name;
  fields["node"] = finding.node;
  fields["operation"] = finding.operation;
  fields["verdict"] = name_of(finding.verdict);
  fields["reason"] = finding.reason;
  fields["statistical"] = finding.statistical;
  fields["budget_used"] = finding.budget_used;
  fields["local_error"] = finding.local_error;
  fields["inherited_error"] = finding.inherited_error;
  fields["total_error"] = finding.total_error;
  fields["worst"] = nb::none();
  if (const auto& worst = finding.worst) {
    fields["worst"] =
        nb::make_tuple(worst->index, worst->got, worst->expected, worst->error_ulps, worst->budget_ulps);
  }
  nb::dict explanations;
  for (const auto& [hypothesis, description] : finding.explanations)
    explanations[nb::cast(hypothesis)] = description;
  fields["explanations"] = explanations;
  return fields;
}

Report judge(const Network& network, const Parameters& parameters, nb::handle feeds, const nb::dict& against,
             const std::optional<std::string>& grad, const std::optional<Tensor>& cotangent,
             const Profile& profile, bool diagnose, std::uint64_t seed, const nb::dict& keywords) {
  const Feeds fed = bindings_in(network.graph(), feeds);
  const NamedTensors supplied = named_tensors(against);
  const CheckOptions options{.grad = grad,
                             .profile = profile,
                             .diagnose = diagnose,
                             .seed = seed,
                             .execution = execution_from(keywords),
                             .cotangent = cotangent};
  return without_gil([&] { return check(network, parameters, fed, supplied, options); });
}

}  // namespace

void bind_judging(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def_static("load", [](const nb::bytes& name) { return Profile::load(to_text(name)); })
      .def_static("from_json", &Profile::from_json);
  nb::class_<Report>(module, "Report")
      .def_prop_ro("verdict", [](const Report& report) { return name_of(report.verdict); })
      .def_ro("first_bad", &Report::first_bad)
      .def_ro("unchecked", &Report::unchecked)
      .def_ro("unknown", &Report::unknown)
      .def_ro("warnings", &Report::warnings)
      .def("findings",
           [](const Report& report) {
             nb::list findings;
             for (const Finding& finding : report.findings) findings.append(describe_finding(finding));
             return findings;
           })
      .def("text", &Report::text)
      .def("json", &Report::json)
      .def("html", &Report::html)
      .def("write_reproducer",
           [](const Report& report, const nb::bytes& folder) { report.write_reproducer(to_text(folder)); });
  const nb::arg any;
  module.def("check", &judge, any, any, any, any, nb::arg().none(), nb::arg().none(), any, any, any, any);
}

}  // namespace halfulp::python
