// Prints one digest for each operation, over its values and gradients in many graphs, and one for a short
// training run. Given a file of them, it ends with status 1 unless every instruction set
// gives that file. The digests guard against change between builds and machines; other tests show that the
// bits are right.
#include <algorithm>
#include <future>
#include <iostream>
#include <map>
#include <sstream>

#include <halfulp/nn.hpp>
#include <halfulp/train.hpp>

#include "emulated/units.hpp"
#include "fuzz/case.hpp"
#include "fuzz/catalogue.hpp"
#include "io/file.hpp"
#include "surroundings.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

std::string line(std::string_view name, const std::string& digests) {
  return sha256(std::as_bytes(std::span(digests))).substr(0, 32) + " " + std::string(name) + "\n";
}

std::string digests_of(const fuzzing::Case& each, const Execution& execution) {
  const Run run = each.forward(execution);
  const Gradients gradients = run.vjp(each.network["y"], each.cotangent());
  std::string digests = sha256(run.of("y"));
  for (const NodeId id : each.variables()) digests += sha256(gradients.of(each.graph().symbol(id)));
  return digests;
}

/// The rows of `all` that surround pinned cases.
fuzzing::Catalogue surroundings_in(const fuzzing::Catalogue& all) {
  fuzzing::Catalogue around{all.small_floats};
  std::istringstream names{std::string(surroundings::operations)};
  for (std::string name; names >> name;) {
    const auto row = std::ranges::find(all.rows, name, &FuzzOperation::name);
    if (row == all.rows.end()) throw ValueError("the fuzzer has no row " + name);
    around.rows.push_back(*row);
  }
  return around;
}

std::string operations(const Execution& execution) {
  constexpr std::int64_t turns = 16;
  const fuzzing::Catalogue all =
      fuzzing::catalogue_with({std::begin(surroundings::small_floats), std::end(surroundings::small_floats)});
  const fuzzing::Catalogue around = surroundings_in(all);
  std::string lines;
  for (const FuzzOperation& row : all.rows) {
    // A row that surrounds no other takes the place after the last that does.
    const std::int64_t place =
        std::ranges::find(around.rows, row.name, &FuzzOperation::name) - around.rows.begin();
    std::string digests;
    for (std::int64_t turn = 0; turn < turns; ++turn) {
      const fuzzing::Random random(0, turn * std::ssize(around.rows) + place);
      digests += digests_of(fuzzing::generate_around(row, around, random, turn + place).value, execution);
    }
    lines += line(row.name, digests);
  }
  return lines;
}

/// A line for each format that `operations` never draws.
std::string other_formats(const Execution& execution) {
  std::string lines;
  for (const DType format : fuzzing::catalogue().small_floats) {
    if (std::ranges::count(surroundings::small_floats, format) > 0) continue;
    // Listed often enough to outweigh the common formats.
    const fuzzing::Catalogue around = surroundings_in(fuzzing::catalogue_with(std::vector(64, format)));
    std::string digests;
    for (std::int64_t place = 0; const FuzzOperation& row : around.rows) {
      digests += digests_of(fuzzing::generate_around(row, around, fuzzing::Random(0, place), place).value,
                            execution);
      ++place;
    }
    lines += line("(" + std::string(name_of(format)) + ")", digests);
  }
  return lines;
}

