"""Every node test of the installed onnx package is right, refused as unsupported, or listed below."""

import os
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_cases import read_results, write_case
from program import PROGRAM

LEAST_PASSING = 2060

# Cases whose expected value is the less accurate one.
NOISE = "the expected value is 2e-7, the rounding error of a float32 FFT, where the true one is 0"
HALVES = "the expected value is rounded to f16 inside its softmax, which costs more than the tolerance"
OVERHANG = "the expected value counts taps past the padding; ONNX Runtime does not"
UNEXPANDED = "the expected value is LogSoftmax's, but the graph takes the logarithm of a sum that rounds to 1"
UNDEFINED = (
    "the floats are out of range; the expected 0 is what ml_dtypes gives, where onnx 1.21 wraps around"
)
DISPUTED = {
    "test_attention_4d_causal_fp16_expanded": HALVES,
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": OVERHANG,
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
} | {
    f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}": UNEXPANDED
    for bits in (16, 32, 64)
    for axis in (0, 1, -1)
    for version in ("", "_ver18")
}
DISPUTED |= {
    form.format(f"{source}_to_{target}"): UNDEFINED
    for form in ("test_cast_{}", "test_castlike_{}", "test_castlike_{}_expanded")
    for source in ("FLOAT", "FLOAT16")
    for target in ("INT4", "UINT4", "INT2", "UINT2")
}


def as_array(tensor):
    return numpy_helper.to_array(tensor) if isinstance(tensor, onnx.TensorProto) else np.asarray(tensor)


def difference(values, expected, case):
    """None if a result is the expected array, within the tolerance of ONNX's own runner."""
    if (values.dtype, values.shape) != (expected.dtype, expected.shape):
        return f"got {values.dtype}{list(values.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if "float" not in expected.dtype.name:
        close = values == expected
    else:
        rtol = max(case.rtol, 2**-6) if values.dtype.name == "bfloat16" else case.rtol
        close = np.isclose(values.astype(float), expected.astype(float), rtol, case.atol, equal_nan=True)
    return None if close.all() else f"got {values[~close][:4]}, expected {expected[~close][:4]}"


def contents(case):
    """The model, its inputs and its outputs. The node tests are in memory, and the others in folders."""
    if case.model is not None:
        return case.model, *case.data_sets[0]
    folder = Path(case.model_dir)
    sides = (sorted(folder.glob(f"test_data_set_0/{side}_*.pb")) for side in ("input", "output"))
    return onnx.load(folder / "model.onnx"), *([onnx.load_tensor(path) for path in side] for side in sides)


def outcome(case, root):
    """("passed" | "refused" | "failed", why)"""
    model, inputs, outputs = contents(case)
    declared = [*model.graph.input, *model.graph.output]
    # A model of sequences is refused before its inputs are read.
    readable = all(each.type.HasField("tensor_type") for each in declared)
    feeds = {each.name: as_array(x) for each, x in zip(declared, inputs, strict=False)} if readable else {}
    (folder := root / case.name).mkdir()
    command = [PROGRAM, "run", *write_case(folder, model, feeds), "--out", folder / "out.safetensors"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    if done.returncode == 2 and "support" in done.stderr:
        return "refused", done.stderr
    if done.returncode != 0:
        return "failed", f"status {done.returncode}: {done.stderr}"
    results = read_results(folder / "out.safetensors")
    for output, expected in zip(model.graph.output, outputs, strict=True):
        if why := difference(results[output.name], as_array(expected), case):
            return "failed", f"{output.name}: {why}"
    return "passed", ""


def run_suite(kind, root):
    with warnings.catch_warnings(action="ignore"):  # NumPy's, as the package computes its expected values
        cases = load_model_tests(kind=kind)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = pool.map(lambda case: outcome(case, root), cases)
    found = {"passed": {}, "refused": {}, "failed": {}}
    for case, (verdict, why) in zip(cases, outcomes, strict=True):
        found[verdict][case.name] = why
    print(kind, {verdict: len(names) for verdict, names in found.items()})
    return found


@pytest.mark.campaign
def test_node_tests_pass_or_are_refused(tmp_path):
    found = run_suite("node", tmp_path)
    assert {name: why for name, why in found["failed"].items() if name not in DISPUTED} == {}
    assert all(not why.startswith("status") for why in found["failed"].values())
    assert found["failed"].keys() == DISPUTED.keys()
    assert len(found["passed"]) >= LEAST_PASSING


def test_the_small_models_pass_or_are_refused(tmp_path):
    found = run_suite("simple", tmp_path)
    assert found["failed"] == {}
    assert len(found["passed"]) >= 15
