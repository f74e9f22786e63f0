"""An ONNX operator is one operation, with ONNX's value at the edges of its domain."""

import itertools

import ml_dtypes
import mpmath
import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx_cases import Builder, disagreements, f32, i64, run_onnxruntime

import halfulp as hu


def run(b, outputs=None):
    return hu.load(b.model(outputs)).run(b.feeds)


def one(op_type, *inputs, opset=29, outputs=1, **attributes):
    """The last output of one node, as a flat list."""
    b = Builder(opset)
    names = [x if isinstance(x, str) else b.input(x) for x in inputs]
    results = getattr(b, op_type)(*names, outputs=outputs, **attributes)
    return run(b)[results if outputs == 1 else results[-1]].ravel().tolist()


def half(*values):
    return np.array(values, np.float16)


VALUES = f32(1, 3, 1000).reshape(1, 1, 3, 1)
QUERY, KEYS = np.zeros((1, 1, 1, 2), np.float32), np.zeros((1, 1, 3, 2), np.float32)


def test_attention_scores_do_not_overflow_in_f16():
    q = np.full((1, 1, 1, 64), 40, np.float16)
    k, v = np.concatenate([q, q - 1], 2), half(1, 5).reshape(1, 1, 2, 1)
    assert one("Attention", q, k, v) == [1]
    assert one("Attention", q, k, v, outputs=4) == [64 * 40 * 40 / 8, 64 * 40 * 39 / 8]


def test_attention_caps_its_scores_before_the_mask():
    assert one("Attention", QUERY, KEYS, VALUES, f32([0, 0, -3e38]), opset=23, softcap=2.0) == [2]


def test_causal_queries_are_the_last_of_the_valid_keys():
    assert one("Attention", QUERY, KEYS, VALUES, "", "", "", i64(2), opset=24, is_causal=1) == [2]
    assert one("Attention", KEYS, KEYS, VALUES, "", "", "", i64(2), opset=24, is_causal=1) == [0, 1, 2]


def test_attention_agrees_with_the_reference_for_every_combination_of_masks():
    b = Builder(25)
    q, k, v = b.normal(2, 4, 3, 2), b.normal(2, 2, 5, 2), b.normal(2, 2, 5, 3)
    masks = ["", b.normal(3, 4), b.input(b.random.random((4, 3, 1)) < 0.7)]
    caches = [[], [b.normal(2, 2, 2, 2), b.normal(2, 2, 2, 3)], ["", "", b.input(i64(2, 4))]]
    for mask, cache, causal, (left, right), stage in itertools.product(
        masks, caches, [0, 1], [(-1, -1), (1, 1)], [2, 3]
    ):
        window = {"left_window_size": left, "right_window_size": right}
        b.Attention(
            q,
            k,
            v,
            mask,
            *cache,
            outputs=4,
            is_causal=causal,
            softcap=1.5,
            qk_matmul_output_mode=stage,
            **window,
        )
    reference = ReferenceEvaluator(b.model())
    expected = dict(zip(reference.output_names, reference.run(None, b.feeds), strict=True))
    assert disagreements(run(b), expected, 1e-5) == {}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_attention_has_the_bits_of_the_built_in_one(dtype):
    b = Builder(23)
    y = b.Attention(*(b.normal(1, heads, 5, 3, dtype=dtype) for heads in (4, 2, 2)), is_causal=1)
    tape = hu.Tape()
    tape.output(hu.attention(*(tape.input(name, default=x) for name, x in b.feeds.items()), causal=True), y)
    ours, theirs, ones = run(b), tape.seal().run(), np.ones((1, 4, 5, 3), dtype)
    assert ours[y].tobytes() == theirs[y].tobytes()
    assert all(ours.vjp(y, ones)[x].tobytes() == theirs.vjp(y, ones)[x].tobytes() for x in b.feeds)


def edges(b):
    x = b.normal(4, 5)
    for mode in ["wrap", "edge", "reflect"]:
        b.Pad(x, i64(-1, 2, 2, -2), mode=mode)
    boxes = f32([1, 1, 1, 1], [1, 1, 1, 3], [3, 3, 1, 1], [0, 1, 3, 2])
    for coordinates, ratio in itertools.product(["half_pixel", "output_half_pixel"], [0, 2]):
        options = {"coordinate_transformation_mode": coordinates, "sampling_ratio": ratio, "output_width": 2}
        b.RoiAlign(b.normal(1, 2, 4, 4), boxes, i64(0, 0, 0, 0), **options)
    for (op, gates, states), direction in itertools.product(
        [(b.RNN, 1, 1), (b.GRU, 3, 1), (b.LSTM, 4, 2)], ["forward", "reverse"]
    ):
        weights = [b.normal(1, 2 * gates, 2), b.normal(1, 2 * gates, 2), b.normal(1, 4 * gates)]
        initial = [b.normal(1, 3, 2) for _ in range(states)]
        lengths = b.input(np.int32([0, 2, 1]))
        op(
            b.normal(2, 3, 2),
            *weights,
            lengths,
            *initial,
            hidden_size=2,
            direction=direction,
            outputs=1 + states,
        )


