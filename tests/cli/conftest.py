import resource
import subprocess

import numpy as np
import onnx
import pytest
from program import PROGRAM


@pytest.fixture
def halfulp(tmp_path):
    """Runs the program in the test's folder, and checks its exit status unless `status` is None.

    `caps` maps `resource` limits to the values that the program runs under.
    """

    def run(*arguments, status=0, caps=None, **options):
        def apply_caps():
            for kind, value in caps.items():
                resource.setrlimit(kind, (value, value))

        done = subprocess.run(
            [PROGRAM, *map(str, arguments)],
            **{"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
            encoding="utf-8",
            timeout=300,
            preexec_fn=apply_caps if caps else None,
        )
        assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
        return done

    return run


@pytest.fixture
def onnx_model(tmp_path):
    """Saves a model given in ONNX's text syntax, and returns its file's name."""

    def save(text, name="model.onnx"):
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'),
            tmp_path / name,
            "protobuf",
        )
        return name

    return save


@pytest.fixture
def quadratic(onnx_model, tmp_path):
    """model.onnx and inputs.npz, whose results are small whole numbers that can be worked out by hand."""
    np.savez(tmp_path / "inputs.npz", x=np.float32([[1, 2, 3], [4, 5, 6]]), shift=np.int64([1, -1]))
    return onnx_model("""
        quadratic (float[batch, 3] x, int64[2] shift) => (float[batch, 2] y, float loss)
        <float[3, 2] w = {1, 0, 0, 1, 1, -1}> {
            product = MatMul(x, w)
            offset = Cast<to = 1>(shift)
            y = Add(product, offset)
            squares = Mul(y, y)
            loss = ReduceSum<keepdims = 0>(squares)
        }""")
