"""Each imported ATen operator is PyTorch's function, value and gradient, as one operation."""

import math
import random
from functools import partial

import mpmath
import numpy as np
import opinfo
import pytest
import torch
import torch.nn.functional as F
from like_torch import numbers
from torch import nn

import halfulp as hu
from halfulp.pytorch.routing import convert
from halfulp.testing import assert_correct

aten, T, INF, NAN = torch.ops.aten, torch.tensor, math.inf, math.nan


def half(*values):
    return T(values, dtype=torch.half)


def judged(function, *operands):
    """The kind of outcome, with gradients by every float."""
    tensors = [each.detach().requires_grad_(each.is_floating_point()) for each in operands]
    outcome = opinfo.judge(lambda *given: torch.utils._pytree.tree_leaves(function(*given)), tensors)
    return outcome.detail or outcome.kind


def cases(**table):
    return pytest.mark.parametrize("case", table.values(), ids=list(table))


@pytest.mark.campaign
@pytest.mark.parametrize(
    ("dtype", "count"), [("f32", 300), ("f16", 80), ("bf16", 80), ("i8", 40), ("bool", 20)]
)
def test_a_seeded_part_of_pytorchs_own_samples_is_right_or_refused(dtype, count):
    names = [
        name for name, op in opinfo.OPERATORS.items() if opinfo.DTYPES[dtype] in op.supported_dtypes("cpu")
    ]
    found = [
        (name, outcome)
        for name in random.Random(dtype).sample(names, count)
        for outcome in opinfo.outcomes(name, opinfo.DTYPES[dtype], 2)
    ]
    assert [each for each in found if each[1].kind in ("wrong", "error")] == []
    assert sum(outcome.kind in ("rounded", "near") for _, outcome in found) > 0.7 * len(found)


def test_the_campaign_tells_one_rounding_from_two_and_both_from_a_fault():
    wide = T([1 + 2**-12, 3.0], dtype=torch.float64)
    verdicts = [opinfo.compare(half(first, 3), wide.half(), wide) for first in (1, 1 + 2**-10, 1.01, NAN)]
    assert verdicts[:2] == ["rounded", "near"]
    assert not set(verdicts[2:]) & set(opinfo.KINDS)


PAIRS = T([[1.0, 2], [1, 2], [0, 5]])
BIG, Q = half(300, -300, 200, 260), torch.full((1, 1, 1, 64), 40.0).half()
K, V = torch.cat([Q, Q - 1], 2), half(1, 5).reshape(1, 1, 2, 1).expand(1, 1, 2, 64).contiguous()