/// Large enough that the kernels share it between threads.
std::string training(const Execution& execution) {
  const Seed seed(1);
  Tape tape;
  const auto weight = [&](const std::string& name, const Shape& shape) {
    return tape.parameter(name, seed.fork(name).kaiming_uniform(shape));
  };
  const Value filter = weight("filter", {16, 3, 3, 3});
  const Value mixing = weight("mixing", {16, 16});
  const Value head = weight("head", {8, 16});
  const Value images = tape.constant(seed.normal({8, 3, 20, 20}));
  const Value features = max_pool(gelu(conv(images, filter)), {{2, 2}, {2, 2}});
  const Value tokens = layer_norm(transpose(reshape(features, {8, 16, -1})));
  const Value mixed = attention(linear(tokens, mixing), tokens, tokens, {.causal = true});
  const Value logits = linear(mean(tanh(mixed), 1), head);
  const Value loss = cross_entropy(logits, tape.constant(seed.permutation(8)));
  const Network network = std::move(tape).seal();

  Training state(network.parameters());
  for (int step = 0; step < 3; ++step) {
    const Run run = network.forward(state.parameters(), {}, Exact{}, execution);
    state = state.step(AdamW{}, run.backward(loss).parameters(), execution);
  }
  return line("(training)", digest(state.parameters()));
}

/// A line for each matrix unit, over a convolution, a product, attention and their gradients in each format.
std::string units(const Execution& execution) {
  const Seed seed(2);
  Tape tape;
  const auto weight = [&](const std::string& name, const Shape& shape) {
    return tape.parameter(name, seed.fork(name).kaiming_uniform(shape));
  };
  const Value images = tape.parameter("images", seed.normal({2, 5, 9, 9}));
  const Value features =
      conv(images, weight("filter", {12, 5, 3, 3}), {}, {.stride = {2, 1}, .pad_before = {1, 1}});
  const Value tokens = transpose(reshape(features, {2, 12, -1}));
  const Value queries = linear(tokens, weight("mixing", {12, 12}), tape.parameter("bias", seed.normal({12})));
  const Value loss = sum(attention(queries, tokens, tokens, {.causal = true}) * tokens);
  const Network network = std::move(tape).seal();

  std::map<Emulated::Unit, std::string> digests;
  for (const emulated::UnitRow& row : emulated::unit_rows()) {
    Emulated split{.operands = row.operands,
                   .order = Emulated::Order::split_k,
                   .ways = 2,
                   .unit = row.unit,
                   .addend = Emulated::Addend::first,
                   .restart = row.block,
                   .partials = bf16};
    if (row.accumulates_in(f16)) split.accumulator = f16;
    for (const Emulated& arithmetic : {Emulated{.operands = row.operands, .unit = row.unit}, split}) {
      const Run run = network.forward(network.parameters(), {}, arithmetic, execution);
      digests[row.unit] += sha256(run.of(loss)) + digest(run.backward(loss).parameters());
    }
  }
  std::string lines;
  for (const auto& [unit, each] : digests)
    lines += line("(unit " + std::string(emulated::name_of(unit)) + ")", each);
  return lines;
}

std::string all_digests(const Execution& execution) {
  return operations(execution) + training(execution) + other_formats(execution) + units(execution);
}

/// Each instruction set on 8 threads, and the best on one too. They run side by side.
bool all_give(std::string_view pinned) {
  std::vector<Execution> executions{{.threads = 1}};
  for (const Kernels kernels : available_kernels()) {
    if (kernels != Kernels::spec) executions.push_back({kernels, 8});
  }
  std::vector<std::future<std::string>> results;
  results.reserve(executions.size());
  for (const Execution& execution : executions)
    results.push_back(std::async(std::launch::async, all_digests, execution));

  bool same = true;
  for (std::size_t i = 0; i < executions.size(); ++i) {
    const std::string digests = results[i].get();
    std::cout << name_of(executions[i].kernels) << ", " << executions[i].threads
              << " threads: " << (digests == pinned ? "same" : "DIFFERENT") << '\n';
    same = same && digests == pinned;
    std::istringstream lines(digests);
    for (std::string each; std::getline(lines, each);) {
      if (pinned.find(each + "\n") == std::string_view::npos) std::cout << "  " << each << '\n';
    }
  }
  return same;
}

}  // namespace
}  // namespace halfulp

int main(int argc, char** argv) try {
  if (argc > 1) return halfulp::all_give(halfulp::io::read_file(argv[1]).text()) ? 0 : 1;
  std::cout << halfulp::all_digests({});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
