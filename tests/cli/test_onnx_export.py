"""Exported models pass the full checker, and compute in ONNX Runtime what halfulp computes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_cases import Builder, code_of, disagreements, i64, run_case, run_onnxruntime, write_case

ACTIVATIONS = (
    "Elu Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish Relu Selu Softmax Softplus Softsign "
    "ThresholdedRelu"
).split()


def export(halfulp, folder, model, feeds, *options):
    halfulp("convert", *write_case(folder, model, feeds), folder / "exported.onnx", *options)
    exported = onnx.load(folder / "exported.onnx")
    onnx.checker.check_model(exported, full_check=True)
    return exported


def compare(halfulp, folder, b, tolerance, *options, outputs=None, floor=1.0):
    model = b.model(outputs)
    expected = run_case(halfulp, folder, model, b.feeds, *options)
    exported = export(halfulp, folder, model, b.feeds, *options)
    got = run_onnxruntime(exported, b.feeds)
    assert {k: v.dtype for k, v in got.items()} == {k: v.dtype for k, v in expected.items()}
    assert disagreements(got, expected, tolerance, floor) == {}
    assert disagreements(run_case(halfulp, folder, exported, b.feeds), expected, tolerance, floor) == {}
    return exported


def structure(b, x):
    """One use of each primitive that moves, selects or combines elements. `x(*shape)` makes an operand."""
    image, window = x(2, 4, 5, 6), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    index = np.array([[2, -1, 2], [0, 0, 1]])
    return [
        b.Conv(image, x(6, 2, 3, 2), x(6), group=2, **window),
        b.ConvTranspose(image, x(4, 3, 3, 2), x(6), group=2, output_padding=[1, 0], **window),
        b.MaxPool(image, kernel_shape=[3, 2], **window),
        b.MaxPool(
            image, kernel_shape=[2, 2], dilations=[3, 3], pads=[2, 0, 2, 2], strides=[2, 2], ceil_mode=1
        ),
        b.Col2Im(x(1, 4, 6), i64(3, 4), i64(2, 2)),
        b.MatMul(x(2, 1, 3, 4), x(3, 4, 2)),
        b.Gemm(x(3, 2), x(3, 4), x(4), transA=1),
        b.MatMul(x(2, 0), x(0, 3)),
        b.Slice(image, i64(-1, 1), i64(-9, 9), i64(3, 1), i64(-2, 2)),
        b.Pad(x(2, 3), i64(1, -1, 0, 2), x()),
        b.Concat(x(2, 3), x(2, 0), x(2, 1), axis=1),
        b.Expand(b.Transpose(x(3, 1)), i64(2, 2, 3)),
        b.Gather(x(3, 2), index),
        *(
            b.ScatterElements(x(2, 3), index, x(2, 3), axis=1, reduction=kind)
            for kind in ["none", "add", "mul", "max"]
        ),
        *(reduce(x(2, 3, 2), i64(0, 2)) for reduce in [b.ReduceSum, b.ReduceProd, b.ReduceMax, b.ReduceMin]),
        b.CumSum(x(2, 3), np.int64(1), reverse=1, exclusive=1),
        b.TopK(x(2, 5), i64(3), largest=0, outputs=2)[0],
        b.Where(b.Less(x(4), x(4)), x(4), x(4)),
        *(op(x(6), x(6)) for op in [b.Add, b.Sub, b.Mul, b.Max, b.Min]),
        b.Sum(x(3), x(3), x(3)),
        b.Abs(b.Neg(b.Sign(x(4)))),
    ]


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float64, 1e-13), (np.float32, 2e-5), (np.float16, 3e-2), (ml_dtypes.bfloat16, 0.2)],
)
def test_a_gradient_graph_runs_at_every_width(halfulp, tmp_path, dtype, tolerance):
    b = Builder(22)

    def x(*shape):
        return b.Cast(b.normal(*shape, dtype=np.float64), to=code_of(dtype))

    results = [
        *structure(b, x),
        *(getattr(b, name)(x(2, 5)) for name in ACTIVATIONS),
        b.Mod(x(8), x(8)),
        b.LayerNormalization(x(2, 3, 4), x(3, 4), x(3, 4), axis=1),
        b.InstanceNormalization(x(2, 3, 4), x(3), x(3)),
        b.BatchNormalization(x(2, 3, 4), x(3), x(3), x(3), b.Exp(x(3))),
        b.AveragePool(x(1, 2, 5, 4), kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 2]),
        b.ReduceL2(x(3, 4), i64(1)),
        b.ReduceLogSumExp(x(3, 4), i64(0)),
        b.SoftmaxCrossEntropyLoss(x(3, 4), i64(1, -100, 3), ignore_index=-100),
    ]
    wide = [b.Cast(y, to=code_of(np.float64)) for y in results]
    loss = b.Sum(
        *(b.ReduceSum(b.Sin(b.Add(b.Mul(y, np.float64(0.25)), np.float64(0.5))), keepdims=0) for y in wide)
    )
    compare(halfulp, tmp_path, b, tolerance, "--grad", loss, outputs=[loss, *wide])


@pytest.mark.parametrize(
    "dtype", [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
)
def test_integers_are_exact(halfulp, tmp_path, dtype):
    b = Builder(22)

    def x(*shape):
        return b.input(b.random.integers(0 if np.iinfo(dtype).min == 0 else -5, 6, shape).astype(dtype))

    def wide():
        return b.input(b.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 9, dtype) | 1)

    structure(b, x)
    b.MaxPool(x(1, 2, 4, 5), kernel_shape=[2, 3], pads=[1, 1, 0, 1], outputs=2)
    b.ArgMax(wide())
    for op in [b.Add, b.Mul, b.Div, b.Mod, b.Max, b.BitwiseXor, b.GreaterOrEqual]:
        op(wide(), wide())
    b.Mod(wide(), wide(), fmod=1)
    for direction in ["LEFT", "RIGHT"]:
        b.BitShift(wide(), np.array([0, 1, 7, 8, 31, 32, 63, 64, -1]).astype(dtype), direction=direction)
    b.Cast(
        b.input(np.array([np.nan, -np.inf, -1e30, -1.9, 2.9, 200, 1e10, 1e30], np.float32)), to=code_of(dtype)
    )
    b.Xor(b.Not(b.Less(x(5), x(5))), b.ReduceMax(b.Equal(x(5, 2), x(5, 2)), i64(1), keepdims=0))
    compare(halfulp, tmp_path, b, 0)


@pytest.mark.parametrize(
    ("names", "tolerance", "floor"),
    [
        ("Acos Acosh Asin Asinh Atan Atanh Cosh Elu Erf Sinh Softplus", 4e-15, 0),
        ("Gelu", 3e-13, 0),  # the tail of erfc magnifies the rounding of its argument
        ("Cos Tan", 1e-13, 1),  # ONNX Runtime's Sin has only absolute accuracy
    ],
)
def test_f64_functions_that_onnxruntime_lacks_stay_accurate(halfulp, tmp_path, names, tolerance, floor):
    b = Builder()
    magnitudes = [*np.geomspace(1e-300, 1e-3, 20), *np.linspace(0.01, 26, 300), 1 - 1e-12, 1, 1 + 1e-12]
    magnitudes += [0, 700, 1e30, 1e300, np.inf, np.nan]
    x = b.input(np.concatenate([magnitudes, np.negative(magnitudes)]))
    for name in names.split():
        getattr(b, name)(x)
    compare(halfulp, tmp_path, b, tolerance, floor=floor)


def test_built_in_composites_export_as_their_own_operators(halfulp, tmp_path):
    b = Builder()
    for name in ACTIVATIONS:
        getattr(b, name)(b.normal(2, 5))
    b.LayerNormalization(b.normal(2, 5), b.normal(5), b.normal(5))
    b.AveragePool(b.normal(1, 2, 5), kernel_shape=[2])
    b.BatchNormalization(
        b.normal(2, 3, 4), *(b.input(np.arange(k, k + 3, dtype=np.float32)) for k in range(4))
    )
    b.SoftmaxCrossEntropyLoss(b.normal(2, 4), b.input(i64(1, 3)))
    exported = compare(halfulp, tmp_path, b, 2e-6)
    assert [(n.op_type, n.output) for n in exported.graph.node] == [(n.op_type, n.output) for n in b.nodes]


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_float8_is_computed_in_a_wider_type(halfulp, tmp_path, dtype):
    b = Builder()
    x, y = (b.Cast(b.input(np.array([[1e6, -2, 0.3]], np.float32) / k), to=code_of(dtype)) for k in (1, 7))
    for narrow in [x, b.Sub(x, y), b.Relu(x), b.Transpose(y), b.Concat(x, y, axis=0)]:
        b.Cast(narrow, to=code_of(np.float32))
    compare(halfulp, tmp_path, b, 0)
