#include <array>
#include <bit>
#include <mutex>

#include <nanobind/stl/pair.h>

#include "io/tensor_file.hpp"
#include "python/binding.hpp"
#include "python/progress.hpp"
#include "tensor/mapping.hpp"
#include "train/exact_sums.hpp"
#include "train/state.hpp"

namespace halfulp::python {
namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;
using train::State;

/// An `Optimizer` that nanobind does not take apart.
struct ChosenOptimizer {
  Optimizer optimizer;
};

template <class Kind>
ChosenOptimizer adam(double rate, double beta1, double beta2, double eps, double weight_decay) {
  return {Kind{rate, beta1, beta2, eps, weight_decay}};
}

State stepped(const State& state, const ChosenOptimizer& chosen, const nb::dict& gradients,
              const nb::dict& keywords) {
  const NamedTensors named = named_tensors(gradients);
  const Execution execution = execution_from(keywords);
  const ShownCall shown("stepping");
  return without_gil([&] { return train::stepped(state, chosen.optimizer, named, execution); });
}

void bind_state(nb::module_& module) {
  const nb::class_<ChosenOptimizer> handle(module, "Optimizer");
  module.def("adam", &adam<Adam>).def("adamw", &adam<AdamW>);
  module.def("sgd", [](double rate, double momentum, double weight_decay, bool nesterov) {
    return ChosenOptimizer{Sgd{rate, momentum, weight_decay, nesterov}};
  });
  nb::class_<State>(module, "TrainingState")
      .def("__init__",
           [](State* self, const nb::dict& parameters, const nb::dict& moments, std::int64_t steps) {
             new (self) State{named_tensors(parameters), named_tensors(moments), steps};
           })
      .def_prop_ro("parameters", [](const State& state) { return to_dict(state.parameters); })
      .def_prop_ro("moments", [](const State& state) { return to_dict(state.moments); })
      .def_ro("steps", &State::steps)
      .def("stepped", &stepped)
      .def("save", [](const State& state, const nb::bytes& path) {
        const std::string name = to_text(path);
        without_gil([&] { train::save_checkpoint(name, state); });
      });
  module.def("load_checkpoint", [](const nb::bytes& path, const Network& network) {
    const std::string name = to_text(path);
    return without_gil([&] { return train::load_checkpoint(name, network); });
  });
  module.def("digest", [](const nb::dict& parameters) {
    const NamedTensors named = named_tensors(parameters);
    return without_gil([&] { return train::digest(named); });
  });
}

void bind_stored_tensors(nb::module_& module) {
  module.def("tensors_to_bytes", [](const nb::dict& tensors) {
    const NamedTensors named = named_tensors(tensors);
    io::StringSink sink;
    without_gil([&] {
      io::write_safetensors(sink, named);
      for (const auto& each : named) require_unchanged(each.second);
    });
    return to_bytes(sink.content);
  });
  module.def("tensors_from_bytes", [](const nb::bytes& content) {
    const io::Bytes bytes = io::bytes_of(to_text(content), "<pickle>");
    return to_dict(without_gil([&] { return io::parse_safetensors(bytes).read_all(); }));
  });
}

/// Sums by position, whose names Python matches. It works without the GIL, and so has a lock of its own.
class Accumulator {
 public:
  Accumulator(const std::vector<DType>& dtypes, const std::vector<Shape>& shapes) {
    for (std::size_t k = 0; k < dtypes.size(); ++k) types_.push_back({dtypes[k], shapes.at(k)});
    sums_ = without_gil([&] { return train::empty_sums(types_); });
  }

  /// Of the types that it was made for.
  void add(std::vector<Tensor> terms) {
    // A mapped file that changed halfway would leave some sums with the term, and the rest without.
    for (Tensor& term : terms) term = unmapped(term);
    const std::scoped_lock lock(mutex_);
    count_ = train::total_count(count_, 1);
    for (std::size_t k = 0; k < sums_.size(); ++k) train::add(sums_[k], terms[k]);
  }