@cases(
    attention=(F.scaled_dot_product_attention, Q, K, V),
    baddbmm=(lambda q, k: torch.baddbmm(q.new_zeros(()), q, k.mT, beta=0, alpha=0.125), Q[0], K[0]),
    addmv=(lambda x: torch.addmv(x[:1], x[None], x, alpha=0.01, beta=0.3), BIG),
    addbmm=(lambda x: torch.addbmm(x[0], x.view(2, 1, 2), x.view(2, 2, 1), alpha=0.01), BIG),
    addr=(lambda x: torch.addr(x, x, x, alpha=0.001), BIG),
    addcmul=(lambda x: torch.addcmul(x, x, x, value=0.001), BIG),
    add_with_alpha=(lambda a, b: torch.add(a, b, alpha=2), half(-60000), half(40000)),
    lerp=(lambda a, b: torch.lerp(a, b, 0.25), half(-60000), half(60000)),
    einsum=(lambda x, y: torch.einsum("i,i,i->", x, x, y), BIG, half(*[1e-3] * 4)),
    bilinear=(lambda x, w: F.bilinear(x, x, w), BIG, torch.eye(4)[None].half() / 512),
    over_a_count=(lambda x, mask: x / mask.sum(), half(105), torch.ones(70000, dtype=torch.bool)),
    over_a_kept_count=(lambda x, n: x / n, half(105, 7), T([70000])),
    times_a_large_number=(lambda x: x * 1e5, half(0.25, 1e-4)),
    times_a_wide_scalar=(torch.mul, half(0.25, 1e-4), T(1e5)),
    narrowing_mean=(lambda x: x.mean(dtype=torch.half), T([7e4, -6.9e4])),
    std=(torch.std, BIG),
    std_mean=(torch.std_mean, BIG),
    norm_of_order_3=(lambda x: x.norm(3), BIG),
    norm_of_order_20=(lambda x: x.norm(20), T([3e10, -2e10])),
    dist=(lambda x: torch.dist(x, x.flip(0), 3), BIG),
    hypot=(lambda x: torch.hypot(x, x.flip(0)), BIG),
    cosine_similarity=(lambda x: F.cosine_similarity(x, x.flip(0), 0), BIG),
    cosine_similarity_of_zeros=(lambda x: F.cosine_similarity(x.detach(), x.detach(), 0), half(0, 0)),
    huber_loss=(lambda x: F.huber_loss(x, -x, delta=1000), half(300, 0, 0, 0)),
    kl_div=(lambda x, p: aten.kl_div(x, p), half(-4e4, -4e4), half(1, 1)),
    smoothed_cross_entropy=(lambda x: F.cross_entropy(x, T([0]), label_smoothing=0.1), half(4e4, 0, 0)[None]),
    nanmean=(torch.nanmean, half(6e4, 6e4, NAN)),
    scatter_mean=(lambda x: x[:1].scatter_reduce(0, T([0, 0]), x, "mean"), half(6e4, 5e4)),
    mean_of_a_bag=(lambda w: F.embedding_bag(T([[0, 1]]), w, mode="mean"), half(6e4, 5e4)[:, None]),
    cumprod=(lambda x: x.cumprod(0)[-1], half(300, 300, 1e-3)),
    renorm=(lambda x: x.view(2, 2).renorm(2, 0, 100), BIG),
    cov=(lambda x: torch.cov(x, fweights=T([1, 2, 1, 30])), BIG),
    quantile=(lambda x, q: x.quantile(q, 0), PAIRS.flip(1), T([0.3, 0.9])),
    deg2rad=(torch.deg2rad, torch.arange(100.0)),
    log2=(torch.log2, T([8.0, 3, 1e-40, 2.0**100])),
    adaptive_pool=(lambda x: F.adaptive_avg_pool2d(x, 2), numbers(1, 5, 7, dtype=torch.half)),
)
def test_nothing_is_rounded_or_overflows_inside_an_operator(case):
    assert judged(*case) == "rounded"


EDGES = T([0, -0.0, 0.5, -0.5, 1, -1, 3, -3, 6, 20, 21, -20, 90, -110, 710, -800, 3e38, -3e38])


@pytest.mark.parametrize(
    "function",
    [
        *(F.elu, F.selu, F.celu, F.hardswish, F.hardsigmoid, F.hardtanh, F.relu6, F.hardshrink, F.softshrink),
        *(F.mish, F.logsigmoid, F.softplus, F.leaky_relu, torch.frac, torch.nan_to_num, torch.sign),
        partial(F.softplus, beta=3, threshold=1.5),
        partial(F.threshold, threshold=0.5, value=7),
        partial(torch.logit, eps=0.25),
        lambda x: torch.xlogy(x.clamp(-1, 1), x.abs() + 1),
        lambda x: F.prelu(x, x[2:3]),
        lambda x: F.glu(torch.stack([x.flip(0), x]), 0),
        lambda x: torch.copysign(x, x.flip(0)),
        lambda x: torch.fmax(x, x.abs()),
        lambda x: torch.logaddexp(x, x.abs()),
        lambda x: torch.logaddexp2(x[:16], x[:16].abs()),
        lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none"),
        lambda x: F.soft_margin_loss(x[:14], torch.ones(14), reduction="none"),
    ],
)
def test_gradients_at_kinks_and_extremes_are_pytorchs(function):
    assert judged(function, EDGES) == "rounded"


ZEROS = torch.zeros(2, 3)


