#include <nanobind/stl/pair.h>

#include "check/names/dump.hpp"
#include "check/region.hpp"
#include "check/report/schema.hpp"
#include "io/model.hpp"
#include "io/request.hpp"
#include "python/records.hpp"

namespace halfulp::python {
namespace {

Renames renames_from(nb::handle rename) {
  return nb::isinstance<nb::bytes>(rename) ? load_renames(to_text(nb::cast<nb::bytes>(rename)))
                                           : nb::cast<Renames>(rename);
}

/// `submit` is None, or as `CheckOptions::executor` on bytes.
decltype(CheckOptions::executor) executor_from(nb::handle submit) {
  if (submit.is_none()) return {};
  return [submit](const std::string& job) {
    const nb::gil_scoped_acquire held;
    return [wait = shared_object(submit(to_bytes(job)))] {
      const nb::gil_scoped_acquire again;
      return to_text(nb::cast<nb::bytes>((*wait)()));
    };
  };
}

/// What `judge` would take for the backend's values, under the model's names. The gradients are not read.
nb::dict supplied_values(const Network& network, nb::handle against, nb::handle rename) {
  const CheckOptions options{.rename = renames_from(rename)};
  NamedTensors values;
  const auto read = [&](const TensorFile& given) {
    const checking::Dump dump(network.graph(), given, options);
    for (const auto& [name, entry] : dump.tensors().entries) {
      if (entry.is_supported && !name.starts_with(io::gradient_prefix)) values.emplace(name, entry.read());
    }
  };
  if (nb::isinstance<nb::dict>(against)) {
    read(TensorFile::of(named_tensors(nb::cast<nb::dict>(against))));
  } else {
    with_dump(to_text(nb::cast<nb::bytes>(against)), network.graph().outputs(), read);
  }
  return to_dict(values);
}

/// `against` is tensors by name, or the path of a dump.
Report judge(const Network& network, const Parameters& parameters, nb::handle feeds, nb::handle against,
             const std::optional<std::string>& grad, const std::optional<Tensor>& cotangent,
             const Profile& profile, bool fused, bool diagnose, std::uint64_t seed, nb::handle rename,
             bool exact_shapes, const std::vector<std::string>& left_out, nb::handle submit,
             const nb::dict& keywords) {
  const Feeds fed = bindings_in(network.graph(), feeds);
  const CheckOptions options{.grad = grad,
                             .profile = profile,
                             .diagnose = diagnose,
                             .seed = seed,
                             .execution = execution_from(keywords),
                             .cotangent = cotangent,
                             .precision = fused ? Precision::fused : Precision::eager,
                             .rename = renames_from(rename),
                             .exact_shapes = exact_shapes,
                             .left_out = left_out,
                             .executor = executor_from(submit)};
  if (nb::isinstance<nb::dict>(against)) {
    const NamedTensors supplied = named_tensors(nb::cast<nb::dict>(against));
    return without_gil([&] { return check(network, parameters, fed, supplied, options); });
  }
  const std::string path = to_text(nb::cast<nb::bytes>(against));
  const nb::gil_scoped_release released;
  Report report;
  with_dump(path, network.graph().outputs(),
            [&](const TensorFile& dump) { report = check_file(network, parameters, fed, dump, options); });
  return report;
}

void warn(Report& report, std::string warning, bool rules_out_pass) {
  report.warnings.insert(report.warnings.begin(), std::move(warning));
  if (rules_out_pass) report.verdict = std::max(report.verdict, Verdict::inconclusive);
}

/// So that the reproducer sees no later write to memory that was borrowed. A deep region may hold all of a
/// large model's weights, and is then dropped.
void copy_region(Report& report) {
  if (!report.failing_region) return;
  Report::Region region = *std::exchange(report.failing_region, nullptr);
  constexpr double most_bytes = 1 << 29;
  double bytes = 0;
  const Parameters weights = region.network.parameters();
  for (const Binding& weight : weights.field()) bytes += io::byte_count(weight.tensor.type());
  if (bytes > most_bytes) return;
  region.network = io::parse_network(io::bytes_of(io::network_to_string(region.network)));
  const auto copy = [](Tensor& tensor) {
    const Tensor dense = tensor.contiguous();
    tensor = Tensor::copy_of(dense.type(), {dense.data(), dense.size() * size_of(dense.dtype())});
  };
  for (auto& [name, tensor] : region.inputs) copy(tensor);
  copy(region.got);
  report.failing_region = std::make_shared<const Report::Region>(std::move(region));
}

std::vector<std::string> names_in_dump(const nb::bytes& path, const std::vector<std::string>& outputs) {
  std::vector<std::string> names;
  with_dump(to_text(path), outputs, [&](const TensorFile& dump) {
    for (const auto& entry : dump.entries) names.push_back(entry.first);
  });
  return names;
}

}  // namespace

void bind_judging(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def_static("load", [](const nb::bytes& name) { return Profile::load(to_text(name)); })
      .def_static("from_json", &Profile::from_json);
  nb::class_<Report>(module, "Report")
      .def("record", &to_python<Report>)
      .def("text", &Report::text)
      .def("json", &Report::json)
      .def("html", &Report::html)
      .def("warn", &warn)
      .def("copy_region", &copy_region)
      .def("write_reproducer",
           [](const Report& report, const nb::bytes& folder) { report.write_reproducer(to_text(folder)); });
  module.def("names_in_dump", &names_in_dump);
  const nb::arg any;
  module.def("check", &judge, any, any, any, any, nb::arg().none(), nb::arg().none(), any, any, any, any, any,
             any, any, nb::arg().none(), any);
  module.def("judge_job", [](const nb::bytes& job) {
    const std::string_view bytes(job.c_str(), job.size());
    return to_bytes(without_gil([&] { return judge_job(bytes); }));
  });
  module.def("supplied_values", &supplied_values);
}

}  // namespace halfulp::python
