"""onnxruntime on a small quantised transformer: a seeded part of what `./dev deployed` measures."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from bench.deployed import quantised
from bench.deployed.case import faulty, honest, tensors_of
from onnx import numpy_helper
from torch import nn

SHAPE = (1, 16, 64)


class Encoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query, self.key, self.value, self.up, self.down = (nn.Linear(width, width) for _ in range(5))
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        scores = self.query(x) @ self.key(x).transpose(1, 2) / 2
        x = self.norm(x + scores.softmax(-1) @ self.value(x))
        return x + self.down(nn.functional.gelu(self.up(x)))


def inputs(seed):
    return {"x": np.random.default_rng(seed).standard_normal(SHAPE).astype("f4")}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    block, path = Encoder(64).eval(), tmp_path_factory.mktemp("deployed") / "block.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            block, (torch.zeros(SHAPE),), path, dynamo=False, opset_version=17, input_names=["x"]
        )
    return path


@pytest.mark.parametrize("kind", quantised.KINDS)
def test_honest_runs_pass_and_each_fault_is_placed(kind, source, tmp_path):
    for case in kind(source, inputs, tmp_path):
        if case.known_cause:
            outcome = honest(case)
            assert outcome.as_expected, outcome.report
            continue
        for outcome in (honest(case), honest(case, intermediates=False)):
            assert outcome.report.passed, outcome.report
        assert len(case.faults) == 2
        for fault in case.faults.values():
            outcome = faulty(case, fault)
            assert outcome.as_expected, outcome.report


def test_onnxruntime_rounds_down_the_reciprocal_of_the_scale_of_a_softmax(source, tmp_path):
    """NumPy alone shows that `check` is right to fail it."""
    case = next(each for each in quantised.qdq(source, inputs, tmp_path) if each.known_cause)
    tensors, graph = tensors_of(case, case.path), onnx.load(case.path).graph
    given = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    (softmax,) = (node for node in graph.node if node.op_type == "Softmax")
    (before,) = (node for node in graph.node if node.output[0] == softmax.input[0])
    (after,) = (node for node in graph.node if node.input[:1] == softmax.output[:])
    weights = np.exp(tensors[before.input[0]] * np.float64(given[before.input[1]]))
    weights /= weights.sum(-1, keepdims=True)
    reciprocal = np.float32(1) / given[after.input[1]]
    assert (tensors[after.output[0]] != np.rint(weights * reciprocal)).any()
    assert (tensors[after.output[0]] == np.rint(weights * np.floor(reciprocal))).all()
