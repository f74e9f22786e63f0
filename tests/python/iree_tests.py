"""The IREE backend. `./dev test-iree` installs IREE and runs these; `./dev test` does neither."""

import subprocess

import numpy as np
import pytest
from bench.campaign.known import KNOWN, NO_RESULT
from families import RESNET
from test_findings import ROWS, assert_judged_by_mpmaths_value, label

import halfulp as hu
from halfulp.backends import iree_adapter


def network_of(function, x, dtype):
    tape = hu.Tape()
    tape.output(function(tape.input("x", default=hu.array(x, dtype))), "y")
    return tape.seal()


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16"])
def test_a_small_network_passes_with_its_intermediates_and_gradients(dtype):
    random, tape = np.random.default_rng(0), hu.Tape()
    x, w = (tape.input(name, default=hu.array(random.normal(size=(8, 8)), dtype)) for name in "xw")
    hidden = tape.name(hu.relu(tape.name(x @ w, "product")), "hidden")
    tape.output(hu.mean(tape.name(hidden * hidden, "squares")), "loss")
    report = hu.check(tape.seal(), {}, "iree", grad="loss")
    assert report and "grad/hidden" in report and "grad/w" in report, report


def test_a_resnet_from_a_file_passes():
    report = hu.check(RESNET / "plain.onnx", hu.load_tensors(RESNET / "inputs.safetensors"), "iree")
    assert report, report


def test_f64_is_not_demoted_and_has_its_functions():
    y = hu.backends.run("iree", network_of(hu.sin, [1 + 2**-40], "f64"))["y"]
    np.testing.assert_allclose(y, np.sin(1 + 2**-40), 1e-15)


@pytest.mark.parametrize("dtype", ["bool", "u8", "u64", "i16", "f8e5m2"])
def test_a_result_has_its_dtype(dtype):
    y = hu.backends.run("iree", network_of(lambda x: x.astype(dtype), [0, 1, 192], "f32"))["y"]
    np.testing.assert_array_equal(y, np.float32([0, 1, 192]).astype(y.dtype))
    assert y.dtype == hu.array(0, dtype).dtype


def test_what_iree_cannot_lower_is_unsupported():
    with pytest.raises(hu.UnsupportedError, match="failed to legalize"):
        hu.backends.run("iree", network_of(lambda x: x.astype("f64"), [1], "f8e5m2"))


@pytest.mark.parametrize(
    "status, log, message",
    [
        (-11, b"error: failed to legalize", "signal 11"),
        (1, b"-:1:1: error: 'x' op is invalid", "op is invalid"),
    ],
)
def test_a_crash_or_another_error_of_the_compiler_is_a_failure(monkeypatch, status, log, message):
    monkeypatch.setattr(
        iree_adapter, "_compile", lambda *_: subprocess.CompletedProcess([], status, b"", log)
    )
    with pytest.raises(hu.BackendError, match=message):
        hu.backends.run("iree", network_of(hu.exp, [1], "f32"))


def test_an_unknown_flag_is_named():
    with pytest.raises(hu.BackendError, match="--no-such-flag"):
        hu.backends.iree(hu.backends.Job.of(network_of(hu.exp, [1], "f32")), flags=["--no-such-flag"])


@pytest.mark.parametrize("known", [each for each in ROWS if "iree" in each.backends], ids=label)
def test_iree_fails_a_known_case_only_without_mpmaths_value(known):
    if known in KNOWN[NO_RESULT]:
        with pytest.raises(hu.BackendError):
            known.on("iree")
    else:
        assert_judged_by_mpmaths_value(known, "iree")
