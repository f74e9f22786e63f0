"""Every node test of the installed onnx package is right, refused with status 2, or listed below."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import safetensors
from onnx import numpy_helper
from program import PROGRAM

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
LEAST_PASSING = 1440

# Cases whose expected value is the less accurate one.
WRAPPED = "the expected value wraps around, where quantisation saturates"
NOISE = "the expected value is 2e-7, the rounding error of a float32 FFT, where the true one is 0"
CORNERS = "the expected value divides by a fractional length, so its last corner is not aligned"
DISPUTED = {
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
    "test_qlinearmatmul_2D_int8_float16": WRAPPED,
    "test_qlinearmatmul_2D_int8_float32": WRAPPED,
    "test_qlinearmatmul_3D_int8_float16": WRAPPED,
    "test_qlinearmatmul_3D_int8_float32": WRAPPED,
    "test_resize_downsample_scales_cubic_align_corners": CORNERS,
    "test_resize_downsample_scales_linear_align_corners": CORNERS,
}


def read_tensor(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def difference(got, expected):
    """None if a safetensors entry is the expected array, within the tolerance of ONNX's own runner."""
    if tuple(got["shape"]) != expected.shape or len(got["data"]) != expected.nbytes:
        return f"got {got['dtype']}{got['shape']}, expected {expected.dtype}{list(expected.shape)}"
    kind = {"F": "fV", "BF": "V", "I": "i", "U": "u", "BOOL": "b"}[
        got["dtype"].split("_")[0].rstrip("0123456789")
    ]
    if expected.dtype.kind not in kind:
        return f"got {got['dtype']}, expected {expected.dtype}"
    values = np.frombuffer(got["data"], expected.dtype).reshape(expected.shape)
    if expected.dtype.kind in "iub":
        close = values == expected
    else:
        rtol = 2**-6 if got["dtype"] == "BF16" else 1e-3
        close = np.isclose(values.astype(float), expected.astype(float), rtol, 1e-7, equal_nan=True)
    return None if close.all() else f"got {values[~close][:4]}, expected {expected[~close][:4]}"


def outcome(case, folder):
    """("passed" | "refused" | "failed", why)"""
    data, out = case / "test_data_set_0", folder / f"{case.name}.safetensors"
    command = [PROGRAM, "run", case / "model.onnx", "--inputs", data, "--out", out]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    if done.returncode == 2 and "support" in done.stderr:
        return "refused", done.stderr
    if done.returncode != 0:
        return "failed", f"status {done.returncode}: {done.stderr}"
    results = dict(safetensors.deserialize(out.read_bytes()))
    for i, output in enumerate(onnx.load(case / "model.onnx").graph.output):
        if why := difference(results[output.name], read_tensor(data / f"output_{i}.pb")):
            return "failed", f"{output.name}: {why}"
    return "passed", ""


def run_suite(name, folder):
    cases = sorted(path.parent for path in (DATA / name).glob("*/model.onnx"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = pool.map(lambda case: outcome(case, folder), cases)
    found = {"passed": {}, "refused": {}, "failed": {}}
    for case, (verdict, why) in zip(cases, outcomes, strict=True):
        found[verdict][case.name] = why
    print(name, {verdict: len(names) for verdict, names in found.items()})
    return found


def test_node_tests_pass_or_are_refused(tmp_path):
    found = run_suite("node", tmp_path)
    assert {name: why for name, why in found["failed"].items() if name not in DISPUTED} == {}
    assert all(not why.startswith("status") for why in found["failed"].values())
    assert found["failed"].keys() == DISPUTED.keys()
    assert len(found["passed"]) >= LEAST_PASSING


def test_the_suites_of_small_models_pass_or_are_refused(tmp_path):
    for name, least in [("simple", 15), ("pytorch-converted", 69), ("pytorch-operator", 28)]:
        found = run_suite(name, tmp_path)
        assert found["failed"] == {}
        assert len(found["passed"]) >= least
