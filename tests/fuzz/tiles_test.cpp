// Random graphs with their gradients, cut into tiles of a few elements.
#include <halfulp/ops.hpp>

#include "fuzz/case.hpp"
#include "kernels/tiled_program.hpp"
#include "support/tensors.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::test {
namespace {

/// Its outputs are "y" and the gradients.
Network with_gradients(const fuzzing::Case& drawn) {
  Tape tape = drawn.network.reopen();
  Symbols wrt;
  for (const NodeId id : drawn.variables()) wrt.push_back(drawn.graph().symbol(id));
  const Adjoints adjoints = tape.vjp(drawn.network["y"], tape.constant(drawn.cotangent()), wrt);
  for (std::size_t k = 0; k < wrt.size(); ++k) tape.output(adjoints.gradients()[k], "g" + std::to_string(k));
  return std::move(tape).seal();
}

/// False if a composite was left in it.
bool record(const Graph& graph, NodeId result, Program& program) {
  for (NodeId id = 0; id <= result; ++id) {
    const Node& node = graph.node(id);
    if (node.operation && node.operation->primitive() == nullptr) return false;
    Program::Step& step =
        program.steps.emplace_back(Program::Step{Program::Operand{}, node.operands, node.type});
    if (node.value) step.source = *node.value;
    if (node.operation) step.source = *node.operation->primitive();
  }
  return true;
}

TEST(Tiles, GiveTheBitsOfWholeTensors) {
  const DefaultFloatEnvironment environment;
  const kernels::Context context{kernels::resolve(Kernels::best)};
  std::int64_t programs = 0, runs = 0;
  const auto run = [&](const Program& program, std::span<const Tensor> operands) {
    ++runs;
    // These are graphs, whose steps each round, and not recipes.
    return step_through(program, operands,
                        [&](const Primitive& primitive, std::span<const Tensor> of, const TensorType& type) {
                          return kernels::evaluate(primitive, of, type, context);
                        });
  };
  for (std::int64_t number = 0; number < 700; ++number) {
    const fuzzing::Case drawn = fuzzing::generate(5, number, {}).value;
    const Network network = decompose(with_gradients(drawn));
    if (network.graph().size() > 600) continue;
    const halfulp::Run whole = network.forward(network.parameters());
    for (const std::string& name : network.graph().outputs()) {
      Program program;
      if (!record(network.graph(), network.graph().named(name), program)) continue;
      ++programs;
      const auto most = static_cast<double>(2 + number % 23);
      ASSERT_TRUE(same_bits(kernels::in_tiles(program, {}, context, run, most), whole.of(name)))
          << name << " in case " << number << "\n"
          << drawn.listing();
    }
  }
  EXPECT_GT(programs, 1000);
  EXPECT_GT(runs, 10 * programs);
}

TEST(Tiles, LeaveCheckTheBitsOfExact) {
  std::int64_t exact = 0;
  for (std::int64_t number = 0; number < 300; ++number) {
    const fuzzing::Case drawn = fuzzing::generate(6, number, {}).value;
    if (drawn.graph().size() > 100 || drawn.variables().empty()) continue;
    const halfulp::Run run = drawn.forward();
    NamedTensors dump{{"y", run.of("y")}};
    const Gradients gradients = run.vjp(drawn.network["y"], drawn.cotangent());
    for (const NodeId id : drawn.variables())
      dump.emplace("grad/" + std::string(drawn.graph().name_of(id)), gradients.of(drawn.graph().symbol(id)));
    CheckOptions options{.grad = "y", .cotangent = drawn.cotangent()};
    const auto whole = [&, options] {
      return check(drawn.network, drawn.network.parameters(), {}, dump, options);
    };
    options.largest_value = 8 + number % 23;
    const Report report = check(drawn.network, drawn.network.parameters(), {}, dump, options);
    for (const Finding& finding : report.findings) {
      // A recipe may declare a substitute, by which it is judged first.
      if (finding.verdict == Verdict::ok && whole().find(finding.name)->verdict == Verdict::ok) continue;
      ASSERT_TRUE(finding.verdict == Verdict::exact || finding.verdict == Verdict::inconclusive)
          << "case " << number << "\n"
          << drawn.listing() << report.text();
      exact += finding.verdict == Verdict::exact ? 1 : 0;
    }
  }
  EXPECT_GT(exact, 600);
}

}  // namespace
}  // namespace halfulp::test
