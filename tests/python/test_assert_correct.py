"""`testing.assert_correct`, on kernels written here and on faults that PyTorch and JAX have shipped."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp as hu
from halfulp.testing import assert_correct


def silu_function(slope):
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return (x.float() * x.float().sigmoid()).to(x.dtype)

        @staticmethod
        def backward(ctx, g):
            x = ctx.saved_tensors[0].float()
            return slope(g.float(), x, x.sigmoid()).to(g.dtype)

    return Silu


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.manual_seed(len(shape))).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "reference", [hu.silu, F.silu, torch.nn.SiLU()], ids=["halfulp", "function", "module"]
)
def test_an_autograd_function_is_checked_in_its_own_dtype(reference, dtype):
    x = normal(8, 16, dtype=dtype)
    report = assert_correct(silu_function(lambda g, x, s: g * s * (1 + x * (1 - s))), reference, x)
    assert len(report.findings) == 2
    # The second is right under a plain sum, where every cotangent is 1.
    for slope in (lambda g, x, s: g * s, lambda g, x, s: s * (1 + x * (1 - s))):
        with pytest.raises(AssertionError, match="grad/"):
            assert_correct(silu_function(slope).apply, reference, x)
    assert_correct(silu_function(lambda g, x, s: g), reference, x, gradients=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorchs_own_kernels_pass(dtype):
    x = normal(1, 2, 8, 16, dtype=dtype)
    assert_correct(F.gelu, F.gelu, x)
    assert_correct(F.scaled_dot_product_attention, F.scaled_dot_product_attention, (x, x.flip(2), x.cos()))


def test_a_modules_parameters_are_checked_too():
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight, 2 * self.bias - self.bias.detach())

    reference, candidate = torch.nn.Linear(5, 3), Doubling(5, 3)
    candidate.load_state_dict(reference.state_dict())
    assert_correct(reference, reference, normal(4, 5))
    with pytest.raises(AssertionError, match="grad/bias"):
        assert_correct(candidate, reference, normal(4, 5))


def test_jax_and_numpy_kernels_are_checked_with_several_arguments_and_results():
    def both(a, b, scale):
        return (a @ b) * scale, a.sum(1)

    a, b = normal(4, 32).numpy(), normal(32, 3).numpy()
    assert len(assert_correct(both, both, (a, b, 0.5)).findings) == 2
    assert len(assert_correct(both, both, {"a": jnp.array(a), "b": jnp.array(b), "scale": 2}).findings) == 4
    with pytest.raises(AssertionError, match="imprecise|wrong"):
        assert_correct(lambda a, b: a.astype(np.float16).astype(np.float32) @ b, hu.matmul, (a, b))
    with pytest.raises(AssertionError, match="grad/input_0"):
        assert_correct(lambda x: x * jax.lax.stop_gradient(x), lambda x: x * x, jnp.array(a))


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (lambda x: x.exp().T, r"f32\[3, 2\]"),
        (lambda x: x.double().exp(), "f64"),
        (lambda x: (x.exp(), x), "2 results"),
        (lambda x: x.detach().exp(), "gradients=False"),
    ],
)
def test_a_result_of_the_wrong_kind_fails(candidate, message):
    with pytest.raises(AssertionError, match=message):
        assert_correct(candidate, hu.exp, normal(2, 3))


def test_a_kernel_may_write_to_its_input_and_the_callers_tensor_stays():
    x = normal(5)
    assert_correct(torch.exp_, hu.exp, x, gradients=False)
    assert torch.equal(x, normal(5))


def floats(*numbers):
    return np.array(
        [float.fromhex(number) if isinstance(number, str) else number for number in numbers], np.float32
    )


INF, NAN = float("inf"), float("nan")
HUGE, BIG = "0x1.c363ccp127", "0x1.08b2a2p83"
SPREAD = "0x1.43d116p0", "0x1.43d116p-1"

# The function of x; x; what is read; its right value, from mpmath; and what torch 2.10 or jax 0.10 gave.
FAULTS = {
    "norm-overflow": (hu.norm, floats(3 * 2.0**66, 2.0**68), "grad/x", floats(0.6, 0.8), floats(0, 0)),
    "mean-overflow": (hu.mean, floats(2.0**127, 1.5 * 2**127), "y", floats(1.25 * 2**127)[0], floats(INF)[0]),
    "gelu-huge": (hu.gelu, floats(INF, HUGE), "y", floats(INF, HUGE), floats(NAN, INF)),
    "prod-grad-overflow": (
        hu.prod,
        floats(0, 0, BIG, BIG),
        "grad/x",
        floats(0, 0, 0, 0),
        floats(NAN, NAN, 0, 0),
    ),
    "pow-zero-base": (
        lambda x: x ** [0, 1, 2],
        floats(0, 0, 0),
        "grad/x",
        floats(0, 1, 0),
        floats(NAN, 1, 0),
    ),
    "log-subnormal": (hu.log, floats(2.0**-130), "y", floats("-0x1.686fcp6"), floats(-INF)),
    "layer-norm-offset": (
        lambda x: hu.layer_norm(x, eps=2.0**-17),
        floats(30000, 30001, 30003, 30004),
        "y",
        floats(*(f"-{each}" for each in SPREAD), *SPREAD[::-1]),
        floats(-724.0773, -362.03867, 362.03867, 724.0773),
    ),
}


def network_of(function, x):
    tape = hu.Tape()
    tape.output(function(tape.input("x", default=x)), "y")
    return tape.seal()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_shipped_is_caught_and_its_fix_passes(name):
    function, x, read, right, shipped = FAULTS[name]
    network, seed = network_of(function, x), {} if read == "y" else {"grad": "y", "cotangent": 1}
    assert hu.check(network, {}, {read: right}, **seed).passed
    assert hu.check(network, {}, {read: shipped}, **seed).verdict.is_fault


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_framework_fails_exactly_while_it_has_the_fault(name, backend):
    function, x, read, right, _ = FAULTS[name]
    network, seed = network_of(function, x), {} if read == "y" else {"grad": "y", "cotangent": 1}
    result = hu.backends.run(backend, network, **seed)[read]
    report = hu.check(network, {}, {read: result}, **seed)
    assert report.verdict.is_fault != np.allclose(result, right, rtol=1e-2, atol=0), report


def test_fused_attention_fails_exactly_while_its_weights_do_not_sum_to_one():
    q, k = torch.full((1, 1, 1, 1), 8192.0), torch.full((1, 1, 2, 1), 8192.0)
    v = torch.tensor([1.0, 3.0]).reshape(k.shape).requires_grad_()
    (gradient,) = torch.autograd.grad(F.scaled_dot_product_attention(q, k, v), v)
    try:
        assert_correct(F.scaled_dot_product_attention, hu.attention, (q, k, v))
    except AssertionError:
        assert not torch.allclose(gradient, torch.tensor(0.5))
    else:
        assert torch.allclose(gradient, torch.tensor(0.5))


@pytest.mark.parametrize("wide", [torch.float32, torch.float64])
def test_a_reference_may_be_left_in_a_wide_dtype(wide):
    def reference(x):
        return F.silu(x.to(wide))

    x = normal(8, 16, dtype=torch.bfloat16)
    honest = silu_function(lambda g, x, s: g * s * (1 + x * (1 - s)))
    assert len(assert_correct(honest, reference, x, precision="fused").findings) == 2
    with pytest.raises(AssertionError, match='^wrong.*"grad/x"'):
        assert_correct(silu_function(lambda g, x, s: g * s), reference, x)


def test_fp8_inputs_may_give_a_bf16_result():
    a, b = normal(8, 16, dtype=torch.float8_e4m3fn), normal(1, 16, 8, dtype=torch.float8_e4m3fn)

    def reference(a, b):
        return a.float() @ b.float()

    assert_correct(lambda a, b: reference(a, b).bfloat16(), reference, (a, b), gradients=False)


@pytest.mark.parametrize(
    ("given", "result"), [(torch.float32, torch.float16), (torch.float16, torch.bfloat16)]
)
def test_a_result_narrower_than_every_input_and_the_reference_is_wrong(given, result):
    with pytest.raises(AssertionError, match=r"^wrong: output is b?f16\[4\], but the reference gives f32"):
        assert_correct(lambda x: x.to(result), lambda x: x.float(), normal(4, dtype=given))


def test_both_sides_get_the_same_cotangents_where_the_reference_is_wider():
    # The gradient by the f32 input is the cotangent itself, so any rounding of that would show.
    def reference(x, shift):
        return x.float() + shift

    inputs = normal(8, 16, dtype=torch.bfloat16), normal(8, 16).flip(0)
    report = assert_correct(lambda x, shift: reference(x, shift).bfloat16(), reference, inputs)
    assert report["grad/shift"].verdict == "exact"
