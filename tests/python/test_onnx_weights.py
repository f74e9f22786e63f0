"""Which initializers are parameters, what replacing one does, and where a model keeps them."""

import pickle
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_cases import Builder, f32, i64

import halfulp as hu


def normalising():
    b = Builder()
    stored = {"scale": 2, "bias": 0, "mean": 1, "variance": 4}
    scale, bias, mean, variance = (b.initializer(name, f32(value)) for name, value in stored.items())
    x = b.Resize(b.input(f32([5]), "x"), "", b.initializer("zoom", f32(2, 1)))
    y = b.BatchNormalization(x, scale, bias, b.Identity(mean), variance, epsilon=0.0)
    return hu.load(b.model()), b.feeds, y


def test_running_statistics_and_settings_are_no_parameters():
    model, feeds, y = normalising()
    run = model.run(feeds)
    assert run.network.parameter_names == ["scale", "bias"]
    assert (run["mean"].tolist(), run[y].tolist()) == ([1], [[4], [4]])
    assert run.vjp(y, f32([1], [1]), wrt="mean")["mean"].tolist() == [-2]


def test_they_are_still_replaced_by_name(tmp_path):
    model, feeds, y = normalising()
    other = {"mean": [3], "scale": f32(10), "zoom": f32(1, 1)}
    assert model.run(feeds, parameters=other)[y].tolist() == [[10]]
    assert model.run(feeds)[y].tolist() == [[4], [4]]
    assert hu.check(model, feeds, against="onnxruntime", parameters=other).passed
    model.save(tmp_path / "other.halfulp", feeds, other)
    saved = hu.load(tmp_path / "other.halfulp")
    assert saved.run(feeds, parameters={"mean": [3]})[y].tolist() == [[10]]
    with pytest.raises(hu.Error, match="fixed"):
        saved.run(feeds, parameters={"mean": [1]})
    with pytest.raises(hu.Error, match="maen"):
        model.run(feeds, parameters={"maen": [3]})


def test_a_bound_network_takes_a_file_of_weights_that_holds_them():
    model, feeds, y = normalising()
    weights = {"mean": f32(3), "scale": f32(10)}
    bound = model.bind(feeds, weights)
    assert bound.network.run(bound.feeds, parameters=weights)[y].tolist() == [[10], [10]]
    with pytest.raises(hu.Error, match="bind the model with it"):
        model.bind(feeds).network.run(feeds, parameters=weights)


def branching():
    """x * w * 2 if w > 0, and else x * w * 3."""

    def branch(name, factor):
        inner = Builder()
        inner.nodes.append(
            helper.make_node("Mul", ["product", inner.initializer(name, f32(factor))], ["chosen"])
        )
        return inner.graph()

    b = Builder()
    w = b.initializer("w", f32(1))
    b.nodes.append(helper.make_node("Mul", [b.input(f32(5), "x"), w], ["product"]))
    y = b.If(
        b.Greater(w, f32(0)), then_branch=branch("two", 2), else_branch=branch("three", 3), name="choice"
    )
    return hu.load(b.model([y])), b.feeds, y


def test_a_model_is_bound_again_when_a_weight_that_decides_a_branch_is_replaced():
    model, feeds, y = branching()
    trained = model.run(feeds).network.parameters().replace({"w": [-1]})
    assert [model.run(feeds, parameters=each)[y].item() for each in (None, trained, {"w": [2]}, None)] == [
        10,
        -15,
        20,
        10,
    ]
    assert model.run(feeds, parameters=trained).vjp(y, f32(1))["w"].tolist() == [15]
    assert hu.backends.run("onnxruntime", model, feeds, parameters=trained)[y].tolist() == [-15]


def test_a_model_is_not_bound_again_for_weights_that_decide_nothing():
    model, feeds, _ = normalising()
    symbol = model.run(feeds).network.symbol("scale")
    assert model.run(feeds, parameters={"scale": [3]})[symbol].tolist() == [3]


def test_a_bound_network_refuses_weights_that_would_decide_otherwise():
    model, feeds, y = branching()
    network = model.bind(feeds).network
    assert network.run(feeds, parameters={"w": [2]})[y].tolist() == [20]
    with pytest.raises(hu.Error, match="choice: imported for other values; bind the model again"):
        network.run(feeds, parameters={"w": [-1]})


@pytest.mark.parametrize("suffix", [".halfulp", ".onnx"])
def test_a_converted_model_refuses_inputs_that_would_give_another_shape(tmp_path, suffix):
    b = Builder()
    count = b.Size(b.NonZero(b.Exp(b.input(f32(1, -200, 2), "x"))))
    hu.load(b.model()).save(path := tmp_path / f"model{suffix}", b.feeds)
    saved = hu.load(path)
    assert saved.run({"x": f32(3, -300, 4)})[count] == 2
    with pytest.raises(hu.Error, match="out of range"):
        saved.run({"x": f32(1, 1, 1)}, outputs=count)


@pytest.mark.parametrize("numerics", ["fast", "ideal"])
def test_a_decision_stands_under_numerics_that_would_make_another(numerics):
    b = Builder()
    x = b.input(f32(1, 2**-30))
    lost = b.Sub(b.Add(x, f32(1)), f32(1))
    y = b.Gather(b.Exp(x), b.Reshape(b.NonZero(lost), i64(-1)))
    model = hu.load(b.model())
    np.testing.assert_allclose(model.run(b.feeds, numerics)[y], [np.e], 1e-6)
    assert hu.check(model, b.feeds, against="onnxruntime").passed


def test_a_pickled_model_holds_its_external_weights(tmp_path):
    b = Builder()
    y = b.Sub(b.Mul(b.input(f32(1, 1)), b.initializer("v", f32(5, 7))), b.initializer("w", f32(1, 2)))
    (folder := tmp_path / "model").mkdir()
    onnx.save(b.model(), folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    model = hu.load(folder)
    (folder / "data").write_bytes(bytes(16))
    pickled = pickle.dumps(model)
    shutil.rmtree(folder)
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert again.run(b.feeds)[y].tolist() == [4, 5]
    assert hu.backends.run("onnxruntime", again, b.feeds)[y].tolist() == [4, 5]
