"""`from_torch` compares its network with the source, and leaves the source as it was."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from families import build
from like_torch import assert_same, numbers
from torch import nn

import halfulp as hu
from halfulp.pytorch import tracing


def spoil(monkeypatch, name, change):
    """As if the rule for that operator were wrong."""
    right = tracing.apply_operator

    def wrong(tape, target, *rest):
        result = right(tape, target, *rest)
        return change(result) if target.__name__.startswith(f"{name}.") else result

    monkeypatch.setattr(tracing, "apply_operator", wrong)


def layers(dtype):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3), nn.Softmax(-1)).to(dtype)


@pytest.mark.parametrize(
    ("dtype", "factor"), [(torch.float64, 1 + 1e-10), (torch.float32, 1.001), (torch.bfloat16, 1.25)]
)
def test_a_wrong_value_or_gradient_is_refused_under_its_operators_name(monkeypatch, dtype, factor):
    module, x = layers(dtype), numbers(5, 6, dtype=dtype)
    with (
        monkeypatch.context() as patch,
        pytest.raises(hu.UnsupportedError, match="tanh.default in '1' gives"),
    ):
        spoil(patch, "tanh", lambda y: y * factor)
        hu.from_torch(module, x)
    spoil(monkeypatch, "tanh", hu.Recipe("steeper", lambda y: y, [lambda g, y: g * factor]))
    with pytest.raises(hu.UnsupportedError, match="tanh.default in '1' has the gradient"):
        hu.from_torch(module, x)


def test_a_nan_or_an_index_that_pytorch_does_not_give_is_refused(monkeypatch):
    spoil(monkeypatch, "exp", lambda y: hu.where(y > 1, np.nan, y))
    spoil(monkeypatch, "argmax", lambda at: at * 0)
    for function in (torch.exp, torch.argmax):
        with pytest.raises(hu.UnsupportedError, match=f"{function.__name__}.default gives"):
            hu.from_torch(function, torch.tensor([-1.0, 2]))


def test_a_source_that_does_something_else_when_traced_is_refused():
    def fickle(x):
        return x.sin() * (1 if torch.compiler.is_exporting() else 1.001)

    def lossy(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
            return x.sin()

    with pytest.raises(hu.UnsupportedError, match="'output' of mul.Tensor is another when"):
        hu.from_torch(fickle, numbers(9, dtype=torch.float32))
    with pytest.raises(hu.UnsupportedError, match="random numbers"):
        hu.from_torch(lambda x: x * random.random(), numbers(9))
    with pytest.raises(hu.UnsupportedError, match="gradient by 'x' is changed"):
        hu.from_torch(lossy, numbers(9, dtype=torch.float32))


TIED = numbers(16, 64).mul(2).round().bfloat16()
SPECIAL = torch.tensor([[1, torch.nan, -torch.inf, 0], [torch.inf, -0.0, 2, 2]])
HONEST = {
    "ties": (lambda x: (*x.topk(6), x.argsort(), x.topk(6, sorted=False).values, x.max(1).indices), TIED),
    "a tie that picks what follows": (lambda x: x.T[x[0].topk(9).indices].exp(), TIED),
    "NaN and infinity": (lambda x: (x.log() * x, x.softmax(1), x.sum(1), F.gelu(x), x.long()), SPECIAL),
    "empty": (lambda x: (torch.empty(999), x.new_empty(50).add(x[0, 0]), torch.empty_like(x)), TIED),
    "overflow in PyTorch": (lambda x: (x.norm(), x.mean(), F.layer_norm(x, [2])), torch.tensor([3e38, 2e38])),
    "underflow in PyTorch": (lambda x: x.norm(), torch.tensor([3e-200, 4e-200], dtype=torch.float64)),
    "cancellation": (
        lambda x: (x - x.mean()).sum() + x.softmax(0).sum(),
        numbers(999, dtype=torch.float32) + 1e3,
    ),
    "a gradient that is zero": (lambda x: F.layer_norm(x, [1]) + x.softmax(1).log(), numbers(9, 1).half()),
    "saturation": (
        lambda x: F.scaled_dot_product_attention(x, x * 9, x),
        numbers(1, 4, 8, dtype=torch.float32),
    ),
    "chaos": (lambda x: ((x.exp() * 1e4).sin() * 1e4).cos().floor(), numbers(99, dtype=torch.float32)),
}


@pytest.mark.parametrize("name", HONEST)
def test_rounding_ties_and_pytorchs_own_overflows_refuse_nothing(name):
    function, x = HONEST[name]
    expected = function(x)
    assert len(hu.from_torch(function, x).output_names) == (
        len(expected) if isinstance(expected, tuple) else 1
    )


@pytest.mark.parametrize(
    ("family", "dtype"), [("llama", torch.bfloat16), ("bert", torch.float16), ("resnet", torch.bfloat16)]
)
def test_a_narrow_network_is_not_refused(family, dtype):
    module, inputs, model = build(family)
    inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}
    narrow = hu.from_torch(copy.deepcopy(module).to(dtype), inputs).run(inputs)["output_0"]
    wide = model.run({name: x.float() if x.is_floating_point() else x for name, x in inputs.items()})["loss"]
    assert float(narrow) == pytest.approx(float(wide), rel=0.03)


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.linear.bias.requires_grad_(False)
        self.calls, self.seen, self.total = 0, [], torch.zeros(4)

    def forward(self, x):
        random.random(), np.random.random(), torch.manual_seed(5)
        self.calls += 1
        self.seen.append(x)
        self.cache = x.add_(1)
        self.total.add_(x.detach()[0])
        self.linear.weight.data = self.linear.weight.data / 2
        self.linear.eval()
        self.norm.bias.register_hook(lambda g: g)
        return self.norm(self.linear(x)).square().sum()


@pytest.mark.parametrize(
    "call",
    [
        hu.from_torch,
        lambda module, x: hu.from_torch(lambda x: module(x), x),
        lambda module, x: hu.check(module, x, "torch", grad="output"),
    ],
    ids=["module", "closure", "check"],
)
def test_the_module_its_inputs_and_the_random_state_are_left_as_they_were(call):
    def state():
        tensors = x, module.total, module.linear.weight.grad, *module.state_dict().values()
        flags = [(each.requires_grad, each.grad is None, each._version) for each in (x, *module.parameters())]
        attributes = module.calls, module.seen[:], list(vars(module)), module.linear.training, flags
        generators = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
        return attributes, generators, [(each.tolist(), each.data_ptr()) for each in tensors]

    module, x = Restless(), numbers(3, 4, dtype=torch.float32)
    module.linear.weight.grad = torch.ones(4, 4)
    pending = module.norm(x.clone().requires_grad_()).sum()
    before = state()
    assert call(module, x)
    assert state() == before and not module.norm._forward_hooks and not module.norm.bias._backward_hooks
    pending.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_modes_reach_neither_the_import_nor_a_backend(mode):
    module, x = layers(torch.float32), numbers(5, 6, dtype=torch.float32)
    cotangent = numbers(5, 3, dtype=torch.float32)
    expected = hu.from_torch(module, x).run(x).vjp("output", cotangent)
    with mode():
        x = x.clone()
        model = hu.from_torch(module, x)
        for each in (model, module):
            assert hu.check(each, x, "torch", grad="output", cotangent=cotangent).passed
        assert len(hu.testing.assert_correct(module, module, x).findings) == 6
    assert_same(model.run(x).vjp("output", cotangent)["0.weight"], hu.to_torch(expected["0.weight"]))


def test_a_module_that_was_made_under_inference_mode_is_imported_and_judged():
    with torch.inference_mode():
        module, x = layers(torch.float32), numbers(5, 6, dtype=torch.float32)
        assert_same(hu.from_torch(module, x).run(x)["output"], module(x))
        assert hu.check(module, x, "torch").passed
        assert module[0].weight.is_inference()


def with_fallback(test):
    def function(x):
        try:
            return x * 2 if test(x) else x * 3
        except Exception:
            return x * 3

    return function


@pytest.mark.parametrize("test", [lambda x: x.sum() > 0, lambda x: x.sum().item() > 0])
def test_a_branch_on_values_is_followed_inside_a_try(test):
    model = hu.from_torch(with_fallback(test), -torch.ones(3))
    assert [model.run(sign * torch.ones(3))["output"][0] for sign in (-1, 1)] == [-3, 2]


@pytest.mark.parametrize("test", [lambda x: x.detach().numpy().sum() > 0, lambda x: x.data_ptr() > 0])
def test_a_read_of_memory_is_refused_though_the_source_catches_the_error(test):
    with pytest.raises(hu.UnsupportedError, match=r"numpy|data_ptr"):
        hu.from_torch(with_fallback(test), -torch.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.detach().clone().apply_(abs),
        lambda x: x.detach().clone().map_(x.detach(), max),
        lambda x: torch.from_dlpack(x.detach()),
        lambda x: x * 2 if x.data_ptr() == x.sin().data_ptr() else x,
    ],
)
def test_code_that_reaches_for_a_tensors_memory_is_refused(function):
    with pytest.raises(hu.UnsupportedError, match="leaves PyTorch's operators"):
        hu.from_torch(function, torch.ones(3))


@pytest.mark.parametrize(
    "write",
    [
        lambda zeros, index, x: zeros.scatter(0, index, x),
        lambda zeros, index, x: zeros.index_put_((index,), x),
        lambda zeros, index, x: zeros.index_copy(0, index, x),
    ],
)
def test_of_two_writes_to_an_element_the_last_stays_and_alone_has_a_gradient(write):
    x = torch.tensor([1.0, 2, 3])
    run = hu.from_torch(lambda x: write(x.new_zeros(3), torch.tensor([1, 1, 2]), x), x).run(x)
    assert run["output"].tolist() == [0, 2, 3]
    assert run.vjp("output", torch.ones(3))["x"].tolist() == [0, 1, 1]
