"""Python's numbers and files keep every bit or are refused, and long work can be stopped."""

import contextlib
import os
import pickle
import signal
import threading
from fractions import Fraction

import numpy as np
import pytest
import torch

import halfulp as hu


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([2**63 + 1, 1], "u64"),
        ([2**63 + 1, 1], None),
        ([[2**64 - 1], [True]], None),
        ([2**53 + 1, 1.0], "i64"),
        ((-(2**63), 2**63 - 1, 0.0), "i64"),
        ([np.uint64(2**63 + 1), np.int64(1)], "u64"),
        ([np.uint64(2**53 + 1), -1], None),
        ([np.array([2**53 + 1]), np.array([2.0])], "i64"),
        ([torch.tensor(2**53 + 1), 2.0], "i64"),
        (range(2**63 - 1, 2**63 + 2), None),
        ([2**70, 0.5], None),
    ],
)
def test_a_list_keeps_each_of_its_numbers(data, dtype):
    def plain(item):
        return item.tolist() if hasattr(item, "tolist") else item

    assert hu.array(data, dtype).tolist() == [plain(item) for item in data]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([2**64], "u64"),
        (2**64, None),
        ([2**63, -1], None),
        ([2**63, -1], "u64"),
        ([2**63, 1], "i64"),
        ([2.0**63], "i64"),
        (np.float32([2**63]), "i64"),
        (np.float64([2**64]), "u64"),
        ([2**53 + 1, 0.5], "i64"),
        ([2**53 + 1, 0.5], None),
        ([2**63 + 1, float("nan")], "u64"),
        ([2**63 + 1, 1], "bool"),
        pytest.param([10**5000], "i8", id="too long to print"),
    ],
)
def test_a_number_that_would_change_is_refused(data, dtype):
    with pytest.raises(hu.RangeError):
        hu.array(data, dtype)


@pytest.mark.parametrize(("dtype", "bits"), [("bf16", 8), ("f32", 24), ("f64", 53)])
@pytest.mark.parametrize("exponent", [60, 63, 64, 100])
def test_a_large_integer_is_rounded_once(dtype, bits, exponent):
    ulp = 2 ** (exponent + 1 - bits)
    near_ties = [2**exponent + odd * ulp // 2 + step for odd in (1, 3) for step in (-1, 0, 1)]
    for number in near_ties + [-each for each in near_ties]:
        expected = round(Fraction(number, ulp)) * ulp
        tape = hu.Tape()
        x = tape.constant(0, dtype)
        values = [
            x + number,
            x + [number, 0.5],
            hu.maximum(x - 2.0**110, number),
            hu.where(x == 0, number, x),
        ]
        values += [hu.clip(x + np.sign(float(number)) * 2.0**110, -abs(number), abs(number))]
        values += [hu.full_like(x, number), hu.pad(x[None], [1], [0], number)]
        run = tape.seal().run()
        got = [hu.array(number, dtype), hu.array([number, 1], dtype), *(run[value] for value in values)]
        assert [int(float(each.flat[0])) for each in got] == [expected] * len(got)


def test_an_integer_past_every_float_is_infinite():
    assert hu.array([10**400, -(10**400), 1], "f64").tolist() == [np.inf, -np.inf, 1]
    assert hu.array([2**128], "f32").tolist() == [np.inf]


NAMES = [
    "",
    ".",
    "/",
    "a/",
    "../a",
    "a\\b",
    "a.npy",
    "arr_0",
    "é\U0001f600",
    "a\nb",
    "a\x01",
    "a\x7f",
    "a\0b",
]
NAMES += ["__metadata__", "__MACOSX/a", "a/data.pkl", "﻿a", "a" * 65531, "a" * 65532]


@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:16]))
@pytest.mark.parametrize("extension", ["npz", "safetensors", "halfulp", "onnx"])
def test_a_name_is_read_back_or_nothing_is_written(tmp_path, name, extension):
    path, value = tmp_path / f"file.{extension}", np.float32([1, 2])
    try:
        if extension in ("npz", "safetensors"):
            hu.save_tensors(path, {name: value, "other": value})
        else:
            tape = hu.Tape()
            tape.output(-tape.parameter(name, value), "other")
            tape.seal().save(path)
    except hu.SymbolError:
        assert not os.listdir(tmp_path) and name not in ("a/", "a.npy", "é\U0001f600")
        return
    read = hu.load_tensors(path) if extension in ("npz", "safetensors") else hu.load(path).run()
    assert read[name].tolist() == [1, 2] and "other" in read


