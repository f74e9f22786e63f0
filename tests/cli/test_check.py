"""`halfulp check` on real backends: onnxruntime, and PyTorch's gradients."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from bench import dumps
from bench.verdicts import networks
from bench.verdicts.program import write_arrays, write_model
from onnx.helper import make_node
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
MODELS = sorted(path.parent for path in (ROOT / "tests" / "data").glob("**/model.onnx"))
EXAMPLE = ROOT / "examples" / "check"
EXAMPLE_ARGUMENTS = [EXAMPLE / "model.onnx", "--inputs", EXAMPLE / "inputs.safetensors"]
PLANTED = "/net/net.1/mlp/mlp.1/MatMul_output_0"


@pytest.fixture
def check(halfulp, tmp_path):
    def run(model, inputs, dump, *flags, status=0):
        write_arrays(dump, tmp_path / "dump.safetensors")
        arguments = write_model(tmp_path, model, inputs)
        done = halfulp("check", *arguments, "--against", "dump.safetensors", "--json", *flags, status=status)
        return json.loads(done.stdout)

    return run


def load(folder):
    return onnx.load(folder / "model.onnx"), load_file(folder / "inputs.safetensors")


def floats(values):
    return np.array(values, np.float32)


def hypotheses(report):
    finding = next(tensor for tensor in report["tensors"] if tensor["name"] == report["first_bad"])
    return [explanation["hypothesis"] for explanation in finding["explanations"]]


@pytest.mark.parametrize("folder", [*MODELS, EXAMPLE], ids=lambda folder: folder.name)
def test_onnxruntime_passes_with_and_without_its_optimiser(check, folder):
    model, inputs = load(folder)
    check(model, inputs, dumps.outputs(model, inputs))
    check(model, inputs, dumps.outputs(model, inputs, optimise=True))
    check(model, inputs, dumps.everything_optimised(model, inputs))
    assert check(model, inputs, dumps.everything(model, inputs))["unchecked"] == []


@pytest.mark.parametrize("kind", networks.KINDS)
def test_pytorchs_gradients_pass_and_a_slightly_scaled_one_does_not(check, kind):
    net = networks.build(kind, seed=0)
    check(net.model, net.inputs, net.gradients, "--grad", "loss")
    name = next(name for name in net.gradients if name.endswith("weight"))
    scaled = net.gradients | {name: net.gradients[name] * np.float32(1 + 2e-4)}
    assert check(net.model, net.inputs, scaled, "--grad", "loss", status=1)["first_bad"] == name


@pytest.mark.parametrize(
    "operator", ["MatMul", "Add", "Softmax", "LayerNormalization", "Erf", "Transpose", "Gemm"]
)
def test_a_planted_fault_is_blamed_on_its_own_node(check, operator):
    model, inputs = load(EXAMPLE)
    position, node = [item for item in enumerate(model.graph.node) if item[1].op_type == operator][-1]
    for fault, hypothesis in [
        (dumps.narrow_operand(), "f16-operands"),
        (dumps.scale_result(), "scaled-result"),
    ]:
        dump = dumps.everything(dumps.planted(model, position, fault), inputs, dumps.tensor_names(model))
        report = check(model, inputs, dump, status=1)
        assert [t["name"] for t in report["tensors"] if t["verdict"] not in ("exact", "ok")] == [
            node.output[0]
        ]
        assert hypothesis in hypotheses(report)


def test_an_interpolation_may_round_its_positions_and_no_more(check):
    inputs = {"x": np.random.default_rng(0).normal(size=(1, 2, 9, 50)).astype(np.float32)}
    sizes = make_node("Constant", [], ["sizes"], value_ints=[1, 2, 13, 77])
    model = dumps.model_of([sizes, make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear")], inputs)
    dump = dumps.outputs(model, inputs)
    check(model, inputs, dump)
    check(model, inputs, {"y": dump["y"] * np.float32(1 + 2e-4)}, status=1)


def one_pass_layer_norm(x, epsilon):
    mean = x.mean(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + np.float32(epsilon))


# Faults that onnxruntime has had. Each gives the inputs, the nodes, and the result that the fault leads to.
def pad_into_max_pool():
    inputs = {"x": floats([[[-3, -5]]])}
    pads = onnx.numpy_helper.from_array(np.array([0, 0, 1, 0, 0, 1]))
    nodes = [
        make_node("Constant", [], ["pads"], value=pads),
        make_node("Pad", ["x", "pads"], ["padded"]),
        make_node("MaxPool", ["padded"], ["y"], kernel_shape=[2], strides=[2]),
    ]
    return inputs, nodes, inputs["x"]


def identity_transpose_into_gemm():
    x, w, b = floats([[1, 2], [3, 4]]), floats([[1, 10], [100, 1000]]), floats([0.5, 0.25])
    nodes = [make_node("Transpose", ["x"], ["t"], perm=[0, 1]), make_node("Gemm", ["t", "w", "b"], ["y"])]
    return {"x": x, "w": w, "b": b}, nodes, x.T @ w + b


def layer_norm_at_a_large_mean():
    inputs = {"x": floats([[30000, 30001, 30003, 30004]]), "w": floats([1, 1, 1, 1])}
    nodes = [make_node("LayerNormalization", ["x", "w"], ["y"], epsilon=2**-17)]
    return inputs, nodes, one_pass_layer_norm(inputs["x"], 2**-17)


def mean_that_overflows():
    nodes = [make_node("ReduceMean", ["x"], ["y"], keepdims=0)]
    return {"x": floats([2**127, 1.5 * 2**127])}, nodes, floats(np.inf)


def maximum_that_drops_nan():
    x = floats([[np.nan, 1, 2], [1, np.nan, 2], [1, 2, np.nan]])
    axes = make_node("Constant", [], ["axes"], value_ints=[1])
    return {"x": x}, [axes, make_node("ReduceMax", ["x", "axes"], ["y"], keepdims=0)], np.nanmax(x, 1)


def cast_that_rounds_twice():
    x = np.array([float.fromhex("0x1.0020000001p+0")])
    nodes = [make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT16)]
    return {"x": x}, nodes, x.astype(np.float32).astype(np.float16)


@pytest.mark.parametrize(
    "case",
    [
        pad_into_max_pool,
        identity_transpose_into_gemm,
        layer_norm_at_a_large_mean,
        mean_that_overflows,
        maximum_that_drops_nan,
        cast_that_rounds_twice,
    ],
)
def test_faults_that_a_runtime_has_had_are_caught(check, case):
    inputs, nodes, y = case()
    model = dumps.model_of(nodes, inputs)
    report = check(model, inputs, {"y": y}, status=1)
    assert (report["verdict"], report["first_bad"]) == ("wrong", "y")
    if case is layer_norm_at_a_large_mean:
        assert hypotheses(report)[0] == "one-pass-variance"


def test_a_profile_accepts_a_variance_in_one_pass(check, tmp_path):
    x = np.random.default_rng(0).normal(100, 1, (8, 64)).astype(np.float32)
    inputs = {"x": x, "w": np.ones(64, np.float32)}
    model = dumps.model_of([make_node("LayerNormalization", ["x", "w"], ["y"])], inputs)
    dump = {"y": one_pass_layer_norm(x, 1e-5)}
    check(model, inputs, dump, status=1)
    check(model, inputs, dump, "--profile", "onnxruntime")
    (tmp_path / "mine.json").write_text('{"name": "mine", "accept": ["one-pass-variance"]}\r\n', "utf-16")
    assert check(model, inputs, dump, "--profile", "mine.json")["profile"] == "mine"


def test_the_reproducer_fails_alone_and_holds_the_right_answer(halfulp, tmp_path):
    done = halfulp(
        "check",
        *EXAMPLE_ARGUMENTS,
        "--against",
        EXAMPLE / "dump.safetensors",
        "--reproducer",
        "bug",
        status=1,
    )
    assert done.stdout.startswith(f'wrong: the first bad tensor is "{PLANTED}"')
    model, inputs = load(tmp_path / "bug")
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node].count("MatMul") == 1
    expected = load_file(tmp_path / "bug" / "expected.safetensors")[PLANTED]
    np.testing.assert_allclose(dumps.outputs(model, inputs)[PLANTED], expected, atol=2e-6)
    again = ["check", "bug/model.onnx", "--inputs", "bug/inputs.safetensors", "--against"]
    halfulp(*again, "bug/got.safetensors", status=1)
    halfulp(*again, "bug/expected.safetensors")


def test_the_page_loads_nothing_and_has_a_row_for_each_tensor(halfulp, tmp_path):
    halfulp(
        "check",
        *EXAMPLE_ARGUMENTS,
        "--against",
        EXAMPLE / "dump.safetensors",
        "--html",
        "page.html",
        status=1,
    )
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "page.html").read_text())
    rows = {attributes["id"] for tag, attributes in tags if tag == "tr" and "id" in attributes}
    assert len(rows) == len(load_file(EXAMPLE / "dump.safetensors"))
    assert {attributes["href"] for _, attributes in tags if "href" in attributes} == {
        f"#{row}" for row in rows
    }
    assert not any(tag == "script" or "src" in attributes for tag, attributes in tags)


def test_a_dump_may_bring_the_inputs_and_be_an_npz(halfulp, tmp_path):
    model, inputs = load(EXAMPLE)
    np.savez(tmp_path / "dump.npz", **inputs, **dumps.outputs(model, inputs))
    halfulp("check", EXAMPLE / "model.onnx", "--against", "dump.npz")


def test_what_was_not_compared_gives_status_3_and_a_remedy(check):
    inputs = {"x": floats([-2])}
    model = dumps.model_of([make_node("Neg", ["x"], ["t"]), make_node("Relu", ["t"], ["y"])], inputs)
    two = floats([2])
    check(model, inputs, {"t": two})
    assert "model's names" in check(model, inputs, {"t": two, "Y": two}, status=3)["warnings"][0]
    assert "grad/<name>" in check(model, inputs, {"y": two}, "--grad", "y", status=3)["warnings"][0]
    assert "--grad" in check(model, inputs, {"y": two, "grad/x": two}, status=3)["warnings"][0]


def test_unusable_and_empty_input_have_their_own_statuses(halfulp):
    assert "--against" in halfulp("check", *EXAMPLE_ARGUMENTS, status=2).stderr
    only_inputs = [*EXAMPLE_ARGUMENTS, "--against", EXAMPLE / "inputs.safetensors"]
    assert halfulp("check", *only_inputs, status=3).stdout.startswith("inconclusive")
    assert "nothing" in halfulp("check", *only_inputs, "--grad", "nothing", status=2).stderr
    assert "tf32" in halfulp("check", *only_inputs, "--profile", "tensorrt", status=2).stderr
