"""Each probe of `assert_correct` finds a fault that the given inputs hide, and spares honest kernels."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp as hu
from halfulp.testing import PROBES, ProbeFailure, assert_correct


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def statuses(report, probe):
    return [each.status for each in report.probes if each.probe == probe]


def only_a_probe_finds(probe, kernel, reference, inputs, match="", make=None, **options):
    """`make` gives a fresh kernel, for one that keeps state."""
    assert_correct(make() if make else kernel, reference, inputs, **options)
    with pytest.raises(ProbeFailure, match=f'(?s)^wrong: under the probe "{probe}".*{match}') as failure:
        assert_correct(make() if make else kernel, reference, inputs, probes=probe, **options)
    assert f'probes="{probe}", seed=0' in str(failure.value)
    return failure.value


def test_a_counter_that_is_never_reset_shows_in_the_second_call():
    def make():
        total = torch.zeros(8)
        return lambda x: total.add_(x.sum(0)).clone()

    only_a_probe_finds("repeat", None, lambda x: x.sum(0), normal(4, 8), make=make, gradients=False)


def test_atomics_may_add_in_another_order_each_time():
    turns = itertools.count()

    def kernel(x):
        return sum(x.roll(next(turns), 0))

    report = assert_correct(kernel, lambda x: x.sum(0), normal(32, 8), probes="repeat", gradients=False)
    assert "the bits differ" in report.text()


def test_a_write_to_an_input_is_a_fault_unless_the_reference_writes_too():
    only_a_probe_finds("writes", torch.exp_, torch.exp, normal(5), "writes to input_0")
    only_a_probe_finds("writes", lambda x: np.exp(x, out=x), hu.exp, normal(5).numpy(), "writes to input_0")
    assert_correct(torch.exp_, lambda x: x.copy_(x.exp()), normal(5), probes=True, gradients=False)
    into = normal(5), torch.zeros(5)
    assert_correct(lambda x, y: torch.exp(x, out=y), lambda x, y: x.exp(), into, probes=True, gradients=False)


def doubling(backward):
    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)

    Doubling.backward = staticmethod(lambda context, g: backward(g))
    return Doubling


def test_a_backward_may_not_write_to_its_cotangent_or_ignore_its_strides():
    x = normal(4, 8)
    only_a_probe_finds("writes", doubling(lambda g: g.mul_(2)), lambda x: 2 * x, x, "the cotangent")
    ignoring = doubling(lambda g: 2 * g.as_strided(g.shape, (8, 1)))
    only_a_probe_finds("strided", ignoring, lambda x: 2 * x, x, "grad/x")


def test_memory_that_is_taken_for_zero_shows_when_it_is_nan():
    def kernel(x):
        # Whatever the allocator left there, short of NaN, is lost.
        return x.new_empty(8).clamp(0, 0) + x.sum(0)

    only_a_probe_finds("uninitialised", kernel, lambda x: x.sum(0), normal(4, 8))


def test_whole_numbers_show_one_lost_term_that_rounding_hides():
    def kernel(a, b):
        y = a.float() @ b.float()
        y[-1, -1] -= a[-1, -1].float() * b[-1, -1].float()
        return y.to(a.dtype)

    # The sums are near 4,096, where a term of 6 is less than half of their last place.
    row = normal(4096, dtype=torch.bfloat16)
    row[-1] = 2.5
    a, b = row.repeat(2, 1), row[:, None].repeat(1, 2)
    only_a_probe_finds("whole-numbers", kernel, torch.matmul, (a, b), "1 of 4 elements", gradients=False)


def test_whole_numbers_are_owed_exactly_only_where_nothing_rounds():
    a, b = normal(8, 1024, dtype=torch.bfloat16), normal(1024, 8, seed=1, dtype=torch.bfloat16)
    (outcome,) = assert_correct(torch.matmul, torch.matmul, (a, b), probes="whole-numbers").probes
    assert outcome.status == "passed" and outcome.detail.endswith("output, grad/input_0, grad/input_1")
    (outcome,) = assert_correct(torch.tanh, torch.tanh, normal(4, 8), probes="whole-numbers").probes
    assert outcome.status == "passed" and "exact" not in outcome.detail
    (outcome,) = assert_correct(
        lambda x: x * (1 / 3), lambda x: x / 3, normal(8), probes="whole-numbers"
    ).probes
    assert outcome.status == "passed" and "exact" not in outcome.detail


def test_whole_numbers_demand_no_one_slope_at_a_kink():
    def kernel(x):
        return torch.where(x >= 0, x, x / 4)

    assert_correct(kernel, lambda x: torch.where(x > 0, x, x / 4), normal(4, 8), probes="whole-numbers")


def attention(hidden_by=-torch.inf, reach=0):
    def kernel(q, k, v):
        is_hidden = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).triu(1 + reach)
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        return ((scores + torch.where(is_hidden, hidden_by, 0)).softmax(-1) @ v.float()).to(q.dtype)

    return kernel


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@pytest.mark.parametrize("reference", [causal, attention()], ids=["operator", "steps"])
def test_one_hot_values_show_weights_that_alike_values_hide(reference):
    q, k, v = (normal(1, 2, 16, 8, seed=seed, dtype=torch.float16) for seed in range(3))
    inputs = q, k, 1 + v * 2.0**-13
    only_a_probe_finds("one-hot", attention(reach=1), reference, inputs, gradients=False)
    report = assert_correct(attention(), reference, inputs, probes="one-hot", gradients=False)
    assert statuses(report, "one-hot") == ["passed"] * 2


def test_padding_that_happens_to_be_zero_gets_other_numbers():
    def reference(x, lengths):
        return torch.where((torch.arange(x.shape[1]) < lengths[:, None])[..., None], x, 0).sum(1)

    x, lengths = normal(2, 8, 4), torch.tensor([5, 8])
    x[0, 5:] = 0
    only_a_probe_finds("unread", lambda x, lengths: x.sum(1), reference, (x, lengths), gradients=False)
    assert "passed" in statuses(assert_correct(reference, reference, (x, lengths), probes=True), "unread")


def test_the_first_queries_may_not_see_later_keys():
    inputs = tuple(normal(1, 2, 32, 16, seed=seed, dtype=torch.float16) for seed in range(3))
    # The first query sees one key, whatever its own values, so the mask is left right for it.
    kernel = attention(hidden_by=torch.tensor([-torch.inf] + [-15.0] * 31)[:, None])
    only_a_probe_finds("unread", kernel, causal, inputs, "first 19 rows", gradients=False)


def test_a_kernel_that_ignores_strides_fails_and_one_that_checks_them_declines():
    def ignoring(x, y):
        return x.as_strided(x.shape, (x.shape[1], 1)) + y.as_strided(y.shape, (y.shape[1], 1))

    def checking(names):
        def kernel(x, y):
            assert all({"x": x, "y": y}[name].is_contiguous() for name in names), "contiguous, please"
            return ignoring(x, y)

        return kernel

    inputs = normal(4, 8), normal(4, 8, seed=1)
    failure = only_a_probe_finds("strided", ignoring, torch.add, inputs, gradients=False)
    assert not torch.equal(ignoring(*failure.inputs), sum(failure.inputs))
    only_a_probe_finds("strided", checking("x"), torch.add, inputs, "rows of input_1", gradients=False)
    report = assert_correct(checking("xy"), torch.add, inputs, probes="strided", gradients=False)
    assert statuses(report, "strided") == ["passed"] + ["declined"] * 4
    assert "contiguous, please" in report.text()


def test_reading_past_the_end_shows_though_it_is_multiplied_by_zero():
    def kernel(x):
        room = x.untyped_storage().nbytes() // 4 - x.storage_offset()
        tile = x.as_strided((min(room, 16),), (1,))
        return (tile * (torch.arange(len(tile)) < len(x))).sum()

    only_a_probe_finds("strided", kernel, torch.sum, normal(10), "NaN before and after", gradients=False)


def test_a_partial_tile_shows_at_a_ragged_extent():
    def whole_tiles(x):
        return x[:, : x.shape[1] // 8 * 8].sum(1)

    def refusing(x):
        if x.shape[1] % 8:
            raise ValueError("whole tiles only")
        return whole_tiles(x)

    def short(x):
        assert x.shape[1] <= 16
        return whole_tiles(x)

    x = normal(4, 16)
    only_a_probe_finds("ragged", short, lambda x: x.sum(1), x)
    failure = only_a_probe_finds("ragged", whole_tiles, lambda x: x.sum(1), x, "13 for 16 along axis 1")
    assert failure.inputs[0].shape == (4, 13)
    report = assert_correct(refusing, lambda x: x.sum(1), x, probes="ragged")
    assert statuses(report, "ragged") == ["declined", "passed"]


def test_an_extent_that_is_written_into_the_kernel_or_the_reference_is_left_alone():
    x = normal(2, 16)
    report = assert_correct(lambda x: x.sum(1) / 16, lambda x: x.mean(1), x, probes="ragged")
    assert statuses(report, "ragged") == ["declined"]
    report = assert_correct(lambda x: x.sum(1), lambda x: x.view(2, 16).sum(1), x, probes="ragged")
    assert statuses(report, "ragged") == ["skipped"]
    report = assert_correct(lambda x, n: x.sum(1) / n, lambda x, n: x.mean(1), (x, 16), probes="ragged")
    assert statuses(report, "ragged") == ["skipped"]


def soft_labels():
    """The kernel relies on each row's sum being one."""
    inputs = normal(4, 12), normal(4, 12, seed=1).softmax(-1)
    return lambda x, p: x.logsumexp(1) - (p * x).sum(1), lambda x, p: -(p * x.log_softmax(1)).sum(1), inputs


