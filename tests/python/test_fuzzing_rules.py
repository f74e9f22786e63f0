"""`fuzz` on a backward that is written for PyTorch or JAX."""

from pathlib import Path

import jax
import jax.numpy as jnp
import jax_rules
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_rules
from torch.autograd.function import once_differentiable
from torch_rules import normal, rule

import halfulp
from halfulp.fuzzing.custom.jax_rules import COMPILER_OPTIONS

#: rule_campaigns.py has the time for all the libraries' rules.
SOME = ("embedding", "linear", "product")
PAIRS = {
    f"{module.__name__.removesuffix('_rules')}: {name}": (module, pair)
    for module in (torch_rules, jax_rules)
    for name, pair in (module.MUTANTS | module.LIBRARY).items()
    if name in module.MUTANTS or name.startswith(SOME)
}


@pytest.fixture(autouse=True)
def quick_compiler(monkeypatch):
    monkeypatch.setitem(COMPILER_OPTIONS, "xla_cpu_use_fusion_emitters", False)


def run_test(source, scope):
    scope = {"halfulp": halfulp, **scope}
    exec(source, scope)
    scope[source.removeprefix("def ").partition("(")[0]]()


def test_each_mutant_that_is_one_rule_is_here_for_both_frameworks():
    text = (Path(__file__).parents[2] / "fuzz/mutants.cpp").read_text()
    names = {
        line.split('"')[1]
        for line in text.splitlines()
        if line.startswith('      {"') and "ScanFault" not in line
    }
    assert names == torch_rules.MUTANTS.keys() == jax_rules.MUTANTS.keys()


@pytest.mark.campaign
@pytest.mark.parametrize("name", PAIRS)
def test_a_wrong_rule_is_shrunk_to_a_test_that_the_right_one_passes(name):
    module, (reference, right, rule, inputs, wrt) = PAIRS[name]
    if module is jax_rules and reference.__code__.co_argcount == 1:
        # Searching for shapes is slow there.
        inputs = jax_rules.normal(4, 6)
    is_second = "stops-gradients" in name
    settings = {"wrt": wrt, "second": is_second, "dtypes": "f32"}
    report = halfulp.fuzz(rule, reference, inputs, cases=1 if is_second else None, **settings)
    assert not report, report
    failure = report.failures[0]
    sizes = [np.prod(each.shape) for each in failure.inputs if hasattr(each, "shape")]
    assert max(sizes) <= 8, report

    scope = {**vars(module), module.__name__: module, "reference": reference}
    with pytest.raises(AssertionError) as raised:
        run_test(failure.test, scope | {"rule": rule})
    assert str(raised.value) == failure.message
    run_test(failure.test, scope | {"rule": right})
    report = halfulp.fuzz(
        right, reference, inputs, first=failure.number // 8 * 8, cases=failure.number % 8 + 1, **settings
    )
    assert report, report


def square(x):
    return x * x


class Square(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0]


@pytest.mark.parametrize(
    "given, spelt",
    [
        (Square, "Square"),
        (Square.apply, "Square.apply"),
        (lambda x: Square.apply(x), "lambda x: Square.apply(x)"),
    ],
)
def test_the_printed_test_names_things_as_the_caller_does(given, spelt, tmp_path):
    report = halfulp.fuzz(given, torch.square, cases=2, out=tmp_path)
    (failure,) = report.failures
    assert failure.message == "the gradient by x is 3 at [0, 0], but should be 2"
    assert f"assert_rule({spelt}, torch.square, (x,), [cotangent])" in repr(report)
    assert next(tmp_path.iterdir()).read_text().endswith(failure.test)
    with pytest.raises(AssertionError, match="should be 2"):
        run_test(failure.test, globals())


def test_a_campaign_is_seeded_and_each_case_can_be_replayed():
    clipped = rule(square, lambda g, y, x: 2 * g * x.clamp(-9, 9))
    first, again = (halfulp.fuzz(clipped, square, seed=3, cases=8) for _ in range(2))
    assert not first and repr(first) == repr(again)
    alone = halfulp.fuzz(clipped, square, seed=3, first=first.failures[0].number, cases=1)
    assert alone.failures[0].test == first.failures[0].test


