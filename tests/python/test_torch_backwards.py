"""A custom backward or a hook is honoured by `from_torch`, or the gradient through it is refused."""

import pickle

import pytest
import torch
from like_torch import assert_like_torch, assert_same, numbers
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

import halfulp as hu


def function_of(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (torch.autograd.Function,), members).apply


straight_through = function_of(lambda _, x: x.round(), lambda _, g: g)
reversal = function_of(lambda _, x: x.view_as(x), lambda _, g: -g)
through_numpy = function_of(lambda _, x: x * 2, lambda _, g: torch.from_numpy(g.numpy() * 5))


class Exp(torch.autograd.Function):
    """Of twice the true slope."""

    @staticmethod
    def forward(x, shift=0.5):
        return (x + shift).exp()

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(output)

    @staticmethod
    def backward(context, g):
        return 2 * g * context.saved_tensors[0], None


class Several(torch.autograd.Function):
    """Its backward is not linear in the cotangents, and reads what the forward kept."""

    @staticmethod
    def forward(context, x, label, y):
        context.mask, context.label, rank = x > 0, label, x.argsort().double()
        context.save_for_backward(x, y.detach().sin())
        context.mark_non_differentiable(rank)
        return x * y, rank, (x + y).float().sum(0), "text"

    @staticmethod
    def backward(context, g, _, h, __):
        x, sine = context.saved_tensors
        return (g + h).clamp(-1, 1) * context.mask, None, g * x * sine * len(context.label)


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x.relu_())
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context, g):
        return g * (context.saved_tensors[0] + 1)


@torch.library.custom_op("halfulp_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float = 2) -> torch.Tensor:
    return x.sin() * factor


scaled.register_autograd(
    lambda context, g: (g * context.saved_tensors[0], None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
)


def several(x):
    product, rank, total, _ = Several.apply(x, "abc", x[0].cos())
    return product * rank + total


def in_place(x):
    y = x * 2
    InPlace.apply(y)
    return y * x


def hooked_after_use(x):
    y = x * 2
    mask, z = x > 0, y.sin()
    y.register_hook(lambda g: g.clamp(-0.5, 0.5) * mask)
    y.register_hook(lambda g: g + 1)
    y.register_hook(lambda g: 9 * g).remove()
    return z + y * x


def hooked_before_a_write(x):
    y = x * 2
    if y.requires_grad:
        y.register_hook(torch.tanh)
    y.mul_(3)
    row = y[0]
    row.register_hook(torch.neg)
    return y + row


def hooked_late_binding(x):
    for factor in (2, 3):
        x = x.sin()
        x.register_hook(lambda g: g * factor)  # noqa: B023
    return x


def hooked_in_place(x):
    y = x.sin()
    y.register_hook(lambda g: g.mul_(3).sum().new_zeros(()) + g)
    return y * 2


FUNCTIONS = {
    "straight through": lambda x: straight_through(x * 3) * x,
    "written afterwards": lambda x: straight_through(x * 3).unsqueeze_(0).relu_()[0],
    "reversal": lambda x: reversal(x).sin() + x,
    "saved output": Exp.apply,
    "several results": several,
    "in place": in_place,
    "nested": lambda x: function_of(lambda _, x: straight_through(x), lambda _, g: reversal(g) * 3)(x),
    "once_differentiable": function_of(lambda _, x: x * x, once_differentiable(lambda _, g: g * 3)),
    "None for a gradient": lambda x: function_of(lambda _, x: x * x, lambda _, g: None)(x) + x,
    "under no_grad": lambda x: torch.no_grad()(straight_through)(x) * x,
    "identity under no_grad": lambda x: torch.no_grad()(function_of(lambda _, x: x, None))(x) * x,
    "of a constant": lambda x: through_numpy(torch.ones(4)) * x,
    "custom operator": lambda x: scaled(x) + torch.ops.halfulp_tests.scaled(x, 3.0),
    "hooks after a use": hooked_after_use,
    "hooks around a write": hooked_before_a_write,
    "hooks run late": hooked_late_binding,
    "hook in place": hooked_in_place,
    "checkpoint": lambda x: checkpoint(lambda x: straight_through(x).sin() * x, x, use_reentrant=False),
    "reentrant checkpoint": lambda x: checkpoint(torch.sin, x.requires_grad_(), use_reentrant=True) * x,
    "reentrant checkpoint of a constant": lambda x: (
        checkpoint(lambda y: y * x, x.detach(), use_reentrant=True) * x
    ),
    "checkpoint that gives its argument back": lambda x: (
        checkpoint(lambda y: y, x.sin(), use_reentrant=True) * x
    ),
}


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_backward_that_can_be_traced_is_honoured(name):
    function, x = FUNCTIONS[name], numbers(3, 4)
    network = assert_like_torch(function, x)
    seed = torch.ones_like(x)
    runs = (each.forward({each.input_names[0]: x}) for each in (network, pickle.loads(pickle.dumps(network))))
    assert len({run.vjp("output", seed)[network.input_names[0]].tobytes() for run in runs}) == 1


def two_layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)).double()


def assert_gradients_like_torch(module, x):
    found = hu.from_torch(module, x).run(x).vjp("output", torch.ones(3, 2, dtype=x.dtype))
    module(x.requires_grad_()).sum().backward()
    for name, each in (("input", x), *module.named_parameters()):
        assert_same(found[name], each.grad)