def saved_statistic():
    x = normal(4, 12)
    return lambda x, lse: (x - lse).exp(), lambda x, lse: x.softmax(1), (x, x.logsumexp(1, keepdim=True))


def positive_scales():
    inputs = normal(4, 12), normal(12, seed=1).abs() + 0.1
    return lambda x, s: x * s.abs(), lambda x, s: x * s, inputs


def quantised_codes():
    def kernel(x, codes, scales):
        assert codes.min() >= 0 and codes.max() < 16 and (scales > 0).all()
        return x @ (codes - 8.0) * scales

    codes = torch.randint(16, (24, 10), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    inputs = normal(4, 24), codes, normal(10, seed=1).abs() + 0.1
    return kernel, lambda x, codes, scales: x @ ((codes - 8.0) * scales), inputs


def labels():
    inputs = normal(6, 12), torch.tensor([0, 11, 3, -100, 10, 7])
    return F.cross_entropy, lambda x, y: F.nll_loss(x.log_softmax(1), y), inputs


def additive_mask():
    mask = torch.zeros(6, 6).masked_fill(torch.ones(6, 6, dtype=torch.bool).triu(1), -1e9)
    inputs = normal(6, 6), mask
    return (
        lambda x, m: x.masked_fill(m < -1e8, -torch.inf).softmax(1),
        lambda x, m: (x + m).softmax(1),
        inputs,
    )


def repeated_table():
    """The reference reads both halves, and the kernel one."""
    inputs = normal(4, 16), normal(4, 8, seed=1).repeat(1, 2)
    return lambda x, t: x * t.chunk(2, 1)[0].repeat(1, 2), lambda x, t: x * t, inputs


def symmetric_matrix():
    inputs = normal(4, 10), normal(10, 10, seed=1) + normal(10, 10, seed=1).T
    return torch.matmul, lambda x, a: x @ (a.tril() + a.tril(-1).T), inputs


def offsets():
    def kernel(x, starts):
        return torch.cat([x[a:b] - x[a] for a, b in itertools.pairwise(starts.tolist())])

    def reference(x, starts):
        return x - x[starts[(torch.arange(len(x))[:, None] >= starts[1:]).sum(1)]]

    return kernel, reference, (normal(12, 5), torch.tensor([0, 2, 7, 12]))


def fourier_convolution():
    def kernel(x, w):
        n = len(x) + len(w)
        return torch.fft.irfft(torch.fft.rfft(x.double(), n) * torch.fft.rfft(w.double(), n), n)[
            : len(x)
        ].float()

    return (
        kernel,
        lambda x, w: F.pad(x, (len(w) - 1, 0)).unfold(0, len(w), 1) @ w.flip(0),
        (normal(20), normal(5)),
    )


@pytest.mark.parametrize(
    "case",
    [
        soft_labels,
        saved_statistic,
        positive_scales,
        quantised_codes,
        labels,
        additive_mask,
        repeated_table,
        symmetric_matrix,
        offsets,
        fourier_convolution,
    ],
)
def test_probes_keep_to_the_domain_of_the_given_inputs(case):
    report = assert_correct(*case(), probes=True, gradients=False)
    assert {each.probe for each in report.probes} == set(PROBES)
    assert "declined" not in {each.status for each in report.probes}


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_numpy_and_jax_kernels_are_probed_too(convert):
    inputs = {"a": convert(normal(4, 16).numpy()), "b": convert(normal(16, 5).numpy())}
    report = assert_correct(lambda a, b: a @ b, lambda a, b: a @ b, inputs, probes=True)
    assert statuses(report, "ragged") == ["passed"] * 3
    only_a_probe_finds(
        "ragged", lambda a, b: a[:, : len(b) // 8 * 8] @ b[: len(b) // 8 * 8], lambda a, b: a @ b, inputs
    )


def test_a_module_is_probed_and_its_inputs_stay():
    module, x = torch.nn.Linear(8, 4), normal(10, 8)
    report = assert_correct(module, module, x, probes=True)
    assert statuses(report, "ragged") == ["passed", "skipped"]
    assert torch.equal(x, normal(10, 8))


def test_a_kernel_of_indices_is_probed():
    report = assert_correct(lambda x: x.argmax(1), lambda x: x.argmax(1), normal(6, 20), probes=True)
    assert statuses(report, "ragged") == ["passed"] * 2


def test_unknown_options_are_refused():
    with pytest.raises(hu.UsageError, match="no probe 'ones'"):
        assert_correct(torch.exp, torch.exp, normal(2), probes=["ones"])
    with pytest.raises(hu.UsageError, match="precision"):
        assert_correct(torch.exp, torch.exp, normal(2), precision="tight")
