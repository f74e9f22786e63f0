"""onnxruntime on a small quantised transformer: a seeded part of what `./dev deployed` measures."""

import warnings

import numpy as np
import pytest
import torch
from bench.deployed import quantised
from bench.deployed.case import faulty, honest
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
