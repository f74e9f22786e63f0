"""A quantised value at the midpoint of two levels may go either way, and no further."""

import functools
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import halfulp as h

RANDOM = np.random.default_rng(0)
SCALE = np.float32(0.03)
#: In levels. Each is at least 0.05 from a midpoint, but for those at `TIES`.
RATIOS = RANDOM.integers(-100, 100, (12, 64)) + RANDOM.uniform(-0.45, 0.45, (12, 64))
TIES = ([1, 1, 1, 4, 9], [3, 20, 41, 7, 63])
RATIOS[TIES] = [2.5, -17.5, 90.5, 33.5, -0.5]
X = (RATIOS * SCALE).astype("f4")
W = RANDOM.integers(-60, 60, (64, 48)).astype("i1")


def network_of(function, **inputs):
    tape = h.Tape()
    tape.output(function(*[tape.input(name, x.shape, x.dtype) for name, x in inputs.items()]), "y")
    return tape.seal()


def onnx_model(folder, *nodes, **constants):
    """From x to y. A node is its operator, its operands and its result."""
    graph = helper.make_graph(
        [helper.make_node(op, operands.split(), [result]) for op, operands, result in nodes],
        "levels",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, X.shape)],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    path = folder / "model.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def scaled_product(levels):
    return (levels.astype("f4") * SCALE) @ W.astype("f4")


def as_qdq(folder):
    nodes = ("QuantizeLinear", "x s z", "q"), ("DequantizeLinear", "q s z", "d"), ("MatMul", "d w", "y")
    return onnx_model(folder, *nodes, s=SCALE, z=np.uint8(120), w=W.astype("f4")), scaled_product


def as_integer_product(folder):
    nodes = ("QuantizeLinear", "x s z", "q"), ("MatMulInteger", "q w z", "y")
    return onnx_model(folder, *nodes, s=SCALE, z=np.uint8(120), w=W), lambda q: (q @ W).astype("i4")


def as_steps(folder):
    def product(x):
        levels = h.minimum(h.maximum(h.round(x / float(SCALE)) + 5, -128), 127).astype("i8")
        return ((levels.astype("f32") - 5) * float(SCALE)) @ W.astype("f4")

    return network_of(product, x=X), scaled_product


def as_torch(folder):
    def product(x):
        levels = (x / float(SCALE) + 0.5).floor().clamp(-128, 127)
        return torch.tanh(levels @ torch.from_numpy(W).float() / 4096)

    return h.from_torch(product, (torch.from_numpy(X),)), lambda q: np.tanh(q @ W / 4096).astype("f4")


def levels_with(ups):
    levels = np.rint(RATIOS)
    levels[TIES] = np.floor(RATIOS[TIES]) + ups
    return levels


@pytest.mark.parametrize("spelling", [as_qdq, as_integer_product, as_steps, as_torch])
def test_a_product_shows_which_way_each_midpoint_went(spelling, tmp_path):
    model, result_of = spelling(tmp_path)
    name = "output" if spelling is as_torch else "y"

    def judged(levels):
        return h.check(model, {"x": X}, {name: result_of(levels)})[name]

    for ups in ([0] * 5, [1] * 5, [1, 0, 1, 0, 1]):
        finding = judged(levels_with(ups))
        assert finding.verdict.passed
        assert finding.smallest_visible < 1e-4
    assert not judged(levels_with([2, 0, 0, 0, 0])).verdict.passed
    assert not judged(levels_with([0, 0, 0, -1, 0])).verdict.passed
    for row in (0, 1):
        levels = levels_with([1, 0, 1, 0, 1])
        levels[row, 30] += 1
        assert judged(levels).verdict in ("wrong", "imprecise")


@pytest.mark.parametrize(
    ("levels", "hypothesis", "figure"),
    [
        (np.trunc(RATIOS), "truncation", None),
        (np.floor(RATIOS), "truncation", None),
        (np.rint(RATIOS) - 1, "shifted-levels", -1),
        (np.rint(RATIOS * 1.004), "scaled-step", pytest.approx(1.004, abs=2e-4)),
    ],
)
@pytest.mark.parametrize("supplied", ["q", "y"])
def test_the_fault_of_a_quantiser_is_named(levels, hypothesis, figure, supplied, tmp_path):
    model, result_of = as_qdq(tmp_path)
    tensors = {"y": result_of(levels)} | ({"q": (levels + 120).astype("u1")} if supplied == "q" else {})
    report = h.check(model, {"x": X}, tensors)
    assert (report.verdict, report.first_bad) == ("wrong", supplied)
    assert [(each.hypothesis, each.figure) for each in report[supplied].explanations] == [
        (hypothesis, figure)
    ]


