"""What the release of contract 1 wrote opens whole, and gives what it gave there."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import halfulp as hu
from halfulp.command import main

DATA = Path(__file__).parents[1] / "data" / "format-1"


def opened(name):
    return pickle.loads((DATA / name).read_bytes()) if name.endswith(".pickle") else hu.load(DATA / name)


def assert_recorded_bits(model, stem):
    run = model.run(hu.load_tensors(DATA / f"{stem}-inputs.safetensors"))
    target = "output" if stem == "torch" else "loss"
    gradients = run.vjp(target, np.ones_like(run[target]))
    recorded = hu.load_tensors(DATA / f"{stem}-results.safetensors")
    assert {name for name in recorded if not name.startswith("grad/")} == set(run.outputs) != set(recorded)
    for name, expected in recorded.items():
        got = gradients[name.removeprefix("grad/")] if name.startswith("grad/") else run[name]
        assert (got.dtype, got.shape, got.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        ), name


@pytest.mark.parametrize(
    "name", ["built-in.halfulp", "own.halfulp", "own.pickle", "dense.pickle", "torch.pickle"]
)
def test_a_model_gives_the_bits_that_it_had_and_keeps_them_when_stored_again(name):
    model, stem = opened(name), name.partition(".")[0]
    assert_recorded_bits(model, stem)
    assert_recorded_bits(pickle.loads(pickle.dumps(model)), stem)


def test_a_users_rules_give_the_second_derivative_that_they_gave():
    tape = opened("own.halfulp").network.reopen()
    slope = tape.differentiate("loss", "x")["x"]
    tape.output(tape.differentiate(slope.sum(), "own.w")["own.w"], "second")
    run = tape.seal().run(hu.load_tensors(DATA / "own-inputs.safetensors"))
    assert run["second"].tobytes() == hu.load_tensors(DATA / "own-second.npz")["second"].tobytes()


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_its_composites_still_run_on_a_backend(backend):
    report = hu.check(opened("built-in.halfulp"), DATA / "built-in-inputs.safetensors", backend)
    assert report, report


def test_a_pickled_model_keeps_its_options():
    assert opened("dense.pickle").run({"x": np.full((1, 2), 0.1)})["x"].dtype == np.float32


def test_pickled_records_keep_their_fields():
    records = opened("records.pickle")
    assert records["numerics"] == [hu.Ideal(256), hu.Emulated(operands="bf16", accumulator="f32")]
    assert records["inputs"] == opened("dense.onnx").inputs
    assert records["finding"].name == "product" and "product" in repr(records["finding"])
    assert (
        records["finding"].worst.got != records["finding"].worst.expected and records["finding"].worst.index
    )
    assert not records["campaign"] and "2 failed, 1 passed" in repr(records["campaign"])
    assert records["fuzz"] and records["fuzz"].cases == 1
    assert isinstance(records["error"], hu.ShapeError)


def test_a_profile_allows_what_it_allowed():
    files = DATA / "dense.onnx", DATA / "dense-inputs.safetensors", DATA / "dense-narrow.safetensors"
    assert hu.check(*files).first_bad == "product"
    assert hu.check(*files, profile=DATA / "profile.json")


@pytest.mark.parametrize("name", ["built-in.json", "dense.json"])
def test_a_manifest_whose_bits_are_unchanged_is_verified(name, capfd):
    assert main(["verify", str(DATA / name)]) == 0
    count = sum(
        len(json.loads((DATA / name).read_text())[part]) for part in ("inputs", "parameters", "results")
    )
    out = capfd.readouterr().out
    assert f"verified: all {count} tensors" in out and "recorded under version 1" in out


def test_a_manifest_whose_bits_have_changed_is_told_of_the_contract(capfd):
    assert main(["verify", str(DATA / "attention.json")]) == 1
    out = capfd.readouterr().out
    assert 'first difference: "y"' in out and "the contract changed" in out and "CHANGELOG.md" in out
