"""halfulp study."""

import json
import math

import numpy as np
import pytest

STUDY = ("study", "model.onnx", "--inputs", "inputs.npz")


@pytest.fixture
def layer(onnx_model, tmp_path):
    rng = np.random.default_rng(1)
    inputs = {
        "x": rng.normal(size=(4, 96)).astype(np.float32),
        "w": rng.normal(size=(96, 8)).astype(np.float32),
    }
    np.savez(tmp_path / "inputs.npz", **inputs)
    onnx_model("""
        layer (float[4, 96] x, float[96, 8] w) => (float[4, 8] y, float loss) {
            product = MatMul(x, w)
            y = Relu(product)
            loss = ReduceSum<keepdims = 0>(y)
        }""")
    return inputs


def test_the_bits_are_those_that_numpy_finds_for_the_same_arithmetic(halfulp, layer):
    settings = "operands=f16,accumulator=f64"
    report = json.loads(halfulp(*STUDY, "--grad", "loss", "--arithmetic", settings, "--json").stdout)
    tensors = {tensor["name"]: tensor for tensor in report["tensors"]}

    x, w = (layer[name].astype(np.float64) for name in "xw")
    narrow_x, narrow_w = (layer[name].astype(np.float16).astype(np.float64) for name in "xw")
    pairs = {
        "product": (narrow_x @ narrow_w, x @ w),
        "grad/w": (narrow_x.T @ (narrow_x @ narrow_w > 0), x.T @ (x @ w > 0)),
    }
    for name, (got, right) in pairs.items():
        error = np.linalg.norm(got.astype(np.float32) - right) / np.linalg.norm(right)
        assert tensors[name]["bits"][1] == pytest.approx(-math.log2(error), abs=1e-6)
    assert [arithmetic["first_divergence"] for arithmetic in report["arithmetics"]] == [None, "product"]
    assert tensors["grad/w"]["backward"] and not tensors["product"]["result"]


def test_the_table_and_the_page_cover_the_grid(halfulp, layer, tmp_path):
    done = halfulp(*STUDY, "--grad", "loss", "--html", "study.html")
    page = (tmp_path / "study.html").read_text()
    for word in ("exact", "pairs", "tf32", "fp8", "h100, b200", "grad/w", "product (matmul)"):
        assert word in done.stdout and word in page
    assert page.count("<svg") == 18
    assert "http" not in page.replace("http-equiv", "")
    assert halfulp(*STUDY, "--grad", "loss", "--threads", 1, "--kernels", "spec").stdout == done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--arithmetic", "operands=fp16"), "use one of native"),
        (("--arithmetic", "v100"), "h100, b200, mi300"),
        (("--grad", "nothing"), "nothing"),
        (("--html", "missing/study.html"), "missing"),
    ],
)
def test_bad_arguments_are_named(halfulp, layer, arguments, cause):
    done = halfulp(*STUDY, *arguments, status=2)
    assert cause in done.stderr and done.stdout == ""
