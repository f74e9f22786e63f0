"""A composite is one operation, and honest kernels still round inside it."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import halfulp as h
from halfulp.testing import assert_correct


def eager(q, k, v, scale=1.0):
    scores = q @ k.mT * (scale / q.shape[-1] ** 0.5)
    return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf).softmax(-1) @ v


def fused(q, k, v, scale=1.0):
    return scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale / q.shape[-1] ** 0.5)


def network_of(inputs, **options):
    tape = h.Tape()
    tape.output(
        h.attention(*[tape.input(name, x.shape, x.dtype) for name, x in inputs.items()], **options), "y"
    )
    return tape.seal()


@pytest.mark.parametrize("kernel", [eager, fused])
@pytest.mark.parametrize(
    ("dtype", "fault"), [(torch.float32, 1e-4), (torch.half, 0.02), (torch.bfloat16, 0.15)]
)
def test_honest_attention_passes_and_another_scale_does_not(kernel, dtype, fault):
    generator = torch.Generator().manual_seed(0)
    q, k, v, seed = (1.5 * torch.randn(4, 1, 2, 24, 32, generator=generator)).to(dtype)
    inputs = {"q": q, "k": k, "v": v}

    def verdicts(scale):
        leaves = {name: x.clone().requires_grad_() for name, x in inputs.items()}
        y = kernel(*leaves.values(), scale)
        y.backward(seed)
        dump = {"y": y.detach()} | {f"grad/{name}": x.grad for name, x in leaves.items()}
        report = h.check(
            network_of(inputs, causal=True), inputs, dump, grad="y", cotangent=seed, diagnose=False
        )
        return [finding.verdict for finding in report.findings]

    assert all(verdict.passed for verdict in verdicts(1))
    assert all(verdict.is_fault for verdict in verdicts(1 + fault))


def test_a_fused_gradient_passes_where_one_large_score_takes_all_the_weight():
    generator = torch.Generator().manual_seed(0)
    q, v, seed = torch.randn(3, 1, 4, 24, 32, generator=generator)
    inputs = {"q": 6 * q, "k": 6 * q, "v": v}
    leaf = v.clone().requires_grad_()
    fused(inputs["q"], inputs["k"], leaf).backward(seed)
    network = network_of(inputs, causal=True)
    assert h.check(network, inputs, {"grad/v": leaf.grad}, grad="y", cotangent=seed)
    assert h.check(network, inputs, {"grad/v": leaf.grad * 1.001}, grad="y", cotangent=seed).verdict.is_fault


def test_scores_that_overflow_f16_excuse_nothing():
    # The first score is 320 above the second, so the result is the first value. As two infinities they tie.
    q = np.full((1, 1, 1, 64), 40, "f2")
    inputs = {"q": q, "k": np.concatenate([q, q - 1], 2), "v": np.float16([1, 5]).reshape(1, 1, 2, 1)}
    results = [np.full((1, 1, 1, 1), y, "f2") for y in (1, 3, np.nan)]
    assert [h.check(network_of(inputs), inputs, {"y": y}).verdict for y in results] == [
        "exact",
        "wrong",
        "wrong",
    ]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_the_gradient_of_a_deviation_may_read_a_rounded_mean(dtype):
    x = torch.randn(20, 64, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert assert_correct(lambda x: x.std(1), lambda x: x.std(1), x)
    with pytest.raises(AssertionError, match="grad/"):
        assert_correct(lambda x: x.std(1) + (x - x.detach()).sum(1) / 1000, lambda x: x.std(1), x)


@pytest.mark.parametrize("size", [1, 3000])
def test_a_sum_may_start_from_what_the_model_adds_to_the_product(size):
    random = np.random.default_rng(0)
    a, b, c = (random.standard_normal(shape, "f4") for shape in ((8, 300), (300, 12), (8, 12)))
    inputs = {"a": a, "b": b, "c": size * c}
    tape = h.Tape()
    x, y, z = (tape.input(name, each.shape) for name, each in inputs.items())
    tape.output(x @ y + z, "d")
    network, total = tape.seal(), size * c
    for k in range(300):
        total += a[:, k, None] * b[k]
    assert h.check(network, inputs, against={"d": total}).passed
    assert h.check(network, inputs, against={"d": total * np.float32(1.00002)}).verdict.is_fault