@pytest.mark.parametrize("factor", [2, 3])
def test_an_operator_that_leaves_pytorch(factor):
    @torch.library.custom_op(f"fuzzed::square_{factor}", mutates_args=())
    def operator(x: torch.Tensor, scale: float = 0.5) -> torch.Tensor:
        return torch.as_tensor(scale * x.numpy(force=True) ** 2)

    def save(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    operator.register_autograd(
        lambda ctx, g: (factor / 2 * g * ctx.saved_tensors[0], None), setup_context=save
    )
    for given in (operator, getattr(torch.ops.fuzzed, f"square_{factor}")):
        assert bool(halfulp.fuzz(given, lambda x: x * x / 2, cases=6)) == (factor == 2)


class Exp(torch.autograd.Function):
    """Right, but for its `fault`."""

    fault = ""

    @staticmethod
    def forward(ctx, x):
        Exp.last = y = x.exp()
        ctx.save_for_backward(y.clone() if Exp.fault == "saves an intermediate" else y)
        ctx.copy = y.clone()
        return y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensors
        match Exp.fault:
            case "overwrites the cotangent":
                return g.mul_(y)
            case "overwrites what it kept":
                return ctx.copy.mul_(g).clone()
            case "keeps state outside the context":
                return g * Exp.last
            case "views the cotangent":
                return (g.view(-1) * y.reshape(-1)).view(y.shape)
            case "ignores strides":
                return g.as_strided(g.shape, y.contiguous().stride()) * y
        return g * y


@pytest.mark.parametrize(
    "fault, kind, shown",
    [
        ("overwrites the cotangent", "write", "overwrites its cotangent"),
        ("overwrites what it kept", "gradient", "another backward"),
        ("keeps state outside the context", "gradient", "another call"),
        ("views the cotangent", "error", "strided("),
        ("ignores strides", "gradient", "strided("),
        ("saves an intermediate", "second derivative", "second="),
    ],
)
def test_faults_that_show_only_inside_a_graph(fault, kind, shown, monkeypatch):
    monkeypatch.setattr(Exp, "fault", fault)
    report = halfulp.fuzz(
        Exp, torch.exp, normal(3, 4), cases=16, dtypes="f32", second=kind.startswith("second")
    )
    failure = next(each for each in report.failures if each.property == kind)
    assert shown in failure.message + failure.test, report
    with pytest.raises(AssertionError):
        run_test(failure.test, globals())
    monkeypatch.setattr(Exp, "fault", "")
    run_test(failure.test, globals())


class SumAndProduct(torch.autograd.Function):
    fault = ""

    @staticmethod
    def forward(ctx, a, b):
        ctx.set_materialize_grads(SumAndProduct.fault != "unused output")
        ctx.save_for_backward(a, b)
        return a + b, a * b

    @staticmethod
    @once_differentiable
    def backward(ctx, g, h):
        a, b = ctx.saved_tensors
        if SumAndProduct.fault == "one tensor twice" and a is b:
            return g + h * b, None
        is_needed = ctx.needs_input_grad[SumAndProduct.fault != "needs_input_grad"]
        return g + h * b, g + h * a if is_needed else None


@pytest.mark.parametrize(
    "fault, shown",
    [("unused output", "None"), ("one tensor twice", "(a, a)"), ("needs_input_grad", "by b is 0")],
)
def test_faults_that_depend_on_what_is_used_and_what_is_shared(fault, shown, monkeypatch):
    monkeypatch.setattr(SumAndProduct, "fault", fault)
    report = halfulp.fuzz(SumAndProduct, lambda a, b: (a + b, a * b), (normal(5), normal(5)))
    assert not report and shown in report.failures[0].message + report.failures[0].test, report


def test_the_report_says_what_was_not_tested():
    report = halfulp.fuzz(SumAndProduct, lambda a, b: (a + b, a * b), cases=8)
    assert (
        report
        and report.compared_twice == 0
        and "not tested: the backward is once_differentiable" in repr(report)
    )


def test_a_gradient_may_be_left_out_only_for_labels_or_where_it_is_not_asked_for():
    only_first = rule(torch.mul, lambda g, y, a, b: g * b)
    x, weight, labels = torch.tensor([[1.5, -2], [0.5, -1.25], [0.25, 0.5]])
    forgotten = halfulp.fuzz(only_first, torch.mul, (x, weight), cases=8)
    assert forgotten.failures and "if that is meant, list the others in wrt" in repr(forgotten)
    assert halfulp.fuzz(only_first, torch.mul, (x, weight), cases=4, wrt=[0])

    report = halfulp.fuzz(only_first, torch.mul, (x, labels), cases=4)
    assert report and report.compared_twice > 0 and "gives None for input_1" in repr(report)
    assert not halfulp.fuzz(only_first, torch.mul, (x, labels), cases=1, wrt=[1])
    assert not halfulp.fuzz(
        only_first, torch.mul, [each.clone().requires_grad_() for each in (x, labels)], cases=1
    )
    assert halfulp.fuzz(rule(square, lambda g, y, x: (None,)), square, cases=1).failures


def test_a_textbook_formula_passes_with_its_weakness_named():
    def reference(x):
        return 2 * x.tanh()

    report = halfulp.fuzz(
        rule(reference, lambda g, y, x: g * (2 - y * y / 2)), reference, cases=8, dtypes="f32"
    )
    assert report and [each.property for each in report.weaknesses] == ["accuracy"]
    assert "strict=True" in repr(report) and "strict=True" in report.weaknesses[0].test


def test_a_rule_may_refuse_cases_but_not_all():
    def even_f16(x):
        assert x.dtype == torch.float16 and x.shape[-1] % 2 == 0 and x.is_contiguous()
        return x * x

    picky = rule(even_f16, lambda g, y, x: 2 * g * x)
    report = halfulp.fuzz(picky, square, normal(3, 6).half(), cases=16)
    assert report and "declined" in repr(report)
    report = halfulp.fuzz(picky, square, lambda draw: draw.floats((3,)), cases=4)
    assert not report and not report.failures and "nothing was compared" in repr(report)
    assert not halfulp.fuzz(picky, square, normal(3, 6).half(), cases=0)


def test_a_rule_is_not_its_own_reference():
    assert not halfulp.fuzz(Square, Square.apply, cases=1)
    wrong = jax_rules.MUTANTS["sum-ignores-upstream"].wrong
    assert not halfulp.fuzz(wrong, lambda x: wrong(x), jnp.ones(1), cases=1)


def test_drawn_arguments_keep_their_relation_while_they_shrink():
    def arguments(draw):
        logits = draw.floats((draw.between(1, 5), draw.between(2, 6)))
        return logits.requires_grad_(), draw.like(logits).softmax(-1)

    pair = torch_rules.MUTANTS["cross-entropy-assumes-unit-labels"]
    assert halfulp.fuzz(pair.wrong, pair.reference, arguments, cases=8, second=False)
    doubled = rule(F.cross_entropy, lambda g, y, x, t: 2 * g * (x.softmax(-1) - t) / len(x))
    logits, labels = halfulp.fuzz(doubled, F.cross_entropy, arguments, cases=2).failures[0].inputs
    assert logits.shape == (1, 2) and labels.sum().item() == pytest.approx(1)


def test_a_jax_rule_may_call_numpy_and_its_second_forward_is_judged():
    function = jax.custom_vjp(square)
    function.defvjp(lambda x: (x * x, x), lambda x, g: (2 * np.asarray(g) * x,))
    report = halfulp.fuzz(function, square, jnp.ones(1), cases=1)
    assert report and "Second derivatives were not tested" in repr(report), report
    function.defvjp(lambda x: (x * x + 1, x), lambda x, g: (2 * g * x,))
    assert halfulp.fuzz(function, square, jnp.ones(1), cases=1).failures[0].property == "value"


def test_the_reference_may_be_written_with_halfulp():
    assert halfulp.fuzz(Exp, lambda x: halfulp.exp(x), cases=4)
    assert not halfulp.fuzz(Square, lambda x: halfulp.pow(x, 2.0), cases=1)


@pytest.mark.parametrize(
    "arguments, keywords, message",
    [
        ((Square,), {}, "needs its reference"),
        ((jax.custom_vjp(square),), {}, "needs its reference"),
        ((Square, 3), {}, "the reference must be a function"),
        ((Square, lambda x, dim: x.sum(dim)), {}, "Give example inputs"),
        ((Square, torch.mm, normal(3)), {}, "on the example inputs, the reference raises"),
        ((Square, square, torch.arange(3)), {}, "no floating-point array"),
        ((Square, square), {"wrt": ["y"]}, "the floating-point operands are x"),
        ((Square, square), {"dtypes": "i8"}, "use some of f32"),
        ((Square, square), {"seeds": 1}, "no keyword 'seeds'"),
        ((Square, lambda x: torch.fft.fft(x).real), {}, "fft_fft"),
        ((torch.nn.Linear(2, 2), square), {}, "has parameters"),
    ],
)
def test_a_mistaken_call_names_its_remedy(arguments, keywords, message):
    with pytest.raises(halfulp.Error, match=message):
        halfulp.fuzz(*arguments, **keywords)
