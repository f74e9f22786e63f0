"""Model files, tensor files, pickles, and `onnx.backend`."""

import copy
import pickle
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from families import RESNET, build
from onnx import TensorProto, helper

import halfulp as hu
from halfulp import onnx_backend

INPUTS = RESNET / "inputs.safetensors"


def bits(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def test_an_onnx_model_runs_at_any_batch_as_in_onnxruntime():
    model, inputs = hu.load(RESNET / "plain.onnx"), hu.load_tensors(INPUTS)
    assert model.inputs[0].shape == ("batch", 3, 32, 32) and "f32[batch, 3, 32, 32]" in repr(model)
    (expected,) = onnxruntime.InferenceSession(RESNET / "plain.onnx").run(["logits"], inputs)
    np.testing.assert_allclose(model.run(INPUTS)["logits"], expected, atol=1e-6)
    one = model.run({"x": inputs["x"][1:]}, outputs="logits")
    assert (one["logits"] == model.run(tuple(inputs[name] for name in model.input_names))["logits"][1:]).all()
    trained = model.run(inputs).network.parameters().replace({"net.8.weight": np.zeros((10, 16), np.float32)})
    logits = model.run({"x": inputs["x"][1:]}, outputs="logits", parameters=trained)["logits"]
    assert (logits == trained["net.8.bias"]).all()
    with pytest.raises(KeyError, match="labels"):
        model.run({"x": inputs["x"]})


def test_an_input_is_converted_only_if_that_is_exact_or_was_asked_for():
    inputs = hu.load_tensors(INPUTS)
    wide = {"x": inputs["x"].astype(np.float64), "labels": inputs["labels"].tolist()}
    model = hu.load(RESNET / "plain.onnx")
    assert model.run(wide)["loss"] == model.run(inputs)["loss"]
    wide["x"] *= 1 + 2.0**-40
    with pytest.raises((TypeError, ValueError), match="round"):
        model.run(wide)
    assert hu.load(RESNET / "plain.onnx", round_inputs=True).run(wide)["loss"] == model.run(inputs)["loss"]


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_tensor_files_are_those_that_other_libraries_read(tmp_path, suffix):
    arrays = {"a/b": torch.arange(6.0).reshape(2, 3).T, "flag": torch.tensor(True), "none": torch.zeros(0, 2)}
    path = tmp_path / f"é{suffix}"
    hu.save_tensors(path, arrays)
    theirs = dict(np.load(path)) if suffix == ".npz" else safetensors.torch.load_file(path)
    for read in (theirs, hu.load_tensors(path)):
        assert bits({name: hu.array(read[name]) for name in read}) == bits(
            {k: hu.array(v) for k, v in arrays.items()}
        )


def test_loaded_tensors_stay_as_they_were_when_the_file_is_written_again(tmp_path):
    path = tmp_path / "big.safetensors"
    hu.save_tensors(path, {"x": np.ones(1 << 21)})
    loaded = hu.load_tensors(path)
    path.write_bytes(b"")
    assert loaded["x"].sum() == 1 << 21


def test_a_saved_or_pickled_network_keeps_its_recipes_and_rules(tmp_path):
    # The rule is not the recipe's derivative, so it shows which of them was kept.
    through = hu.Recipe("straight_through", hu.round, [lambda g, x: 3 * g])
    tape = hu.Tape()
    tape.output((through(tape.parameter("w", [1.25, 2.75])) * tape.input("x", (2,), hu.f64)).sum(), "loss")
    network = tape.seal()
    network.save(tmp_path / "model.halfulp")
    for again in (
        pickle.loads(pickle.dumps(network)),
        copy.deepcopy(network),
        hu.load(tmp_path / "model.halfulp"),
    ):
        run = again.run({"x": [5, 7]})
        assert (run["loss"], run.backward("loss")["w"].tolist()) == (26, [15, 21])


def test_a_pickled_model_needs_no_file(tmp_path):
    shutil.copy(RESNET / "plain.onnx", tmp_path / "model.onnx")
    model = hu.load(tmp_path)
    pickled = pickle.dumps(model)
    (tmp_path / "model.onnx").write_bytes(b"other")
    assert bits(pickle.loads(pickled).run(INPUTS).outputs) == bits(model.run(INPUTS).outputs)
    with pytest.raises(hu.UsageError, match="changed"):
        pickle.dumps(model)
    _, inputs, converted = build("gpt2")
    assert bits(pickle.loads(pickle.dumps(converted)).run(inputs)) == bits(converted.run(inputs))


@pytest.mark.parametrize(
    "content",
    [None, b"", b"not a model", (RESNET / "plain.onnx").read_bytes()[:999]],
    ids=["absent", "empty", "text", "cut"],
)
def test_a_file_that_is_no_model_is_a_value_error_that_names_it(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ValueError, match="bad.onnx"):
        hu.load(tmp_path / "bad.onnx")


def test_seeded_inputs_stay_in_the_ranges_that_the_model_shows():
    model = build("bert")[2]
    inputs = hu.sample_inputs(model, seed=4)
    assert bits(inputs) == bits(hu.sample_inputs(model, seed=4)) != bits(hu.sample_inputs(model, seed=5))
    assert inputs["input_ids"].max() > 20 and inputs["attention_mask"].all()
    assert np.isfinite(model.run(inputs)["loss"])

    tape = hu.Tape()
    tape.output(hu.log(tape.input("scale", (50,))), "logs")
    network = tape.seal()
    assert (hu.sample_inputs(network)["scale"] > 0).all()
    tape = network.reopen()
    tape.output(tape.input("steps", (), hu.i32) * 2, "twice")
    with pytest.raises(ValueError, match=r"\['steps'\].*give inputs"):
        hu.sample_inputs(tape.seal())


def test_the_onnx_backend_runs_models_and_nodes():
    model, inputs = onnx.load(RESNET / "plain.onnx"), hu.load_tensors(INPUTS)
    outputs = onnx_backend.prepare(model).run([inputs["x"], inputs["labels"]])
    assert outputs["loss"] == outputs[0] == hu.load(model).run(inputs)["loss"]
    assert (onnx_backend.run_model(model, inputs)[1] == outputs["logits"]).all()
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(2)])[0].tolist() == [1, 2]
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")

    text = [helper.make_tensor_value_info(name, TensorProto.STRING, [1]) for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("StringNormalizer", ["x"], ["y"])], "text", text[:1], text[1:]
    )
    assert onnx_backend.is_compatible(model) and not onnx_backend.is_compatible(helper.make_model(graph))
