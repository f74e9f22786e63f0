"""`torch.autocast`, around a call and inside a module. Its casts are part of the import."""

import copy

import pytest
import torch
import torch.nn.functional as F
from like_torch import numbers
from torch import nn
from torch.utils.checkpoint import checkpoint

import halfulp as hu

X, W = numbers(2, 4, 4, dtype=torch.float32), numbers(4, 4, dtype=torch.float32)


class Product(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(context, a, b):
        context.save_for_backward(a, b)
        return a @ b

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(context, cotangent):
        a, b = context.saved_tensors
        return cotangent @ b.mT, a.mT @ cotangent


@torch.library.custom_op("halfulp_tests::narrow_square", mutates_args=())
def narrow_square(x: torch.Tensor) -> torch.Tensor:
    return x * x


narrow_square.register_autocast("cpu", torch.bfloat16)
narrow_square.register_autograd(
    lambda context, cotangent: 2 * cotangent * context.saved_tensors[0],
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def switched_off(x):
    with torch.autocast("cpu", enabled=False):
        y = x @ W
    return y @ W + y


FUNCTIONS = {
    "narrowed": lambda x: F.linear(x, W),
    "widened": lambda x: F.mse_loss(x @ W, x, reduction="none"),
    "promoted": lambda x: torch.cat([x @ W, x]),
    "inside another operator": lambda x: torch.einsum("bij,bjk->bik", x, x),
    "not in place": lambda x: (x * 2).baddbmm_(x, x),
    "switched off": switched_off,
    "a Function": lambda x: Product.apply(x, x * 3),
    "a custom operator": lambda x: narrow_square(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_import_casts_where_pytorch_does(name):
    x = X.clone().requires_grad_()
    with torch.autocast("cpu"):
        expected, model = FUNCTIONS[name](x), hu.from_torch(FUNCTIONS[name], X)
    run, seed = model.run(X), torch.ones_like(expected)
    # f32's tolerance is far below a rounding to bf16, so a missing or an extra cast shows.
    torch.testing.assert_close(hu.to_torch(run["output"]), expected)
    gradient = torch.autograd.grad(expected, x, seed)[0]
    assert (hu.to_torch(run.vjp("output", seed)["x"]) - gradient).norm() < 2**-7 * gradient.norm()


def test_an_operator_that_autocast_leaves_alone_stays_one_operation():
    with torch.autocast("cpu"):
        model = hu.from_torch(lambda x: F.layer_norm(x @ W, [4]).softmax(-1), X)
    assert {"layer_norm", "softmax"} <= {node.operation for node in model.network.nodes}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.narrow, self.wide = nn.Linear(4, 4), nn.Linear(4, 1)

    def forward(self, x):
        with torch.autocast("cpu", torch.float16):
            x = self.narrow(self.narrow(x))
        return self.wide(x.float()).sum()


def test_autocast_inside_a_module_is_judged_with_its_gradients():
    report = hu.check(Mixed(), X, against="torch", grad="output")
    assert report.passed, report
    assert report["grad/narrow.weight"].verdict.passed
    run = hu.from_torch(Mixed(), X).run(X)
    assert (run["narrow"].dtype, run["wide"].dtype) == (hu.f16, hu.f32)


def test_a_model_and_a_kernel_under_test_keep_their_own_dtypes():
    module = Mixed().wide
    model = hu.from_torch(module, X)
    with torch.autocast("cpu"):
        assert hu.backends.run("torch", model, X)["output"].dtype == hu.f32
        assert hu.testing.assert_correct(module, module, X)["output"].local_error < 1e-6


def test_casts_that_autocast_has_cached_reach_neither_a_check_nor_the_caller():
    module = Mixed().wide
    untouched = copy.deepcopy(module)
    with torch.autocast("cpu"):
        module(X)
        assert hu.check(module, X, against="torch", parameters={"weight": W[:1]}).passed
        assert torch.equal(module(X), untouched(X))


def test_a_backward_that_computes_the_forward_again_finds_no_stale_cast():
    class Checkpointed(Mixed):
        def forward(self, x):
            return checkpoint(self.wide, x, use_reentrant=True).sum()

    with torch.autocast("cpu"):
        report = hu.check(Checkpointed(), X, against="torch", grad="output")
    assert report.passed, report
