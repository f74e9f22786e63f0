"""The package's `halfulp` command, against the native one, and the package in a process of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from families import RESNET

import halfulp as hu
from halfulp.command import main

NATIVE = os.environ.get("HALFULP", Path(__file__).parents[2] / "build" / "halfulp")
MODEL, INPUTS = str(RESNET / "plain.onnx"), str(RESNET / "inputs.safetensors")


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(hu.__file__).parents[1])}
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environment, timeout=300
    )


def assert_bits_of_the_command_line(model, inputs, folder):
    out = folder / "out.safetensors"
    subprocess.run([NATIVE, "run", model, "--inputs", inputs, "--grad", "loss", "--out", out], check=True)
    expected = hu.load_tensors(out)
    for flush in (False, True):
        torch.set_flush_denormal(flush)
        try:
            run = hu.load(model).run(inputs)
            results = run.outputs | {f"grad/{name}": each for name, each in run.backward("loss").items()}
            assert (torch.tensor(1e-40) * 1 == 0).item() == flush
        finally:
            torch.set_flush_denormal(False)
        assert {name: each.tobytes() for name, each in results.items()} == {
            name: each.tobytes() for name, each in expected.items()
        }
    return expected


def test_results_are_the_command_lines_bit_for_bit(tmp_path):
    assert_bits_of_the_command_line(MODEL, INPUTS, tmp_path)


def test_subnormals_survive_a_host_that_flushes_them(tmp_path):
    tape = hu.Tape()
    y = tape.output(
        hu.tanh(tape.input("x", (300, 200)) @ tape.parameter("w", np.ones((200, 90), np.float32))), "y"
    )
    tape.output(y.mean(), "loss")
    tape.seal().save(tmp_path / "tiny.halfulp")
    hu.save_tensors(tmp_path / "x.npz", {"x": np.full((300, 200), 2.0**-140)})
    results = assert_bits_of_the_command_line(tmp_path / "tiny.halfulp", tmp_path / "x.npz", tmp_path)
    assert results["loss"] == 200 * 2.0**-140


def test_the_command_checks_onnxruntime_on_seeded_inputs():
    done = python("-m", "halfulp", "check", MODEL, "--backend", "onnxruntime", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "ok"), done.stderr
    assert "seed 0" in done.stderr


def test_the_command_passes_its_other_flags_on(tmp_path, capfd):
    flags = [
        "--html",
        str(tmp_path / "r.html"),
        "--inputs",
        INPUTS,
        "--grad",
        "logits",
        "--cotangent",
        "ones",
    ]
    assert main(["check", *flags, "--backend=torch", MODEL, "--all"]) == 0
    assert "grad/net.0.weight" in capfd.readouterr().out and (tmp_path / "r.html").exists()
    assert main(["describe", MODEL]) == 0 and "logits" in capfd.readouterr().out
    assert main(["check", "--help"]) == 0 and "--backend" in capfd.readouterr().out


@pytest.mark.parametrize(
    "command", ["run", "check", "fuzz", "study", "describe", "convert", "diff", "verify"]
)
def test_the_help_is_the_native_commands_but_for_the_backends_that_python_lends(command, capfd):
    native = subprocess.run([NATIVE, command, "--help"], capture_output=True, text=True, check=True).stdout
    assert main([command, "--help"]) == 0
    lent = re.compile(rf"  --backend {re.escape('|'.join(hu.backends.BACKENDS))}\s+Run .*\n")
    assert lent.subn("", capfd.readouterr().out) == (native, int(command == "check"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MODEL, "--backend", "tvm"], "onnxruntime"),
        (["absent.onnx", "--backend", "jax"], "absent.onnx"),
        ([MODEL, "--backend", "torch", "--against", INPUTS], "leave one out"),
        ([MODEL, "--backend", "torch", "--grad", "los"], '"los"'),
        ([MODEL, "--backend", "torch", "--dim", "batch"], "NAME=N"),
        ([MODEL, "--backend", "torch", "--seed", "-1"], "seed"),
        ([MODEL, "--backend", "onnxruntime", "--grad", "loss"], "no gradients"),
        (["--backend", "torch"], "MODEL"),
    ],
)
def test_unusable_arguments_give_status_2_and_a_message(arguments, message, capfd):
    assert main(["check", *arguments]) == 2
    out, error = capfd.readouterr()
    assert not out and message in error and "Traceback" not in error


def test_the_frameworks_are_optional_and_a_missing_one_names_its_extra():
    script = f"""
import sys
import halfulp as hu
from halfulp.command import main
frameworks = ["torch", "jax", "onnx", "onnxruntime"]
assert not sys.modules.keys() & frameworks
sys.modules.update(dict.fromkeys(frameworks))
print(hu.load({MODEL!r}).run({INPUTS!r})["logits"].shape)
for name in ("torch", "jax", "onnxruntime"):
    assert main(["check", {MODEL!r}, "--backend", name]) == 2
import halfulp.onnx_backend
"""
    done = python("-c", script)
    assert done.stdout == "(2, 10)\n"
    for extra in ("torch", "jax", "onnx", "onnxruntime"):
        assert f"pip install 'halfulp[{extra}]'" in done.stderr