@cases(
    std_of_equals=(torch.std, T([2.0, 2])),
    std_mean_of_equals=(torch.std_mean, T([2.0, 2])),
    **{f"norm_{p}_at_zero": (partial(torch.norm, p=p, dim=1), ZEROS) for p in (0.5, 1, 1.5, 2, 3, INF)},
    norm_beside_a_zero=(partial(torch.norm, p=0.5), T([0.0, 4])),
    renorm=(lambda x: x.renorm(2, 0, 1), ZEROS),
    cdist_to_itself=(lambda x: torch.cdist(x, x), PAIRS),
    cdist_by_product=(lambda x: torch.cdist(x, x), PAIRS.repeat(9, 1)),
    pdist=(partial(F.pdist, p=3), PAIRS),
    short_cosine=(lambda x: F.cosine_similarity(x, PAIRS, eps=4), PAIRS.flip(1)),
    nearest_that_doubles=(partial(F.interpolate, scale_factor=2.1), torch.arange(6.0).view(1, 1, 6)),
    meeting_bounds=(torch.clamp, T([0.0, 1, 2]), torch.ones(3), torch.ones(3)),
    padding_from_the_end=(lambda w: F.embedding_bag(T([[2, 0]]), w, mode="max", padding_idx=-1), PAIRS),
    atan2_at_the_origin=(torch.atan2, ZEROS, ZEROS),
    cumprod_through_zeros=(lambda x: x.cumprod(0), T([2.0, 0, 3, 0, 5])),
    median_of_equals=(torch.median, T([1.0, 2, 2, 2, 5])),
    median_with_nan=(lambda x: x.median(1), T([[1, NAN, 0], [3, 1, 2]])),
    cummax_of_equals=(lambda x: x.cummax(0), T([1.0, 1, 0, 2, 2])),
    scatter_of_equal_maxima=(lambda x: x[:2].scatter_reduce(0, T([0, 0, 1]), x, "amax"), T([1.0, 1, 0])),
    bce_at_its_clamps=(
        lambda p: F.binary_cross_entropy(p, T([0.0, 1, 1, 0.5]), reduction="none"),
        T([1, 0, 1, 1e-20]),
    ),
    weighted_bce=(lambda p, y: F.binary_cross_entropy(p, y, T([2.0, 3])), T([0.25, 0.5]), T([0.5, 1])),
    pos_weight=(
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=T([2.0, 3])),
        T([0, -90.0]),
        T([0.5, 1]),
    ),
    border_of_a_grid=(
        lambda x, grid: F.grid_sample(x, grid, padding_mode="border", align_corners=True),
        numbers(1, 1, 3, 3).float(),
        T([[[[-1.0, 1], [2, 0]]]]),
    ),
)
def test_gradients_at_ties_and_zeros_are_pytorchs(case):
    assert judged(*case) == "rounded"


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    x = T([[0.0, 1, 2], [0, 3, 4], [0, 5, 7]])
    gradient = hu.from_torch(lambda x: x.det(), torch.eye(3)).run(x).backward("output")["x"]
    np.testing.assert_allclose(gradient, [[1, 0, 0], [3, 0, 0], [-2, 0, 0]], atol=1e-14)


BYTES, LINE = T([-128, -7, -1, 0, 5, 127], dtype=torch.int8), torch.arange(4.0).view(1, 1, 4)
TENTHS = T([0.1, 0.3, 0.7, 1, -1, 2.1, 0, -0.0, 1e30])


