// What an importer that is written in Python needs of the library, and gives to it.
#include "python/lending.hpp"

#include <algorithm>

#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>

#include "onnx/import/known_values.hpp"
#include "tensor/text.hpp"

namespace halfulp::python {
namespace {

class Known {
 public:
  Known(Tape& tape, const nb::dict& given) : tape_(tape), given_(named_tensors(given)) {}

  onnx::KnownValues& values() { return values_; }

  /// Whether it is on this tape, and no input or parameter reaches it.
  bool is_constant(const Value& value) {
    const Graph& graph = tape_.graph();
    NodeId id = 0;
    try {
      id = graph.id_of(value);
    } catch (const NameError&) {
      return false;
    }
    while (constant_.size() <= id) {
      const Node& node = graph.node(static_cast<NodeId>(constant_.size()));
      const bool is_given = node.kind == Node::Kind::input || node.kind == Node::Kind::parameter;
      constant_.push_back(!is_given &&
                          std::ranges::all_of(node.operands, [&](NodeId each) { return constant_[each]; }));
    }
    return constant_[id];
  }

 private:
  Tape& tape_;
  NamedTensors given_;
  onnx::KnownValues values_{tape_, given_};
  std::vector<bool> constant_;
};

template <class Work>
auto in_python(Caller caller, const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    const nb::module_ errors = nb::module_::import_("halfulp.errors");
    if (caller == Caller::python || !error.matches(errors.attr("Error"))) throw;
    const std::string message =
        to_text(nb::cast<nb::bytes>(nb::str(error.value()).attr("encode")("utf-8", "backslashreplace")));
    // These two mean that other inputs may do.
    if (error.matches(errors.attr("UsageError"))) throw UsageError(message);
    if (error.matches(errors.attr("ShapeError"))) throw ShapeError(message);
    throw Error(message);
  }
}

/// `importer` is an `Importer` of halfulp/lending.py.
Model model_of(nb::handle importer, Caller caller) {
  std::vector<Model::Input> inputs;
  for (const nb::handle each : importer.attr("declared")()) {
    inputs.push_back({nb::cast<std::string>(each[0]), nb::cast<DType>(each[1]), nb::cast<Shape>(each[2]),
                      nb::cast<std::vector<std::string>>(each[3])});
  }
  const auto import = [held = shared_object(importer), caller](const NamedTensors& given,
                                                               const BindOptions& options) {
    return in_python(caller, [&] {
      const nb::object made =
          held->attr("lend")(to_dict(given), options.dimensions, options.conventions.zero_annihilates);
      return onnx::Imported{nb::cast<Network>(made[0]), nb::cast<std::vector<std::string>>(made[1]), {}};
    });
  };
  return io::lent_model(std::move(inputs), nb::cast<std::vector<std::string>>(importer.attr("outputs")),
                        import);
}

}  // namespace

io::StableHloReader stablehlo_reader(Caller caller) {
  return [caller](const io::Bytes& bytes) {
    return in_python(caller, [&] {
      const nb::object read = nb::module_::import_("halfulp.xla.stablehlo").attr("read");
      return model_of(read(to_bytes(bytes.text()), in_quotes(bytes.path)), caller);
    });
  };
}

void bind_lending(nb::module_& module) {
  nb::class_<Known>(module, "KnownValues")
      .def(nb::init<Tape&, const nb::dict&>(), nb::keep_alive<1, 2>())
      .def("is_constant", &Known::is_constant)
      .def("of", [](Known& known, const Value& value,
                    const std::string& decider) { return known.values().of(value, decider); })
      .def("consulted", [](Known& known) { return known.values().consulted(); })
      .def("guarded", [](Known& known, const Value& value) { return known.values().guarded(value); });
  module.def("lent_model", [](nb::handle importer) { return model_of(importer, Caller::python); });
}

}  // namespace halfulp::python