def test_negative_pads_empty_boxes_and_empty_sequences_agree_with_onnxruntime():
    b = Builder(19)
    edges(b)
    assert disagreements(run(b), run_onnxruntime(b.model(), b.feeds), 1e-5) == {}


def test_an_infinite_coordinate_samples_the_border_or_nothing():
    image, grid = f32([[[1, 2], [3, 4]]]), f32([[[np.inf, -1], [-np.inf, 1e30]]])
    assert one("GridSample", image, grid, padding_mode="border") == [2, 3]
    assert one("GridSample", image, grid) == [0, 0]


def test_a_recurrence_of_no_steps_ends_in_zeros_and_a_length_past_the_input_is_refused():
    weights, state = np.ones((1, 1, 1), np.float32), np.ones((1, 2, 1), np.float32)
    assert one("RNN", np.ones((0, 2, 1), np.float32), weights, weights, "", "", state, outputs=2) == [0, 0]
    for length in (2, -1):
        with pytest.raises(hu.Error, match="out of range"):
            one("RNN", state, weights, weights, "", np.int32([1, length]))


@pytest.mark.parametrize(("kind", "order"), [("RNN", [0]), ("GRU", [1, 0, 2]), ("LSTM", [0, 3, 1, 2])])
def test_a_recurrence_and_its_gradients_are_pytorchs_in_f64_rounded_once(kind, order):
    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(3, 4, bidirectional=True).half().double()
    x = torch.randn(20, 2, 3).half().double().requires_grad_()
    y = module(x)[0]
    y.sum().backward()

    def stored(read, *kinds):
        def gates(name):
            return read(getattr(module, name)).unflatten(0, (-1, 4))[order].flatten(0, 1)

        rows = [torch.cat([gates(f"{kind}_l0{way}") for kind in kinds]) for way in ("", "_reverse")]
        return torch.stack(rows).numpy().astype(np.float16)

    groups = [["weight_ih"], ["weight_hh"], ["bias_ih", "bias_hh"]]
    b = Builder()
    names = [b.input(x.detach().half().numpy()), *(b.input(stored(torch.detach, *each)) for each in groups)]
    extra = {"linear_before_reset": 1} if kind == "GRU" else {}
    output = getattr(b, kind)(*names, hidden_size=4, direction="bidirectional", **extra)
    result = run(b)
    expected = y.detach().unflatten(2, (2, 4)).transpose(1, 2).numpy().astype(np.float16)
    assert (result[output] == expected).all()
    gradients = result.vjp(output, np.ones_like(expected))
    slopes = [x.grad.numpy().astype(np.float16), *(stored(lambda p: p.grad, *each) for each in groups)]
    assert all((gradients[name] == slope).all() for name, slope in zip(names, slopes, strict=True))


def test_a_recurrence_does_not_overflow_between_its_projections():
    x, weights = half([[300]]), half([[300]])
    assert one("RNN", x, weights, -weights, "", "", x) == [0]


def test_what_follows_a_sequences_end_reaches_no_gradient():
    b = Builder()
    x, w = b.input(f32([[1]], [[np.nan]])), b.input(f32([[0]]))
    y = b.RNN(x, w, f32([[0]]), "", np.int32([1]))
    assert run(b).vjp(y, np.ones((2, 1, 1, 1), np.float32))[w].tolist() == [[[1]]]


