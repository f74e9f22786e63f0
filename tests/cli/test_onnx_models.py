"""Networks exported from PyTorch, against its float64 outputs and gradients."""

import numpy as np
import onnx
import pytest
from onnx_cases import disagreements, read_results, run_case, run_onnxruntime
from program import ROOT

FOLDERS = [ROOT / "tests" / "data" / "models" / name for name in ["gpt2-dynamo", "resnet-torchscript"]]


def nonzero(expected):
    """Without the gradients that are mathematically zero, which hold only rounding errors."""
    return {name: values for name, values in expected.items() if np.abs(values).max() > 1e-12}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
class TestExportedNetwork:
    def test_outputs_and_gradients_match(self, halfulp, tmp_path, folder):
        inputs = read_results(folder / "inputs.safetensors")
        got = run_case(halfulp, tmp_path, onnx.load(folder / "model.onnx"), inputs, "--grad", "loss")
        assert disagreements(got, nonzero(read_results(folder / "expected.safetensors")), 1e-6) == {}

    def test_every_tensor_matches_onnxruntime_at_another_shape(self, halfulp, tmp_path, folder):
        inputs = {k: v[[1, 0, 1]] for k, v in read_results(folder / "inputs.safetensors").items()}
        inputs = {k: v[:, :6] if v.ndim == 2 else v for k, v in inputs.items()}
        model = onnx.load(folder / "model.onnx")
        got = run_case(halfulp, tmp_path, model, inputs, "--keep-all")
        names = {
            name for node in model.graph.node if node.op_type != "SplitToSequence" for name in node.output
        }
        model.graph.ClearField("output")
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name)
        assert disagreements(got, run_onnxruntime(model, inputs), 1e-5) == {}

    def test_its_exported_gradient_graph_matches_in_onnxruntime(self, halfulp, tmp_path, folder):
        inputs = folder / "inputs.safetensors"
        halfulp("convert", folder / "model.onnx", "gradients.onnx", "--inputs", inputs, "--grad", "loss")
        model = onnx.load(tmp_path / "gradients.onnx")
        onnx.checker.check_model(model, full_check=True)
        got = run_onnxruntime(model, read_results(inputs))
        assert disagreements(got, nonzero(read_results(folder / "expected.safetensors")), 1e-5) == {}