def test_many_midpoints_excuse_only_their_own_rows(tmp_path):
    model, result_of = as_qdq(tmp_path)
    ratios = RATIOS.copy()
    ratios[:6] = np.floor(ratios[:6]) + 0.5
    x = (ratios * SCALE).astype("f4")
    levels = np.floor(ratios + 0.5)
    assert h.check(model, {"x": x}, {"y": result_of(levels)})
    levels[7, 30] += 1
    assert h.check(model, {"x": x}, {"y": result_of(levels)}).verdict == "wrong"


def fake_int8(x, block):
    """With a scale for each block of a row."""
    blocks = x.reshape(len(x), -1, block or x.shape[1])
    scale = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scale).round().to(torch.int8).to(x.dtype) * scale).reshape(x.shape)


def fake_fp8(x):
    scale = x.abs().amax() / 448
    return (x / scale).to(torch.float8_e4m3fn).to(x.dtype) * scale


QUANTISERS = {
    "int8 by row": functools.partial(fake_int8, block=None),
    "int8 by block": functools.partial(fake_int8, block=32),
    "fp8 by tensor": fake_fp8,
}


@pytest.mark.parametrize("name", QUANTISERS)
def test_a_deep_quantised_model_states_what_its_pass_is_worth(name):
    torch.manual_seed(0)
    weights, x = torch.randn(4, 128, 128) / 16, torch.randn(64, 128)

    def model(x, weights, nudge=0):
        for weight in weights:
            normal = torch.nn.functional.layer_norm(x, (128,))
            # Another backend: as honest, but with other roundings, and so with other flips.
            normal = normal * (1 + nudge * torch.randn(x.shape)) if nudge else normal
            x = x + torch.nn.functional.gelu(QUANTISERS[name](normal) @ weight)
        return x

    imported = h.from_torch(lambda x, weights: model(x, weights), (x, weights))
    results = [model(x, weights, nudge) for nudge in (0, 2e-7, 2e-7, 2e-7)]
    findings = [h.check(imported, (x, weights), {"output": y})["output"] for y in results]
    assert [each.verdict for each in findings] == ["ok"] * 4
    visible = findings[0].smallest_visible
    assert visible <= (0.1 if "fp8" in name else 0.05)
    noise = torch.randn(x.shape) * results[0].square().mean().sqrt()
    for y in (results[0] * (1 + visible), results[0] + visible * noise):
        assert not h.check(imported, (x, weights), {"output": y}, diagnose=False)


def test_a_product_that_saturates_pairs_of_terms_is_named():
    a, b = RANDOM.integers(0, 256, (8, 64), "u1"), RANDOM.integers(-127, 128, (64, 16), "i1")
    pairs = (a[:, :, None].astype(int) * b).reshape(8, 32, 2, 16).sum(2)
    network = network_of(lambda a, b: (a.astype("i32") - 100) @ b.astype("i32"), a=a, b=b)
    y = (pairs.clip(-32768, 32767).sum(1) - 100 * b.sum(0)).astype("i4")
    finding = h.check(network, {"a": a, "b": b}, {"y": y})["y"]
    assert finding.verdict == "wrong"
    assert [(each.hypothesis, each.share) for each in finding.explanations] == [("saturated-pairs", 1)]


def test_midpoints_hide_no_factor_in_a_difference_of_products():
    plus, minus = abs(W).astype("f4"), np.full(W.shape, 30, "f4")

    def product(x):
        levels = h.round(x / float(SCALE)) * float(SCALE)
        return levels @ plus - levels @ minus

    network = network_of(product, x=X)
    y = (levels_with([1, 0, 1, 0, 1]) * SCALE @ (plus - minus)).astype("f4")
    assert h.check(network, {"x": X}, {"y": y})
    assert not h.check(network, {"x": X}, {"y": y * np.float32(1.001)})


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_a_narrow_float_at_a_midpoint_may_take_either_neighbour(dtype):
    grid = np.unique(np.linspace(1, 6, 200).astype(dtype).astype("f8"))
    levels = np.random.default_rng(1).choice(grid, X.shape)
    levels[TIES] = grid[1]
    ratios = levels * 1.01
    ratios[TIES] = (grid[1] + grid[2]) / 2
    x = (ratios * SCALE).astype("f4")
    network = network_of(lambda x: (x / float(SCALE)).astype(dtype).astype("f32") @ W.astype("f4"), x=x)

    def judged(at_ties, **options):
        levels[TIES] = grid[at_ties]
        return h.check(network, {"x": x}, {"y": (levels @ W).astype("f4")}, **options).verdict

    assert judged([1, 2, 2, 1, 2]) == "ok"
    assert judged([1, 3, 2, 1, 2]) == "wrong"
    with ThreadPoolExecutor(1) as executor:
        assert judged([2, 1, 2, 1, 1], executor=executor) == "ok"
        assert judged([0, 1, 2, 1, 1], executor=executor) == "wrong"