def test_new_operators_have_the_gradients_of_their_values():
    b = Builder(29)

    def x(*shape):
        return b.normal(*shape, dtype=np.float64)

    lengths, cell = np.int32([3, 1]), {"hidden_size": 2, "direction": "reverse", "clip": 1.5}
    results = [
        b.GRU(x(3, 2, 2), x(1, 6, 2), x(1, 6, 2), x(1, 12), lengths, x(1, 2, 2), **cell),
        *b.LSTM(x(3, 2, 2), x(1, 8, 2), x(1, 8, 2), "", lengths, "", x(1, 2, 2), x(1, 6), outputs=3, **cell),
        *b.LinearAttention(
            x(1, 3, 4), x(1, 3, 2), x(1, 3, 3), x(1, 1, 2, 3), x(1, 3, 2), x(1, 3, 1),
            q_num_heads=2, kv_num_heads=1, outputs=2,
        ),
        *b.CausalConvWithState(
            x(1, 2, 3), x(2, 1, 2), x(2), x(1, 2, 2), dilation=2, activation="silu", outputs=2
        ),
        b.GroupedMatMul(x(2, 3), x(3, 3, 2), i64([2, 2], [0, 1]), x(3, 2)),
        b.ScatterElements(x(3), i64(0, 0, 2), x(3), reduction="mean"),
        b.LogCumSumExp(x(5, 2)),
        b.GeGLU(x(3), x(3)),
        b.SwiGLU(x(3), x(3), alpha=0.5),
        b.MeanVarianceNormalization(x(2, 3), axes=[1]),
    ]  # fmt: skip
    loss = b.Sum(*(b.ReduceSum(b.Sin(b.Add(y, np.float64(0.5))), keepdims=0) for y in results))
    model = hu.load(b.model([loss]))
    gradients = model.run(b.feeds).backward(loss)
    for name, values in b.feeds.items():
        step = 1e-6 * b.random.normal(size=values.shape)
        up, down = (model.run({**b.feeds, name: values + s})[loss] for s in (step, -step))
        assert np.vdot(gradients[name], step) == pytest.approx((up - down) / 2, 1e-4), name


def test_products_of_several_steps_do_not_overflow_between_them():
    big = half([300])
    assert one("Gemm", big, big, alpha=2.0**-10) == half(90000 / 1024).tolist()
    assert one("Einsum", big, big, half([2**-10]), equation="ij,jk,kl->il") == half(90000 / 1024).tolist()
    assert one("Gemm", np.int32([[3]]), np.int32([[5]]), np.int32([1]), alpha=2.0, beta=3.0) == [33]


def test_a_norm_of_f16_with_f32_statistics_is_rounded_once():
    # In f32 the result would be halfway between two f16 values, and then go to the even one.
    operands = half([1]), f32(1), f32(2**-11 + 2**-34), f32(0), f32(1)
    assert one("BatchNormalization", *operands, epsilon=0.0) == [1 + 2**-10]


def test_f64_norms_do_not_overflow_on_the_way():
    x, top = np.array([[3e200, -4e200]]), np.array([1.5e308, 1.5e308])
    with mpmath.workprec(100):
        local = [float(mpmath.mpf(each) / (1 + mpmath.mpf(each) ** 2) ** 0.75) for each in x[0]]
        logarithm = float(mpmath.log(2 * mpmath.mpf(top[0])))
    for got, expected in [
        (one("LRN", x[..., None, None], size=1, alpha=1.0), local),
        (one("MeanVarianceNormalization", x, axes=[1]), [1, -1]),
        (one("LpNormalization", top, p=1), [0.5, 0.5]),
        (one("LpNormalization", top, p=2), [0.5**0.5] * 2),
        (one("LayerNormalization", x, np.ones(2), outputs=3, stash_type=11), [1 / 3.5e200]),
        (one("ReduceLogSum", top), [logarithm]),
        (one("ScatterElements", top[:1], i64(0), top[:1], reduction="mean"), top[:1]),
    ]:
        np.testing.assert_allclose(got, expected, 1e-14)


def test_slopes_are_finite_at_equal_values_and_at_masked_ones():
    b = Builder(29)
    level, masked = b.input(f32(2, 2)), b.input(f32(-np.inf, -np.inf, 0, 0))
    normal, running = b.MeanVarianceNormalization(level, axes=[0], epsilon=0.25), b.LogCumSumExp(masked)
    result = run(b)
    assert result.vjp(normal, f32(1, 0))[level].tolist() == [2, -2]
    assert result.vjp(running, f32(0, 0, 0, 1))[masked].tolist() == [0, 0, 0.5, 0.5]


def test_two_appends_to_one_sequence_do_not_see_each_other():
    b = Builder()
    start = b.SequenceConstruct(f32(1))
    longer = [b.SequenceInsert(start, f32(value)) for value in (2, 3)]
    joined = [b.ConcatFromSequence(each, axis=0) for each in (*longer, start)]
    assert [run(b)[each].tolist() for each in joined] == [[1, 2], [1, 3], [1]]


def test_a_scattered_mean_of_integers_is_rounded_down_without_overflow():
    low, high = -(2**63), 2**63 - 1
    got = one("ScatterElements", i64(high, low, -1), i64(0, 1, 2), i64(high, low + 1, 0), reduction="mean")
    assert got == [high, low, -1]
