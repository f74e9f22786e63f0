#include "fuzz/schema.hpp"
#include "graph/recorder.hpp"
#include "python/records.hpp"

namespace halfulp::python {
namespace {

/// A `Draw` lives for one call, and Python may keep its handle for longer.
struct Lent {
  Draw* draw;
  Draw& operator*() const {
    if (draw == nullptr) throw UsageError("a draw serves only the call that it was given to");
    return *draw;
  }
};

Value call_back(const nb::object& record, Draw& draw) {
  const nb::gil_scoped_acquire gil;
  if (!gil.is_valid()) throw UsageError("an operation written in Python was called while Python was exiting");
  const nb::object lent = nb::cast(Lent{&draw});
  const std::shared_ptr<void> take_back(nullptr, [&lent](void*) { nb::cast<Lent&>(lent).draw = nullptr; });
  return nb::cast<Value>(record(lent));
}

/// The report as text and as a record.
nb::tuple run_fuzzer(const nb::dict& operations, std::uint64_t seed, std::int64_t first, std::int64_t cases,
                     const nb::bytes& out, const nb::dict& keywords) {
  FuzzOptions options{.seed = seed, .cases = cases, .first = first, .out = to_text(out)};
  options.execution = execution_from(keywords);
  for (const auto& [name, record] : operations) {
    options.operations.push_back(
        {nb::cast<std::string>(name),
         [function = shared_object(record)](Draw& draw) { return call_back(*function, draw); }});
  }
  const FuzzReport report = without_gil([&] { return fuzz(options); });
  return nb::make_tuple(report.text(), to_python(report, nb::dict()));
}

nb::tuple to_tuple(const FuzzCase& given) {
  return nb::make_tuple(given.network, to_dict(given.inputs), given.cotangent);
}

/// `run` gives tensors by name, None if it declines, or a failure's property and message.
BackendAnswer ask(nb::handle run, const FuzzCase& given) {
  const nb::gil_scoped_acquire gil;
  if (!gil.is_valid()) throw UsageError("a backend written in Python was called while Python was exiting");
  const nb::object answer = run(to_tuple(given), given.grad);
  if (answer.is_none()) return Unsupported();
  if (nb::isinstance<nb::dict>(answer)) return named_tensors(nb::cast<nb::dict>(answer));
  return BackendFailure{nb::cast<std::string>(answer[0]), nb::cast<std::string>(answer[1])};
}

/// The report as a record, and the smallest case of each failure. One thread, since there is one worker.
nb::tuple fuzz_backend(nb::handle run, std::uint64_t seed, std::int64_t first, std::int64_t cases,
                       bool gradients, const Profile& profile, const std::optional<Network>& network) {
  const FuzzBackend backend{.run = [run](const FuzzCase& given) { return ask(run, given); },
                            .profile = profile,
                            .gradients = gradients ? FuzzBackend::Gives::always : FuzzBackend::Gives::never,
                            .own_conventions = true};
  const FuzzReport report = without_gil([&] {
    return fuzz({.seed = seed,
                 .cases = cases,
                 .first = first,
                 .backend = backend,
                 .execution = {.threads = 1},
                 .network = network});
  });
  nb::list smallest;
  for (const FuzzFailure& failure : report.failures) smallest.append(to_tuple(*failure.smallest));
  return nb::make_tuple(to_python(report, nb::dict()), smallest);
}

}  // namespace

void bind_fuzzing(nb::module_& module) {
  nb::class_<Lent>(module, "Draw")
      .def("between",
           [](const Lent& lent, std::int64_t low, std::int64_t high) { return (*lent).between(low, high); })
      .def("floats", [](const Lent& lent, std::int64_t least_rank, double low, double high,
                        bool may_be_empty) { return (*lent).floats(least_rank, {low, high}, may_be_empty); })
      .def("of_type", [](const Lent& lent, DType dtype, const Shape& shape, double low, double high) {
        return (*lent).of_type({dtype, shape}, {low, high});
      });
  const nb::arg any;
  module.def("fuzz", &run_fuzzer)
      .def("fuzz_backend", &fuzz_backend, any, any, any, any, any, any, nb::arg().none())
      .def("fuzz_case",
           [](std::uint64_t seed, std::int64_t number) { return to_tuple(fuzz_case(seed, number)); })
      .def("apply_again", [](const Network& network, NodeId id, const Values& operands) {
        const auto& operation = network.graph().node(id).operation;
        if (!operation) throw UsageError("a leaf has no operation to apply");
        return Recorder::apply(operation, operands);
      });
}

}  // namespace halfulp::python