def test_a_function_of_a_frozen_weight_keeps_its_backward_and_leaves_the_weight_alone():
    class Quantised(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(reversal(x), straight_through(self.weight))

    module, x, seed = Quantised(4, 2, bias=False).double().requires_grad_(False), numbers(3, 4), numbers(3, 2)
    module.weight.copy_(numbers(2, 4) * 3)
    found = hu.from_torch(module, x).run(x).vjp("output", seed)
    assert_same(found["weight"], seed.T @ x)
    assert_same(found["x"], -seed @ module.weight.round())
    assert not module.weight.requires_grad and module.weight.grad_fn is None


def written_unseen(x):
    y = x * 2
    y.data.mul_(3)
    return y * x


@pytest.mark.parametrize("function", [FUNCTIONS["straight through"], Exp.apply, written_unseen])
def test_decomposing_keeps_a_custom_gradient(function):
    x, seed = numbers(3, 4).requires_grad_(), numbers(3, 4)
    network = hu.from_torch(function, x).network.decompose()
    (name,) = network.input_names
    found = network.forward({name: x}).vjp("output", seed)
    assert_same(found[name], torch.autograd.grad(function(x), x, seed)[0])


MASK = torch.eye(4, dtype=torch.float64)
HOOKS = {
    "parameter": lambda net: net[0].weight.register_hook(lambda g: g * MASK),
    "module": lambda net: net[1].register_full_backward_hook(lambda _, g, __: (g[0].clamp(-0.1, 0.1),)),
    "before a module": lambda net: net[2].register_full_backward_pre_hook(lambda _, g: (g[0] * 10,)),
    "that only looks": lambda net: net[1].register_full_backward_hook(
        lambda _, g, h: [].append(h[0].norm().item())
    ),
    "from a forward hook": lambda net: net[0].register_forward_hook(
        lambda _, __, y: y.register_hook(torch.neg) and None
    ),
}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_of_a_module_is_honoured(name):
    module = two_layers()
    HOOKS[name](module)
    assert_gradients_like_torch(module, numbers(3, 4))


REFUSED = {
    "NumPy": lambda net: net[0].register_forward_hook(lambda _, __, y: through_numpy(y)),
    "a hook that reads both gradients": lambda net: net[1].register_full_backward_hook(lambda _, g, h: h),
    "a hook on a node": lambda net: net[1].register_backward_hook(lambda _, g, __: (2 * g[0],)),
    "after accumulation": lambda net: net[0].bias.register_post_accumulate_grad_hook(
        lambda p: p.grad.zero_() is None or None
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", REFUSED)
def test_only_a_gradient_through_an_untraceable_backward_is_refused_and_so_in_a_file(name, tmp_path):
    module, x, seed = two_layers(), numbers(3, 4), numbers(3, 2)
    REFUSED[name](module)
    model = hu.from_torch(module, x)
    model.save(tmp_path / "model.halfulp")
    expected = module(x)
    (gradient,) = torch.autograd.grad(expected, module[2].weight, seed)
    for each in (model, pickle.loads(pickle.dumps(model)), hu.load(tmp_path / "model.halfulp")):
        run = each.run(x)
        assert_same(run["output"], expected)
        assert_same(run.vjp("output", seed, ["2.weight"])["2.weight"], gradient)
        with pytest.raises(hu.UnsupportedError, match="cannot be followed"):
            run.vjp("output", seed, ["0.bias"])


def second_derivative(function, x):
    tape = hu.from_torch(lambda x: function(x).sum(), x).network.reopen()
    tape.output(tape.hessian("output", "x"), "hessian")
    return tape.seal().forward({"x": x})["hessian"]


def test_a_second_derivative_goes_through_a_saved_output_unless_the_backward_forbids_it():
    x = numbers(3)
    assert_same(second_derivative(Exp.apply, x), torch.diag(4 * (x + 0.5).exp()))
    once = function_of(lambda _, x: x * x, once_differentiable(lambda _, g: g))
    with pytest.raises(hu.UnsupportedError, match="once_differentiable"):
        second_derivative(lambda x: once(x).sin(), x)


@pytest.mark.parametrize("function", [Exp.apply, lambda x: InPlace.apply(x + 1)])
def test_an_exported_program_has_lost_its_backward_and_refuses_that_gradient(function):
    class Module(nn.Module):
        apply_it = staticmethod(function)

        def forward(self, x, y):
            return self.apply_it(x) * y

    x = numbers(3)
    run = hu.from_torch(torch.export.export(Module(), (x, x + 1))).run((x, x))
    assert_same(run.vjp("output", torch.ones_like(x), ["y"])["y"], function(x))
    with pytest.raises(hu.UnsupportedError, match="dropped the backward"):
        run.vjp("output", torch.ones_like(x), ["x"])


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_backend_that_runs_the_network_follows_its_custom_gradients(backend):
    x = numbers(3, 4, dtype=torch.float32)
    model = hu.from_torch(lambda x: (Exp.apply(straight_through(x * 3)) * hooked_after_use(x)).sum(), x)
    assert hu.check(model, x, backend, grad="output").passed
