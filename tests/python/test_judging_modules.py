"""`check` runs a torch module itself, and no judging call passes without comparing what was asked."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import torch
from families import build
from like_torch import numbers
from torch import nn
from torch.utils.checkpoint import checkpoint

import halfulp as hu
from halfulp.testing import assert_correct

X = numbers(5, 6, dtype=torch.float32)


def sine(factor):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.detach().sin()

        @staticmethod
        def backward(context, g):
            return factor * g * context.saved_tensors[0].cos()

    return Sine


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def network(function):
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=True)
    middle = nn.Linear(6, 8), relu, Applying(function), nn.Linear(8, 4), relu, nn.Dropout(), nn.Flatten()
    return nn.Sequential(*middle, Applying(lambda y: y.square().sum())).eval()


def test_a_backward_that_is_ten_times_too_large_is_wrong_at_its_layer():
    report = hu.check(network(sine(10).apply), X, "torch", grad="output")
    assert (report.verdict, report.first_bad) == ("wrong", "grad/1")


def test_the_compiled_module_runs_its_own_backward():
    compiled_before, wrong = torch._dynamo.utils.counters["stats"]["unique_graphs"], sine(10)
    report = hu.check(Applying(lambda x: wrong.apply(x)), X, "torch-compiled", grad="output", cotangent=1)
    assert (report.verdict, report.first_bad) == ("wrong", "grad/x")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == compiled_before + 1


@pytest.mark.parametrize(
    "function",
    [
        sine(1).apply,
        *(functools.partial(checkpoint, torch.sin, use_reentrant=each) for each in (False, True)),
    ],
)
def test_a_right_backward_passes(function):
    report = hu.check(network(function), X[None], "torch", grad="output")
    assert report.passed and not report.unknown, report
    assert {"0", "1", "2", "4", "grad/input", "grad/0.weight"} <= {each.name for each in report.findings}


def test_a_hook_that_scales_a_gradient_is_wrong_at_its_parameter():
    module = network(torch.sin)
    module[3].bias.register_hook(lambda g: 10 * g)
    assert hu.check(module, X, "torch", grad="output").first_bad == "grad/3.bias"
    with pytest.raises(hu.UsageError, match="compared with itself"):
        hu.check(module, X, lambda job: hu.backends.torch(job), grad="output")


def test_a_layer_that_computes_something_else_when_it_runs_is_named():
    module = network(lambda x: x.sin() * (1 if torch.compiler.is_exporting() else 1.01))
    assert hu.check(module, X, functools.partial(hu.backends.torch, device="cpu")).first_bad == "2"


def test_the_module_runs_with_the_parameters_that_were_given():
    module = network(torch.sin)
    before = module[0].weight.clone()
    report = hu.check(module, X, "torch", grad="output", parameters={"0.weight": before * 3})
    assert report.passed and torch.equal(module[0].weight, before)


@pytest.mark.parametrize("family", ["resnet", "gpt2", "llama"])
def test_an_honest_module_passes_layer_by_layer(family):
    module, inputs, _ = build(family)
    report = hu.check(module, inputs, "torch", grad="output_0")
    assert report.passed and not report.unknown, report
    assert len(report.findings) > 2 * len(list(module.parameters()))


def test_an_input_that_pytorch_will_not_differentiate_by_is_left_unchecked():
    class Weighted(nn.Linear):
        def forward(self, x, weights):
            return nn.functional.cross_entropy(super().forward(x), torch.arange(5), weights)

    report = hu.check(Weighted(6, 6), (X.clone().requires_grad_(), X[0].abs()), "torch", grad="output")
    assert report.passed and report.unchecked == ["grad/weights"]


def test_the_default_dtype_does_not_reach_a_backend():
    _, inputs, model = build("gpt2")
    expected = hu.backends.run("torch", model, inputs)["loss"]
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert hu.backends.run("torch", model, inputs)["loss"] == expected
        assert torch.get_default_dtype() == torch.bfloat16
    finally:
        torch.set_default_dtype(torch.float32)


def exponential():
    tape = hu.Tape()
    tape.output(hu.exp(tape.input("x", default=np.float32([1, 2]))), "y")
    return tape.seal()


@pytest.mark.parametrize(
    "providers", [["NoSuchExecutionProvider"], ["NoSuchExecutionProvider", "CPUExecutionProvider"], []]
)
def test_a_provider_that_onnxruntime_lacks_is_an_error(providers):
    with pytest.raises(hu.BackendError, match="has only"):
        hu.check(exponential(), {}, functools.partial(hu.backends.onnxruntime, providers=providers))


def test_a_provider_that_does_not_start_is_an_error(monkeypatch):
    # As a build whose provider is listed, and then cannot start.
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    on_a_gpu = functools.partial(hu.backends.onnxruntime, providers=["CUDAExecutionProvider"])
    with warnings.catch_warnings(action="ignore"), pytest.raises(hu.BackendError, match="could not start"):
        hu.check(exponential(), {}, on_a_gpu)


def test_a_provider_that_takes_no_node_is_an_error():
    # Each wheel for the CPU has it, and it takes only operators of its own.
    remote = functools.partial(hu.backends.onnxruntime, providers=["AzureExecutionProvider"])
    with pytest.raises(hu.BackendError, match="takes no node|has only"):
        hu.check(exponential(), {}, remote)


def test_an_export_that_lacks_an_output_does_not_pass():
    source = Applying(lambda x: {"a": x.exp(), "b": x.sin()})
    report = hu.check_export(source, Applying(lambda x: {"b": x.sin()}), X)
    assert (report.verdict, report.missing) == ("inconclusive", ["a"]) and "lacks" in repr(report)
    assert hu.check_export(source, Applying(lambda x: {"c": x, "b": x.sin(), "a": x.exp()}), X).passed


def test_results_are_paired_by_their_keys():
    def reference(x):
        return {"a": x.exp(), "b": x.sin()}

    assert_correct(lambda x: {"b": x.sin(), "a": x.exp()}, reference, X)
    with pytest.raises(AssertionError, match="wrong"):
        assert_correct(lambda x: {"b": x.exp(), "a": x.sin()}, reference, X)


def test_a_backward_is_not_its_own_reference():
    wrong = sine(10)
    for reference in (wrong, wrong.apply, lambda x: wrong.apply(x)):
        with pytest.raises(AssertionError, match="grad/"):
            assert_correct(wrong, reference, X)
    assert_correct(wrong, sine(10), X)
    right = sine(1)
    assert_correct(right, right, X)


def test_a_custom_operators_formula_is_not_its_own_reference():
    @torch.library.custom_op("halfulp_tests::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    doubled.register_autograd(lambda _, g: g * 20)
    with pytest.raises(AssertionError, match="grad/"):
        assert_correct(lambda x: doubled(x), doubled, X)
    assert hu.check(Applying(doubled), X, "torch", grad="output", cotangent=1).first_bad == "grad/x"


def test_a_kernel_gets_the_strides_of_its_inputs():
    def ignores_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1)).exp()

    assert_correct(ignores_strides, torch.exp, X)
    with pytest.raises(AssertionError, match="wrong"):
        assert_correct(ignores_strides, torch.exp, X[:, :4], gradients=False)


def test_nested_inputs_have_their_gradients_checked():
    with pytest.raises(AssertionError, match="grad/"):
        assert_correct(
            lambda x, pair: x * pair[0] * pair[1].detach(), lambda x, pair: x * pair[0] * pair[1], (X, [X, X])
        )


def test_a_kernel_that_writes_to_its_input_is_judged_from_what_it_was_given():
    x = X.numpy().copy()
    assert len(assert_correct(torch.exp_, hu.exp, X).findings) == 2
    assert_correct(lambda x: np.exp(x, out=x), hu.exp, x)
    assert (x == X.numpy()).all()


def test_gradients_that_were_asked_for_must_exist():
    with pytest.raises(hu.UsageError, match="gradients=True"):
        assert_correct(torch.argmax, torch.argmax, X, gradients=True)
    with pytest.raises(AssertionError, match="0 results"):
        assert_correct(lambda x: None, lambda x: None, X, allow_inconclusive=True)


def test_the_forward_that_jax_runs_in_training_is_judged_too():
    kernel = jax.custom_vjp(lambda x: 2 * x)
    kernel.defvjp(lambda x: (3 * x, None), lambda _, g: (2 * g,))
    with pytest.raises(AssertionError, match="wrong"):
        assert_correct(kernel, lambda x: 2 * x, jnp.asarray(X.numpy()))


def doubled_by_a_hook(_, __, y):
    y.register_hook(lambda g: g * 2)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda net: net[3].weight.register_hook(torch.neg),
        lambda net: net[2].register_full_backward_hook(lambda _, g, __: (g[0] * 2,)),
        lambda net: net[3].register_forward_hook(doubled_by_a_hook),
    ],
)
def test_a_hook_is_not_its_own_reference(spoil):
    candidate, reference = network(torch.sin), network(torch.sin)
    spoil(candidate)
    spoil(reference)
    with pytest.raises(AssertionError, match="grad/"):
        assert_correct(candidate, reference, X)


def test_a_gradient_that_a_hook_changes_after_accumulation_is_not_called_right():
    module = network(torch.sin)
    module[0].weight.register_post_accumulate_grad_hook(lambda p: p.grad.zero_() is None or None)
    report = hu.check(module, X, "torch", grad="output")
    assert "grad/0.weight" in report.unchecked and "grad/0.bias" not in report.unchecked


def test_a_compiled_module_is_judged_by_the_parameters_of_the_plain_one():
    module = nn.Linear(6, 2)
    assert assert_correct(torch.compile(module, backend="eager"), module, X)["grad/weight"]


def test_a_function_is_judged_as_a_module_is():
    assert hu.check(lambda x: sine(1).apply(x).sum(), X, "torch", grad="output").passed
    assert hu.check(lambda x: sine(10).apply(x).sum(), X, "torch", grad="output").first_bad == "grad/x"
    with pytest.raises(hu.DTypeError, match="from_torch"):
        hu.backends.run("torch", nn.Tanh(), X)
