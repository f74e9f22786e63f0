"""What the node tests leave out: combinations of attributes, old opsets, tails, limits and gradients."""

import itertools

import ml_dtypes
import mpmath
import numpy as np
import pytest
from onnx import helper
from onnx_cases import Builder, code_of, disagreements, f32, i64, run_case, run_onnxruntime


def windows(b):
    x, w, bias = b.normal(2, 4, 7, 6), b.normal(4, 2, 3, 2), b.normal(4)
    for auto_pad, strides in itertools.product(
        ["SAME_UPPER", "SAME_LOWER", "VALID"], [[1, 1], [2, 2], [3, 2]]
    ):
        b.Conv(x, w, bias, group=2, auto_pad=auto_pad, strides=strides)
        b.ConvTranspose(x, w, bias, group=2, auto_pad=auto_pad, strides=strides)
        b.MaxPool(x, kernel_shape=[3, 2], auto_pad=auto_pad, strides=strides, outputs=2, storage_order=1)
        b.AveragePool(x, kernel_shape=[3, 2], auto_pad=auto_pad, strides=strides, count_include_pad=1)
    for ceil, pads in itertools.product([0, 1], [[0, 0, 0, 0], [1, 0, 2, 1]]):
        window = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": pads, "ceil_mode": ceil}
        b.MaxPool(x, outputs=2, **window)
        b.AveragePool(x, **window)
        b.LpPool(x, p=3, **window)
    b.ConvTranspose(
        x, w, bias, group=2, strides=[3, 2], dilations=[1, 2], pads=[1, 0, 0, 2], output_padding=[2, 1]
    )
    b.ConvTranspose(x, w, bias, group=2, strides=[2, 2], output_shape=[14, 11])
    b.LRN(x, size=3, alpha=0.5)


def resizes(b):
    x, none = b.normal(1, 2, 5, 7), f32()
    kinds = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
    for kind, mode in itertools.product(kinds, ["nearest", "linear", "cubic"]):
        b.Resize(x, none, f32(1, 1, 1.75, 0.5), mode=mode, coordinate_transformation_mode=kind)
        b.Resize(x, "", "", i64(1, 2, 3, 16), mode=mode, coordinate_transformation_mode=kind)
    b.Resize(b.normal(1, 1, 10, 10), none, f32(1, 1, 0.7, 1.3), mode="linear")


def recurrences(b):
    lengths = b.input(np.array([4, 2, 1], np.int32))
    for direction, count in [("reverse", 1), ("bidirectional", 2)]:
        common = {"direction": direction, "hidden_size": 5, "clip": 1.5}

        def operands(gates, count=count):
            shapes = [(4, 3, 2), (count, 5 * gates, 2), (count, 5 * gates, 5), (count, 10 * gates)]
            return [*(b.normal(*shape) for shape in shapes), lengths, b.normal(count, 3, 5)]

        b.RNN(*operands(1), outputs=2, activations=["Relu", "Tanh"][:count], **common)
        b.GRU(*operands(3), outputs=2, **common)
        b.GRU(*operands(3), outputs=2, linear_before_reset=1, **common)
        b.LSTM(*operands(4), b.normal(count, 3, 5), b.normal(count, 15), outputs=3, **common)


def indexing(b):
    x = b.normal(3, 4, 5)
    for start, end, step in [
        (-100, 100, 3),
        (100, -100, -2),
        (-100, -200, -1),
        (2, 2, 1),
        (-1, -(2**63), -1),
    ]:
        b.Slice(x, i64(start), i64(end), i64(-1), i64(step))
    b.GatherND(x, np.array([[[-1, 2]], [[0, -5]], [[3, 4]]]), batch_dims=1)
    b.ScatterND(x, np.array([[-1, 0], [2, 0]]), b.normal(2, 5), reduction="add")
    b.GatherElements(x, np.array([[[-1, 0], [2, 1]]]), axis=1)
    b.Pad(x, i64(0, -1, 2, 1, 2, -3), np.float32(7))
    for mode in ["edge", "reflect", "wrap"]:
        b.Pad(x, i64(0, 1, 2, 0, 3, 1), mode=mode)
    b.OneHot(i64(1, -1, 9), np.int64(4), f32(2, 5), axis=0)
    b.Range(np.int64(2**62 + 1), np.int64(2**62 + 1025), np.int64(1024))
    b.Max(x, b.normal(5), b.normal(4, 1))
    b.Pow(x, np.int64(3))
    b.Einsum(x, b.normal(5, 4), equation="...jk,kj->...")