@cases(
    integer_floor_division=(lambda a: a[:, None] // T([3, -3, 127, -128], dtype=torch.int8), BYTES),
    integer_remainder=(lambda a: a[:, None] % T([3, -3, 127, -128], dtype=torch.int8), BYTES),
    integer_power=(lambda a: a[:, None] ** T([0, 1, 7, -1, -2], dtype=torch.int8), BYTES),
    wrapping_number=(lambda a: (a.byte() + -1) * 300 == 300, BYTES),
    float_floor_division=(lambda a: a[:-1, None] // T([0.1, -0.3, INF, 0]), TENTHS),
    floor_division_by_a_number=(lambda a: a[:-1] // 0.1, TENTHS),
    narrow_floor_division=(lambda a: torch.cat([a // 0.1, 0.3 // a]), TENTHS[:6].bfloat16()),
    truncating_division=(lambda a: torch.div(a, 0.1, rounding_mode="trunc"), TENTHS),
    narrow_remainder=(lambda a: a % 0.1, TENTHS[:6].half()),
    decimals=(lambda a: a.round(decimals=1), T([0.15, 0.25, 0.35, 0.45, 1.05])),
    bound_in_f32=(
        lambda a: torch.cat([F.hardshrink(a, 0.1), F.threshold(a, 0.1, 7), F.softshrink(a, 0.1)]),
        TENTHS,
    ),
    root_as_a_power=(lambda a: a**0.5, T([-INF, 4])),
    sign_of_nan=(torch.sign, T([NAN, -2])),
    negative_to_unsigned=(lambda a: a.byte(), T([-1.5, 3.9])),
    integers_beside_half=(torch.mul, half(0.5, 0.5), T([2049, 3])),
    in_place_from_wider=(lambda a, b: a.clone().mul_(b), half(0.5, 0.25), T([1e5, 2e5])),
    logical_not_in_place=(lambda x: x.clone().logical_not_(), T([1, 0], dtype=torch.uint8)),
    any_over_no_axes=(lambda x: aten.any.dims(x, []), PAIRS),
    **{
        f"cropping_{mode}_pad": (
            lambda x, mode=mode: torch.cat([F.pad(x, (-1, 2), mode), F.pad(x, (2, -2), mode)], 2),
            LINE,
        )
        for mode in ("circular", "reflect", "replicate", "constant")
    },
    **{
        f"{mode}_{size}": (
            partial(F.interpolate, size=size, mode=mode),
            torch.arange(26.0 * 14).view(1, 1, 26, 14),
        )
        for mode in ("nearest", "nearest-exact")
        for size in ((22, 46), (44, 23), (154, 92))
    },
    nearest_by_a_scale=(
        partial(F.interpolate, scale_factor=(1.7, 0.35)),
        torch.arange(400.0).view(1, 1, 20, 20),
    ),
    gather_of_a_scalar=(lambda x: x[0].gather(0, T([0])), T([0.25, 0.5])),
    axis_of_a_scalar=(
        lambda x: x.cumsum(0) + x.softmax(-1) + x.sort().values + x.max(0).values + x.flip(0),
        T(2.0),
    ),
    rows_under_a_mask=(lambda x: x.index_put((x[:, 0] > 0,), x[:2] * 2), PAIRS),
    masked_scatter=(lambda x: x.masked_scatter(x[0] > 1, x * 3), PAIRS),
    repeat_interleave=(lambda x, n: x.repeat_interleave(n, 0, output_size=5), PAIRS, T([2, 0, 3])),
    searchsorted=(lambda x: torch.searchsorted(T([0.1, 0.1, 1, NAN]), x, right=True), T([0.1, 0, INF, NAN])),
    histc=(lambda x: x.histc(10, 0, 1), torch.arange(-1, 12) / 10),
)
def test_indices_integers_and_jumps_are_exactly_pytorchs(case):
    function, *operands = case
    network = convert(function, tuple(operands)).network
    run = network.forward(dict(zip(network.input_names, operands, strict=True)))
    torch.testing.assert_close(
        hu.to_torch(run["output"]), function(*operands), rtol=0, atol=0, equal_nan=True
    )


@cases(
    public=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    cpu=lambda q, k, v: aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=True)[0],
    math=lambda q, k, v: aten._scaled_dot_product_attention_math(q, k, v, is_causal=True)[0],
)
def test_each_spelling_of_attention_is_the_one_composite(case):
    q, k, v = numbers(3, 1, 2, 4, 8, dtype=torch.bfloat16)
    nodes = hu.from_torch(case, (q, k, v)).network.nodes
    assert [node.operation for node in nodes if node.operands] == ["attention"]
    assert judged(case, q, k, v) == "rounded"


def test_a_result_that_is_private_to_pytorch_is_refused_where_it_is_read():
    with pytest.raises(hu.UnsupportedError):
        hu.from_torch(lambda q: aten._scaled_dot_product_flash_attention_for_cpu(q, q, q)[1] + 1, Q)


@cases(
    lstm=lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    projected=lambda: nn.LSTM(3, 4, bias=False, proj_size=2),
    gru=lambda: nn.GRU(3, 4, 2, bidirectional=True),
    tanh=lambda: nn.RNN(3, 4),
    relu=lambda: nn.RNN(3, 4, nonlinearity="relu"),
    lstm_cell=lambda: nn.LSTMCell(3, 4),
    gru_cell=lambda: nn.GRUCell(3, 4, bias=False),
)
def test_recurrent_layers_keep_f32_between_their_steps(case):
    torch.manual_seed(0)
    layer = case().bfloat16()
    names, weights = zip(*layer.named_parameters(), strict=True)
    x = numbers(*([5, 3] if isinstance(layer, nn.RNNCellBase) else [5, 2, 3]), dtype=torch.bfloat16)

    def function(x, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), (x,))

    assert judged(function, x, *weights) == "rounded"


def _ndtri(p):
    return mpmath.findroot(
        lambda y: mpmath.log(mpmath.ncdf(y) / p), torch.special.ndtri(T(float(p), dtype=torch.float64)).item()
    )


WIDE = [-700, -26, -24.9, -3, -1e-3, 1e-9, 0.7, 8, 24.9, 25.1, 300]
POLES_APART = [-20.5, -7.001, -0.3, 1e-3, 1, 2.5, 40, 1e6]


@cases(
    erfinv=(torch.erfinv, mpmath.erfinv, [-1 + 2**-24, -0.6, -1e-20, 0.3, 0.49, 0.51, 0.999]),
    ndtri=(torch.special.ndtri, _ndtri, [1e-30, 1e-3, 0.24, 0.4, 0.76, 0.9999]),
    erfcx=(torch.special.erfcx, lambda x: mpmath.exp(x * x) * mpmath.erfc(x), [*WIDE[1:], 1e5]),
    log_ndtr=(torch.special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-1e5, *WIDE[:8]]),
    i0=(torch.i0, partial(mpmath.besseli, 0), WIDE),
    i1=(torch.special.i1, partial(mpmath.besseli, 1), WIDE),
    i0e=(torch.special.i0e, lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x)), [*WIDE, 1e5]),
    i1e=(torch.special.i1e, lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), [*WIDE, 1e5]),
    sinc=(torch.sinc, mpmath.sincpi, [1e-9, 9e-4, 0.1, 1, -2, 2.5]),
    **{
        f"polygamma_{n}": (partial(torch.polygamma, n), partial(mpmath.psi, n), POLES_APART)
        for n in (1, 2, 5, 20)
    },
)
def test_special_functions_and_their_slopes_are_far_more_precise_than_f32(case):
    function, definition, points = case
    x = T(points, dtype=torch.float64)
    network = convert(lambda x: function(x), x).network
    run = network.forward({"x": x})
    with mpmath.workdps(50):
        values = [float(definition(mpmath.mpf(each))) for each in points]
        slopes = [
            float(mpmath.diff(definition, each, h=abs(each) * mpmath.mpf(10) ** -15)) for each in points
        ]
    np.testing.assert_allclose(run["output"], values, rtol=1e-13)
    np.testing.assert_allclose(run.vjp("output", torch.ones_like(x))["x"], slopes, rtol=1e-11)