  /// Of the same types. It may be this one.
  void merge(const Accumulator& other) {
    const std::scoped_lock lock(mutex_, other.mutex_);
    count_ = train::total_count(count_, other.count_);
    for (std::size_t k = 0; k < sums_.size(); ++k) train::merge(sums_[k], other.sums_[k], types_[k].dtype);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    for (train::Sums& sums : sums_) sums.assign(sums.size(), 0);
    count_ = 0;
  }

  std::int64_t count() const {
    const std::scoped_lock lock(mutex_);
    return count_;
  }

  std::size_t nbytes() const {
    const std::scoped_lock lock(mutex_);
    std::size_t bytes = 0;
    for (const train::Sums& sums : sums_) bytes += std::span(sums).size_bytes();
    return bytes;
  }

  std::vector<Tensor> rounded(bool is_mean) const {
    const std::scoped_lock lock(mutex_);
    const std::int64_t divisor = is_mean ? train::mean_divisor(count_) : 1;
    std::vector<Tensor> results;
    results.reserve(sums_.size());
    for (std::size_t k = 0; k < sums_.size(); ++k)
      results.push_back(train::quotients(sums_[k], types_[k], divisor));
    return results;
  }

  /// The count, and the sums if there are terms.
  std::pair<std::int64_t, std::string> pack() const {
    const std::scoped_lock lock(mutex_);
    std::string bytes;
    for (std::size_t k = 0; k < sums_.size() && count_ > 0; ++k)
      train::pack(sums_[k], types_[k].dtype, bytes);
    return {count_, std::move(bytes)};
  }

  /// Of a new accumulator, which is of no use if this fails.
  bool unpack(std::int64_t count, std::string_view bytes) {
    count_ = count;
    for (std::size_t k = 0; k < sums_.size() && count > 0; ++k) {
      if (!train::unpack(sums_[k], types_[k].dtype, count, bytes)) return false;
    }
    return count >= 0 && bytes.empty();
  }

 private:
  std::vector<TensorType> types_;
  std::vector<train::Sums> sums_;
  std::int64_t count_ = 0;
  mutable std::recursive_mutex mutex_;
};

void bind_accumulator(nb::module_& module) {
  nb::class_<Accumulator>(module, "Accumulator")
      .def(nb::init<const std::vector<DType>&, const std::vector<Shape>&>())
      .def("add", &Accumulator::add, Released())
      .def("merge", &Accumulator::merge, Released())
      .def("clear", &Accumulator::clear, Released())
      .def("count", &Accumulator::count, Released())
      .def("nbytes", &Accumulator::nbytes, Released())
      .def("rounded", &Accumulator::rounded, Released())
      .def("pack",
           [](const Accumulator& self) {
             const auto [count, bytes] = without_gil([&] { return self.pack(); });
             return nb::make_tuple(count, to_bytes(bytes));
           })
      .def("unpack", [](Accumulator& self, std::int64_t count, const nb::bytes& content) {
        const std::string_view bytes(content.c_str(), content.size());
        return without_gil([&] { return self.unpack(count, bytes); });
      });
}

void bind_seed(nb::module_& module) {
  // A seed is its Philox key and nothing else.
  using Key = std::array<std::uint64_t, 2>;
  nb::class_<Seed>(module, "Seed")
      .def(nb::init<std::uint64_t>())
      .def_static("of_key", [](std::uint64_t first,
                               std::uint64_t second) { return std::bit_cast<Seed>(Key{first, second}); })
      .def_prop_ro("key",
                   [](const Seed& seed) {
                     const auto key = std::bit_cast<Key>(seed);
                     return std::pair(key[0], key[1]);
                   })
      .def("fork", nb::overload_cast<std::uint64_t>(&Seed::fork, nb::const_))
      .def("fork", [](const Seed& seed, const nb::bytes& name) { return seed.fork(to_text(name)); })
      .def("uniform", &Seed::uniform, Released())
      .def("normal", &Seed::normal, Released())
      .def("kaiming_uniform", &Seed::kaiming_uniform, Released())
      .def("xavier_uniform", &Seed::xavier_uniform, Released())
      .def("dropout_mask", &Seed::dropout_mask, Released())
      .def("permutation", &Seed::permutation, Released());
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_state(module);
  bind_stored_tensors(module);
  bind_accumulator(module);
  bind_seed(module);
}

}  // namespace halfulp::python