def transforms(b):
    b.DFT(b.normal(2, 6, 3, 2), np.int64(8), np.int64(1), inverse=1)
    b.DFT(b.normal(2, 7, 1), np.int64(5), onesided=1)
    b.STFT(b.normal(2, 20, 1), np.int64(3), b.normal(8), np.int64(8))
    x, grid = b.normal(2, 3, 4, 5), b.normal(2, 6, 7, 2)
    for mode, padding, corners in itertools.product(
        ["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1]
    ):
        b.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    b.RoiAlign(x, f32([0.2, 0.4, 3.9, 2.7], [-2, 1, 6, 5]), i64(1, 0), output_height=2, output_width=3)


def attribute_forms(b):
    x = b.normal(2, 3, 1, 4)
    b.Slice(x, starts=[1, 0], ends=[9, -1], axes=[1, 3])
    b.Pad(x, pads=[0, 0, 1, 0, 0, 1, 0, 2], value=1.5)
    b.Clip(x, min=-0.5)
    b.Split(x, split=[1, 3], axis=3, outputs=2)
    b.Unsqueeze(b.Squeeze(x, axes=[2]), axes=[0, 4])
    b.ReduceSum(x, axes=[1], keepdims=0)
    b.TopK(x, k=2, outputs=2)
    b.GlobalLpPool(x, p=3)
    for op in [b.Softmax, b.LogSoftmax, b.Hardmax, b.Dropout]:
        op(x)
    for mode in ["nearest", "linear"]:
        b.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)


def first_resize(b):
    for mode in ["nearest", "linear"]:
        b.Resize(b.normal(1, 1, 5, 7), f32(1, 1, 1.5, 0.6), mode=mode)


def first_group_norm(b):
    b.GroupNormalization(b.normal(2, 6, 3), b.normal(2), b.normal(2), num_groups=2)


@pytest.mark.parametrize(
    ("build", "opset"),
    [(windows, 22), (resizes, 19), (recurrences, 14), (indexing, 19), (transforms, 20), (attribute_forms, 7),
     (first_resize, 10), (first_group_norm, 18)],
)  # fmt: skip
def test_operators_agree_with_onnxruntime(halfulp, tmp_path, build, opset):
    b = Builder(opset)
    build(b)
    got = run_case(halfulp, tmp_path, b.model(), b.feeds)
    assert disagreements(got, run_onnxruntime(b.model(), b.feeds), 2e-5) == {}


def test_cases_that_runtimes_got_wrong(halfulp, tmp_path):
    b = Builder(19)

    def signal(*values):
        return b.input(f32([values]))

    same = {"auto_pad": "SAME_UPPER"}
    expected = {
        b.AveragePool(signal(3, 6, 12), kernel_shape=[3], count_include_pad=1, **same): [[[3, 7, 6]]],
        b.AveragePool(signal(1, 2, 4, 8, 16), kernel_shape=[2], dilations=[3], auto_pad="VALID"): [
            [[4.5, 9]]
        ],
        b.ConvTranspose(signal(1, 10), signal(1, 2, 3), strides=[2], **same): [[[1, 2, 13, 20]]],
        b.MaxPool(b.Pad(signal(-3, -5), i64(0, 0, 1, 0, 0, 1)), kernel_shape=[2]): [[[0, -3, 0]]],
        b.Gemm(b.Transpose(f32([1, 2], [3, 4]), perm=[0, 1]), f32([1], [10]), f32(5)): [[26], [48]],
        b.Gemm(f32([2**24, 1]), f32([1], [1]), f32(-(2**24))): [[1]],
        b.Gemm(f32([2**24, 1]), f32([1], [1]), f32(2**24), alpha=3.0, beta=-3.0): [[3]],
        b.Cast(np.float64(1 + 2**-11 + 2**-40), to=code_of(np.float16)): 1 + 2**-10,
        b.Cast(np.float32(1 + 2**-4 + 2**-20), to=code_of(ml_dtypes.float8_e4m3fn)): 1.125,
        b.Cast(b.Cast(f32(0.1, 7e4, 1e-9), to=code_of(np.float16)), to=1): [819 / 8192, np.inf, 0],
        b.Mean(f32(2**127), f32(1.5 * 2**127)): [1.25 * 2**127],
        b.ReduceL2(f32(3 * 2**100, 4 * 2**100)): [5 * 2**100],
    }
    got = run_case(halfulp, tmp_path, b.model(), b.feeds)
    assert {name: got[name].astype(float).tolist() for name in expected} == expected


def stored(value):
    return mpmath.mpf(float(np.float32(value)))


def elu(x, alpha=1):
    return x if x > 0 else alpha * mpmath.expm1(x)


SELU_ALPHA, SELU_GAMMA = stored(1.6732632423543772), stored(1.0507009873554805)
# The function, and its limits and those of its slope at -inf and inf.
ACTIVATIONS = {
    "Elu": (elu, [-1, np.inf], [0, 1]),
    "Celu": (elu, [-1, np.inf], [0, 1]),
    "Selu": (lambda x: SELU_GAMMA * elu(x, SELU_ALPHA), [-SELU_GAMMA * SELU_ALPHA, np.inf], [0, SELU_GAMMA]),
    "HardSigmoid": (lambda x: max(0, min(1, stored(0.2) * x + 0.5)), [0, 1], [0, 0]),
    "HardSwish": (lambda x: x * max(0, min(6, x + 3)) / 6, [0, np.inf], [0, 1]),
    "Mish": (lambda x: x * mpmath.tanh(mpmath.log1p(mpmath.exp(x))), [0, np.inf], [0, 1]),
    "Softsign": (lambda x: x / (1 + abs(x)), [-1, 1], [0, 0]),
}