LABELS = torch.arange(16)


@cases(
    number=lambda a, b: a + 0.3,
    sinc=lambda a, b: a.sinc(),
    alpha=lambda a, b: torch.add(a, b, alpha=0.3),
    cosine_similarity=lambda a, b: F.cosine_similarity(a, b),
    smoothing=lambda a, b: F.cross_entropy(a, LABELS, label_smoothing=0.1, reduction="none"),
    resizing=lambda a, b: F.interpolate(a[None, None], (23, 45), mode="bilinear"),
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorch_may_round_between_the_steps_of_an_operator_but_not_be_wrong(case, dtype):
    a, b = numbers(2, 16, 32, dtype=dtype)
    assert_correct(case, case, (a, b), gradients=False)
    with pytest.raises(AssertionError, match="wrong|imprecise"):
        assert_correct(lambda a, b: case(a, b) * 1.125, case, (a, b), gradients=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pytorch_may_round_the_angle_of_sinc(dtype):
    x = torch.linspace(-1000, 1000, 512, dtype=dtype)
    assert_correct(torch.sinc, torch.sinc, (x,))
    with pytest.raises(AssertionError, match="wrong|imprecise"):
        assert_correct(lambda x: torch.sinc(x * 1.0001), torch.sinc, (x,))


@cases(sinc=lambda a: a.sinc(), norm=lambda a: torch.linalg.vector_norm(a, -2, 1))
def test_pytorch_may_round_between_the_kernels_of_a_built_ins_gradient(case):
    a = (torch.rand(12, 12, generator=torch.Generator().manual_seed(0)) * 3 + 0.1).bfloat16()
    assert_correct(case, case, (a,))
