"""Large weights stay in their files, and a file that changes gives an error, never another result."""

import os
import pickle

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import halfulp as hu
from halfulp import _core

#: 48 weights of 1 MiB each
LAYERS, WIDTH = 48, 512
X = np.arange(WIDTH, dtype="f4")[None]
#: Each layer moves every element on by one place.
WEIGHTS = {f"w{layer}": np.roll(np.eye(WIDTH, dtype="f4"), 1, 1) for layer in range(LAYERS)}
Y = np.roll(X, LAYERS, 1)


def save_onnx(path, one_file=True):
    names = ["x", *(f"h{layer}" for layer in range(1, LAYERS)), "y"]
    nodes = [helper.make_node("MatMul", [names[at], f"w{at}"], [names[at + 1]]) for at in range(LAYERS)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape) for name in "xy")
    weights = [numpy_helper.from_array(each, name) for name, each in WEIGHTS.items()]
    model = helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights))
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=one_file, location="m.data")


def without_weights():
    tape = hu.Tape()
    value = tape.input("x", X.shape)
    for name in WEIGHTS:
        value = value @ tape.parameter(name, np.zeros((WIDTH, WIDTH), "f4"))
    tape.output(value, "y")
    return tape.seal()


@pytest.fixture(params=["onnx", "halfulp", "safetensors", "pt"])
def loaded(request, tmp_path):
    """A network, its parameters, and the file that they lie in."""
    path = tmp_path / f"m.{request.param}"
    if request.param == "onnx":
        save_onnx(path)
        network = hu.load(path).network
        return network, network.parameters(), tmp_path / "m.data"
    network = without_weights()
    if request.param == "halfulp":
        network.save(path, WEIGHTS)
        network = hu.load(path).network
        return network, network.parameters(), path
    if request.param == "pt":
        torch.save({name: torch.from_numpy(each) for name, each in WEIGHTS.items()}, path)
    else:
        hu.save_tensors(path, WEIGHTS)
    assert np.array_equal(hu.Model(network).run(X, parameters=path)["y"], Y)
    assert hu.check(network, X, {"y": Y}, parameters=path).verdict == "exact"
    return network, network.parameters().replace(hu.load_tensors(path, mapped=True)), path


def mapped_from(path, array):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if line.rstrip().endswith(str(path))]
    return any(int(first, 16) <= array.ctypes.data < int(last, 16) for first, last in spans)


def test_the_weights_lie_in_their_file(loaded):
    network, parameters, path = loaded
    assert np.array_equal(network.forward({"x": X}, parameters=parameters)["y"], Y)
    assert all(mapped_from(path, parameters[name]) for name in WEIGHTS)


def test_weights_in_a_file_each_are_mapped_once_they_add_up(tmp_path):
    save_onnx(tmp_path / "m.onnx", one_file=False)
    before = _core.live_bytes()
    model = hu.load(tmp_path / "m.onnx")
    assert _core.live_bytes() - before <= 32 << 20 and np.array_equal(model.run(X)["y"], Y)
    assert mapped_from(tmp_path / "w47", model.network.parameters()["w47"])


@pytest.mark.parametrize("change", ["truncated", "written into"])
def test_a_file_that_changes_is_an_error_wherever_its_weights_are_used(loaded, tmp_path, change):
    network, parameters, path = loaded
    earlier = network.forward({"x": X}, parameters=parameters)
    weight = parameters["w3"]
    with open(path, "r+b") as file:
        file.truncate(0) if change == "truncated" else os.pwrite(file.fileno(), b"\1" * 4096, 3 << 20)
    uses = [
        lambda: network.forward({"x": X}, parameters=parameters),
        lambda: network.plan().run({"x": X}, parameters=parameters),
        lambda: earlier.vjp("y", X),
        lambda: earlier["w3"],
        lambda: parameters["w3"],
        lambda: parameters.step(parameters, 0.5),
        lambda: hu.check(network, X, {"y": Y}, parameters=parameters),
        lambda: network.save(tmp_path / "copy.halfulp", parameters),
        lambda: network.save(tmp_path / "copy.onnx", parameters),
        lambda: hu.save_tensors(tmp_path / "copy.npz", {"w": weight}),
    ]
    for use in uses:
        with pytest.raises(hu.FileError, match=f'{path.name}" was changed or truncated after it was loaded'):
            use()
    assert np.array_equal(earlier["y"], Y) and not list(tmp_path.glob("copy*"))
    assert np.array_equal(network.forward({"x": X}, parameters=WEIGHTS)["y"], Y)


def test_a_file_that_is_cut_short_during_a_run_is_an_error(loaded):
    network, parameters, path = loaded
    with pytest.raises(hu.FileError, match="changed or truncated"):
        network.forward({"x": X}, parameters=parameters, progress=lambda *_: os.truncate(path, 0))


def test_a_file_may_be_saved_over_or_removed(loaded):
    network, parameters, path = loaded
    hu.save_tensors(path, dict(parameters))
    assert all(np.array_equal(each, WEIGHTS[name]) for name, each in hu.load_tensors(path).items())
    path.unlink()
    assert np.array_equal(network.forward({"x": X}, parameters=parameters)["y"], Y)


def test_a_folder_of_arrays_is_mapped_and_a_dump_that_changes_gives_no_verdict(tmp_path):
    large = np.arange(9 << 20, dtype="i4")
    np.save(tmp_path / "y.npy", large)
    tape = hu.Tape()
    tape.output(tape.constant(large) + 0, "y")
    network, dump = tape.seal(), hu.load_tensors(tmp_path, mapped=True)
    assert mapped_from(tmp_path / "y.npy", dump["y"]) and hu.check(network, None, dump)
    os.truncate(tmp_path / "y.npy", 4096)
    with pytest.raises(hu.FileError, match="changed or truncated"):
        hu.check(network, None, dump)


def test_an_import_that_reads_values_takes_a_file_of_parameters(tmp_path):
    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    model = hu.from_torch(Branching(2, 1, bias=False), torch.ones(2))
    torch.save({"weight": torch.tensor([[2.0, 3.0]])}, tmp_path / "weights.pt")
    assert model.run(-torch.ones(2), parameters=tmp_path / "weights.pt")["output"] == 5


def test_a_copy_and_a_pickle_outlive_the_file(tmp_path):
    save_onnx(tmp_path / "m.onnx")
    mapped, copied = hu.load(tmp_path / "m.onnx"), hu.load(tmp_path / "m.onnx", mapped=False)
    sent = pickle.loads(pickle.dumps(mapped))
    os.truncate(tmp_path / "m.data", 0)
    assert np.array_equal(copied.run(X)["y"], Y) and np.array_equal(sent.run(X)["y"], Y)
    for use in (lambda: mapped.bind(X), lambda: pickle.dumps(mapped)):
        with pytest.raises(hu.FileError, match="changed or truncated"):
            use()