@pytest.mark.parametrize("extension", ["npz", "safetensors", "halfulp", "onnx"])
def test_awkward_tensors_are_read_back(tmp_path, extension):
    hu.save_tensors(tmp_path / "inner.npz", {"inner": np.zeros(1)})
    tensors = {
        "empty": np.zeros((0, 3), "f2"),
        "vast": np.zeros((2**20, 0, 2**10), "f4"),
        "deep": np.ones((1,) * 32, "u8") * (2**64 - 1),
        "flags": np.array(True),
        "payload": np.uint32([0xFFC01234]).view("f4"),
        "zero": hu.array([-0.0, -0.0], "bf16"),
        "an archive": np.frombuffer((tmp_path / "inner.npz").read_bytes(), "u1"),
    }
    path = tmp_path / f"file.{extension}"
    if extension in ("npz", "safetensors"):
        hu.save_tensors(path, tensors)
        read = hu.load_tensors(path)
    else:
        tape = hu.Tape()
        for name, value in tensors.items():
            tape.output(tape.constant(value), name)
        tape.seal().save(path)
        read = hu.load(path).run().outputs
    assert {name: (each.dtype, each.shape, each.tobytes()) for name, each in read.items()} == {
        name: (each.dtype, each.shape, each.tobytes()) for name, each in tensors.items()
    }


def test_recipes_that_pass_a_limit_only_together_are_not_saved(tmp_path):
    def twice(inner):
        return hu.Recipe("twice", lambda x: inner(inner(x)))

    tape, recipe = hu.Tape(), hu.exp
    for _ in range(7):
        recipe = twice(recipe)
    before = hu.limits(nodes=100)
    try:
        tape.output(recipe(tape.input("x", (1,))), "y")
        network = tape.seal()
        for store in (lambda: network.save(tmp_path / "deep.halfulp"), lambda: pickle.dumps(network)):
            with pytest.raises(hu.LimitError, match="could not be read back.*100 nodes"):
                store()
    finally:
        hu.limits(**before)
    assert not os.listdir(tmp_path)


def test_a_large_file_may_be_saved_over_and_cut_short_once_it_is_loaded(tmp_path):
    weight, path = np.arange(5 << 20, dtype="f4"), tmp_path / "large.halfulp"
    tape = hu.Tape()
    tape.output(tape.parameter("w", weight), "y")
    tape.seal().save(path)
    model, arrays = hu.load(path), hu.load_tensors(path)
    model.save(path)
    hu.save_tensors(path, hu.load_tensors(path))
    assert np.array_equal(hu.load_tensors(path)["w"], weight)
    os.truncate(path, 0)
    assert np.array_equal(arrays["w"], weight) and np.array_equal(model.run()["y"], weight)


def test_an_npy_file_is_the_tensor_of_its_name(tmp_path):
    tape = hu.Tape()
    tape.output(-tape.name(tape.input("x", (2,)) * 2, "logits"), "y")
    network = tape.seal()
    for name, value in {"x": [1, 2], "logits": [-2, -4], "y": [-2, -4]}.items():
        np.save(tmp_path / f"{name}.npy", np.float32(value))
    assert list(hu.load_tensors(tmp_path / "logits.npy")) == ["logits"]
    assert list(hu.load_tensors(tmp_path / "logits.npy", ["y", "logits"])) == ["logits"]
    assert hu.check(network, tmp_path / "x.npy", tmp_path / "y.npy")
    assert hu.check(network, tmp_path / "x.npy", tmp_path / "logits.npy").first_bad == "logits"
    assert not hu.check(network, tmp_path / "x.npy", tmp_path / "x.npy")


def test_a_reproducer_replaces_an_earlier_one_and_nothing_else(tmp_path):
    tape = hu.Tape()
    tape.output(-tape.input("x", (2,)), "y")
    report = hu.check(tape.seal(), {"x": [1, 2]}, {"y": [1, 2]})
    for _ in range(2):
        report.write_reproducer(tmp_path / "bug")
    (tmp_path / "inputs.safetensors").write_text("mine")
    with pytest.raises(hu.UsageError, match="inputs.safetensors"):
        report.write_reproducer(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["bug", "inputs.safetensors"]
    assert (tmp_path / "inputs.safetensors").read_text() == "mine"


@contextlib.contextmanager
def ctrl_c_after(seconds):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("dtype", "threads"), [("f64", 1), ("f64", 2), ("i32", 2)])
def test_ctrl_c_stops_a_long_ideal_node(dtype, threads):
    tape = hu.Tape()
    x = tape.constant(np.random.default_rng(0).integers(-99, 99, (900, 900)), dtype)
    tape.output(x @ x, "y")
    network, calls = tape.seal(), []
    with ctrl_c_after(0.5):
        network.run(numerics="ideal", threads=threads, progress=lambda *counts: calls.append(counts))
    # The product is the second node, and takes many seconds.
    assert calls.count((1, 2)) > 1 and (2, 2) not in calls


def test_several_ideal_scans_can_be_stopped():
    def stop(done, total):
        raise KeyboardInterrupt

    tape = hu.Tape()
    x = tape.parameter("x", [1.0, 2])
    targets = [x.sum(), hu.exp(x).sum()]
    run = tape.seal().run(numerics="ideal")
    assert run.backward_each(targets)[0]["x"].tolist() == [1, 1]
    with pytest.raises(KeyboardInterrupt):
        run.backward_each(targets, progress=stop)