@pytest.mark.parametrize("op_type", ACTIVATIONS)
def test_activations_and_their_slopes_are_correctly_rounded_in_the_tails(halfulp, tmp_path, op_type):
    function, limits, slopes = ACTIVATIONS[op_type]
    points = f32(-1e15, -1000, -70, -17.3, -2.9999, -2.4999, -1.1, -1e-9, 1e-20, 0.7, 2.9, 31, 1000, 1e15)
    b = Builder()
    y = getattr(b, op_type)(b.input(np.concatenate([points, f32(-np.inf, np.inf)]), "x"))
    got = run_case(halfulp, tmp_path, b.model(), b.feeds, "--grad", y, "--cotangent", "ones")
    with mpmath.workprec(600):
        exact = [mpmath.mpf(float(x)) for x in points]
        assert got[y].tolist() == f32(*map(function, exact), *limits).tolist()
        assert got["grad/x"].tolist() == f32(*(mpmath.diff(function, x) for x in exact), *slopes).tolist()


def test_gradients_of_the_importers_own_composites_match_differences_of_their_values(halfulp, tmp_path):
    b = Builder(26)

    def x(*shape):
        return b.normal(*shape, dtype=np.float64)

    results = [
        b.Resize(x(1, 1, 4, 5), "", "", i64(1, 1, 3, 8), mode="cubic", antialias=1),
        b.GridSample(x(1, 2, 3, 4), x(1, 2, 3, 2), mode="cubic", padding_mode="reflection"),
        b.AffineGrid(x(1, 2, 3), i64(1, 1, 2, 3)),
        b.DeformConv(x(1, 2, 3, 3), x(2, 2, 2, 2), x(1, 8, 2, 2), x(2), x(1, 4, 2, 2)),
        b.LRN(x(1, 4, 2, 1), size=2, alpha=0.7),
        b.LpPool(x(1, 1, 5), kernel_shape=[2], pads=[1, 1], p=3),
        b.LpNormalization(x(2, 3)),
        b.CumProd(x(2, 5), np.int64(1), reverse=1),
        b.PRelu(x(3, 4), x(4)),
        b.Gemm(x(2, 3), x(4, 3), x(4), alpha=0.3, beta=2.0, transB=1),
        b.RotaryEmbedding(x(1, 2, 3, 6), x(1, 3, 2), x(1, 3, 2), rotary_embedding_dim=4, interleaved=1),
        b.Attention(x(1, 4, 2, 3), x(1, 2, 3, 3), x(1, 2, 3, 2), is_causal=1, softcap=2.0),
        b.LSTM(x(3, 1, 2), x(1, 8, 2), x(1, 8, 2), x(1, 16), hidden_size=2),
        b.DFT(x(1, 5, 2)),
    ]
    loss = b.Sum(*(b.ReduceSum(b.Sin(b.Add(y, np.float64(1))), keepdims=0) for y in results))
    model = b.model([loss, *results])
    gradients = run_case(halfulp, tmp_path, model, b.feeds, "--grad", loss)
    for name, values in b.feeds.items():
        step = 1e-6 * b.random.normal(size=values.shape)
        up, down = (
            run_case(halfulp, tmp_path, model, {**b.feeds, name: values + s})[loss] for s in (step, -step)
        )
        assert np.vdot(gradients[f"grad/{name}"], step) == pytest.approx((up - down) / 2, 1e-5), name


def test_an_attention_row_that_sees_nothing_is_zero_and_a_cap_hides_no_mask(halfulp, tmp_path):
    b = Builder(23)
    q, k, v = b.normal(1, 1, 2, 2), b.normal(1, 1, 2, 2), b.input(f32([[[5], [7]]]))
    y = b.Attention(q, k, v, np.array([[False, False], [True, False]]), softcap=1.0)
    assert run_case(halfulp, tmp_path, b.model(), b.feeds)[y].ravel().tolist() == [0, 5]


def test_a_loop_runs_until_its_condition_fails(halfulp, tmp_path):
    body = Builder()
    doubled = body.Add(body.input(f32(0), "carried"), "carried")
    go_on = body.Less(doubled, f32(20))
    graph = body.graph([go_on, doubled, body.Identity(doubled)])
    for name, code in [("condition", code_of(bool)), ("i", code_of(np.int64))]:
        graph.input.insert(0, helper.make_tensor_value_info(name, code, []))
    b = Builder()
    last, steps = b.Loop("", np.array(True), b.input(f32(3), "x"), body=graph, outputs=2)
    got = run_case(halfulp, tmp_path, b.model(), b.feeds, "--grad", last, "--cotangent", "ones")
    assert (got[steps].tolist(), got["grad/x"].tolist()) == ([[6], [12], [24]], [8])
