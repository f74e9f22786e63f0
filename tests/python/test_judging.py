"""`check` on the real frameworks, and `check_export`."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from families import FAMILIES, RESNET, build, resnet_of_the_files

import halfulp as hu

INPUTS = RESNET / "inputs.safetensors"


def assert_passes(report):
    assert report.passed and report.first_bad is None, report


@pytest.mark.parametrize(
    ("backend", "family"), [*(("torch", family) for family in FAMILIES), ("jax", "unet"), ("jax", "llama")]
)
def test_honest_values_and_gradients_pass(backend, family):
    _, inputs, model = build(family)
    report = hu.check(model, inputs, against=backend, grad="loss")
    assert_passes(report)
    assert not report.unknown and {f"grad/{name}" for name in model.network.parameter_names} <= {
        finding.name for finding in report.findings
    }


def test_compiled_pytorch_passes():
    _, inputs, model = build("mlp")
    compiled_before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert_passes(hu.check(model, inputs, against="torch-compiled", grad="loss"))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == compiled_before + 1


def test_a_modules_own_results_are_judged_in_one_line():
    module, inputs, _ = build("mlp")
    loss, logits = module(**inputs)
    assert hu.check(module, inputs, against={"output_0": loss, "output_1": logits}).verdict in ("ok", "exact")


def test_an_error_is_blamed_where_it_arose():
    _, inputs, model = build("mlp")
    weight = model.network.parameters()["net.2.weight"]

    def careless(job):
        rounded = {"net.2.weight": hu.array(hu.array(weight, hu.bf16), hu.f32)}
        return hu.backends.run("torch", job.model, job.inputs, parameters=rounded)

    report = hu.check(model, inputs, against=careless)
    assert not report and report.verdict.is_fault
    assert report.first_bad == "net.2" == json.loads(report.json())["first_bad"]
    assert report["net.3"].verdict.passed and report["net.3"].inherited_error > 1e-4
    assert "net.2" in repr(report) and "net.2" in report._repr_html_()


def test_a_report_has_the_element_the_cause_and_a_reproducer(tmp_path):
    tape = hu.Tape()
    y = tape.output(hu.gelu(tape.input("x", (64,))), "y")
    network, x = tape.seal(), torch.linspace(-3, 3, 64)
    against = {y: torch.nn.functional.gelu(x, approximate="tanh"), "typo": x}
    report = hu.check(network, {"x": x}, against)
    assert (report.verdict, str(report.verdict), report.unknown) == ("wrong", "wrong", ["typo"])
    worst = report["y"].worst
    assert worst.got == against[y][worst.index] and "tanh" in report["y"].explanations[0].hypothesis
    report.write_reproducer(tmp_path)
    assert any(tmp_path.iterdir())


def test_a_value_of_any_shape_is_differentiated_from_a_cotangent():
    _, inputs, model = build("mlp")
    cotangent = np.arange(15, dtype=np.float32).reshape(3, 5)
    for backend in ("torch", "jax"):
        assert_passes(hu.check(model, inputs, backend, grad="logits", cotangent=cotangent))
    with pytest.raises(hu.ShapeError, match="cotangent"):
        hu.check(model, inputs, "torch", grad="logits")


@pytest.mark.parametrize("name", ["plain", "folded"])
def test_onnxruntime_is_captured_without_changing_its_results(name):
    path, inputs = RESNET / f"{name}.onnx", hu.load_tensors(INPUTS)
    captured = hu.backends.run("onnxruntime", hu.load(path), inputs)
    (logits,) = onnxruntime.InferenceSession(path).run(["logits"], inputs)
    assert captured["logits"].tobytes() == logits.tobytes() and len(captured) > 2
    assert_passes(hu.check(path, inputs, against=captured))


def test_onnxruntime_runs_a_network_that_was_never_a_file_but_gives_no_gradients():
    model = build("llama")[2]
    report = hu.check(model, against="onnxruntime")
    assert_passes(report)
    assert len(report.findings) > 5
    with pytest.raises(hu.UnsupportedError, match="no gradients"):
        hu.check(model, against="onnxruntime", grad="loss")


def test_bf16_and_defaults_reach_onnxruntime():
    tape = hu.Tape()
    x, scale = tape.input("x", (2,), hu.bf16), tape.input("scale", default=np.float32(2))
    tape.output((x.astype(hu.f32) * scale).astype(hu.bf16), "y")
    y = hu.backends.run("onnxruntime", tape.seal(), {"x": [1.5, -3]})["y"]
    assert (y.dtype, y.tolist()) == (hu.bf16, [3, -6])


@pytest.fixture(scope="module")
def exported_resnet():
    return hu.from_torch(resnet_of_the_files(), hu.load_tensors(INPUTS))


@pytest.mark.parametrize("name", ["plain", "folded"])
def test_a_right_export_passes(exported_resnet, name):
    report = hu.check_export(exported_resnet, RESNET / f"{name}.onnx", INPUTS)
    assert_passes(report)
    assert ("net.0" in report.matches) == (name == "plain") and "net.5.downsample.1" in report.matches


def test_the_misexported_resnet_is_wrong_at_the_batch_norm_that_lost_its_bias(exported_resnet):
    convolutions = [
        node for node in onnx.load(RESNET / "misexported.onnx").graph.node if node.op_type == "Conv"
    ]
    assert convolutions[-1].input[2] == convolutions[-3].input[2]

    report = hu.check_export(exported_resnet, RESNET / "misexported.onnx", INPUTS)
    assert (report.verdict, report.first_bad) == ("wrong", "net.5.bn1")
    assert report.nearest == convolutions[-3].output[0] and report.first_bad in repr(report)


def test_json_and_python_have_the_same_fields():
    def plain(value):
        if isinstance(value, SimpleNamespace):
            return {key: plain(field) for key, field in vars(value).items() if not key.startswith("_")}
        return [plain(each) for each in value] if isinstance(value, list | tuple) else value

    tape = hu.Tape()
    tape.output(hu.gelu(tape.input("x", (50,), hu.f32)), "y")
    x = torch.linspace(-3, 3, 50)
    report = hu.check(tape.seal(), {"x": x}, {"y": torch.nn.functional.gelu(x, approximate="tanh")})
    written = json.loads(report.json())
    assert written.pop("contract_version") == hu.contract_version
    written["findings"] = written.pop("tensors")
    assert written == plain(report)
    assert report["y"].verdict is hu.Verdict.wrong and report["y"].type.shape == (50,)
    assert report["y"].explanations and pickle.loads(pickle.dumps(report.findings)) == report.findings
