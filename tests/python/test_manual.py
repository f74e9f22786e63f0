"""The examples of the Python pages run as they are written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from families import RESNET, resnet_of_the_files

import halfulp

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        "python.md",
        "frameworks.md",
        "jax.md",
        "training.md",
        "fuzz-python.md",
        "large-models.md",
        "scaled-matmul.md",
        "matrix-units.md",
        "../README.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copy(RESNET / "plain.onnx", tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    inputs = halfulp.load_tensors(RESNET / "inputs.safetensors")
    scope = {
        "halfulp": halfulp,
        "torch": torch,
        "inputs": inputs,
        **inputs,
        "batch": np.ones((8, 2), np.float32),
    }
    scope |= {"model": "model.onnx", "module": resnet_of_the_files(), "MySilu": torch.nn.SiLU()}
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, scope)
