"""What `check` knows of an operation is what the operation declares, wherever it came from."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import halfulp as h

RANDOM = np.random.default_rng(0)
X = (6 * RANDOM.standard_normal((12, 48))).astype("f4")
W = (1 + RANDOM.standard_normal(48) / 8).astype("f4")

#: Each as halfulp records it, and as PyTorch computes it.
OPERATIONS = {
    "rms_norm": (
        lambda x, w: h.rms_norm(x, w, eps=1e-5),
        lambda x, w: functional.rms_norm(x, (48,), w, 1e-5),
    ),
    "layer_norm": (lambda x, w: h.layer_norm(x, w), lambda x, w: functional.layer_norm(x, (48,), w)),
    "softmax": (lambda x, w: h.softmax(x * w * 4), lambda x, w: (x * w * 4).softmax(-1)),
    "log_softmax": (lambda x, w: h.log_softmax(x * w * 4), lambda x, w: (x * w * 4).log_softmax(-1)),
    "swiglu": (lambda x, w: h.swiglu(x, x * w), lambda x, w: functional.silu(x) * (x * w)),
    "variance": (lambda x, w: h.variance(x * w, -1), lambda x, w: (x * w).var(-1, correction=0)),
    "attention": (
        lambda x, w: h.attention(x / 4, x * w / 4, x, causal=True),
        lambda x, w: functional.scaled_dot_product_attention(x / 4, x * w / 4, x, is_causal=True),
    ),
}


def network_of(function, **inputs):
    tape = h.Tape()
    tape.output(function(*(tape.input(name, x.shape, x.dtype) for name, x in inputs.items())), "y")
    return tape.seal()


def copies(network, folder):
    network.save(folder / "saved.halfulp")
    network.save(folder / "exported.onnx")
    return [network, h.load(folder / "saved.halfulp"), h.load(folder / "exported.onnx")]


def torch_dump(function, inputs, cotangent):
    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in inputs.items()}
    y = function(*leaves.values())
    y.backward(torch.tensor(cotangent))
    return {"y": y.detach()} | {f"grad/{name}": leaf.grad for name, leaf in leaves.items()}


@pytest.mark.parametrize(("dtype", "factor"), [("f4", 1.001), ("f2", 1.02)])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_saved_or_exported_network_gives_the_same_verdicts(name, dtype, factor, tmp_path):
    recorded, computed = OPERATIONS[name]
    inputs = {"x": X.astype(dtype), "w": W.astype(dtype)}
    network = network_of(recorded, **inputs)
    cotangent = np.random.default_rng(1).standard_normal(network.node("y").shape).astype(dtype)
    honest = torch_dump(computed, inputs, cotangent)
    floors = []
    for model in copies(network, tmp_path):
        report = h.check(model, inputs, honest, grad="y", cotangent=cotangent)
        assert report, report
        floors.append(report["y"].smallest_visible)
        assert h.check(model, inputs, {"y": honest["y"] * factor}, diagnose=False).verdict.is_fault
    assert max(floors) < 1.5 * min(floors)


def versine(x):
    return 2 * h.sin(x / 2) * h.sin(x / 2)


def test_a_recipe_declares_the_formula_that_backends_use(tmp_path):
    x = {"x": (1e-2 * RANDOM.standard_normal(64)).astype("f4")}
    cancelled = {"y": 1 - np.cos(x["x"])}
    assert h.check(network_of(h.Recipe("versine", versine), **x), x, cancelled).verdict.is_fault
    declared = h.Recipe("versine", lambda x: h.computed_as(versine(x), 1 - h.cos(x)))
    for model in copies(network_of(declared, **x), tmp_path):
        assert h.check(model, x, cancelled)
        assert h.check(model, x, {"y": cancelled["y"] + np.float32(1e-5)}).verdict.is_fault


def test_a_declaration_changes_no_value_and_no_gradient():
    def run(function):
        network = network_of(h.Recipe("f", lambda x: h.sum(function(x))), x=X)
        result = network.run({"x": X})
        return result["y"].tobytes(), result.backward("y", wrt=["x"])["x"].tobytes()

    assert run(lambda x: h.off_by(h.stored(h.computed_as(versine(x), x)), x)) == run(versine)


def test_a_stated_error_is_allowed_and_no_more():
    x = {"x": X}
    rough = network_of(h.Recipe("rough", lambda x: h.off_by(x * 3, x * 3000)), **x)
    noise = RANDOM.standard_normal(X.shape).astype("f4")
    assert h.check(rough, x, {"y": 3 * X * (1 + 5e-5 * noise)})
    assert h.check(rough, x, {"y": 3 * X * (1 + 5e-3 * noise)}).verdict.is_fault


@pytest.mark.parametrize("name", ["resize_linear", "aten.mul", "softmax", "off_by"])
def test_a_name_earns_a_recipe_nothing(name):
    def floor(called):
        recipe = h.Recipe(called, lambda x, y: x / 3 + y)
        inputs = {"x": X.astype("f2"), "w": X[::-1].astype("f2")}
        return h.check(network_of(recipe, **inputs), inputs, {"y": inputs["x"] / 3 + inputs["w"]})[
            "y"
        ].smallest_visible

    assert floor(name) == floor("mine")


def test_a_file_from_before_the_declarations_gets_those_of_its_built_ins():
    """Its softmax gradient is PyTorch's, on rows so confident that the usual formula cancels."""
    model = h.load(Path(__file__).parents[1] / "data/format-1/softmax.halfulp")
    inputs, cotangent = {"x": 10 * X}, RANDOM.standard_normal(X.shape).astype("f4")
    dump = torch_dump(lambda x: x.softmax(-1), inputs, cotangent)
    assert h.check(model, inputs, dump, grad="y", cotangent=cotangent)


def in_steps(x, w, b):
    centred = x - h.mean(x, -1, keep=True)
    return centred * h.rsqrt(h.mean(centred * centred, -1, keep=True) + 1e-5) * w + b


def as_operator(x, w, b):
    return h.layer_norm(x, w, b, eps=1e-5)


def without_centring(x, w, b):
    return x * h.rsqrt(h.mean(x * x, -1, keep=True) + 1e-5) * w + b


@pytest.mark.parametrize("weights", [h.f16, h.f32])
@pytest.mark.parametrize(
    ("norm", "passes"), [(as_operator, True), (in_steps, True), (without_centring, False)]
)
def test_only_a_layer_norm_may_add_the_gradient_of_its_bias_in_memory_however_it_is_spelled(
    norm, passes, weights
):
    random = np.random.default_rng(2)
    x, cotangent = random.standard_normal((2, 512, 48)).astype("f2")
    inputs = {"x": x, "w": W.astype(weights), "b": W.astype(weights)}
    network = network_of(lambda x, w, b: h.cast(norm(h.cast(x, weights), w, b), "f16"), **inputs)
    # As PyTorch does on the CPU with one thread, even for weights in f32.
    dump = {"grad/b": np.cumsum(cotangent, 0, dtype="f2")[-1].astype(weights)}
    options = {"against": dump, "grad": "y", "cotangent": cotangent}
    assert h.check(network, inputs, **options)["grad/b"].verdict.passed == passes
    assert h.check(network, inputs, precision="fused", **options)["grad/b"].verdict.is_fault
