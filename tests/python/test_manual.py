"""The examples of the Python pages run as they are written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from families import RESNET, resnet_of_the_files
from tools import reference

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


@pytest.mark.parametrize("page", ["../README.md", "tutorial.md", "backends.md"])
def test_the_guides_run_by_themselves_and_find_the_faults_that_they_show(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope, faults = {}, 0
    for kind, block in re.findall(r"```(python|text)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        if kind == "python":
            exec(block, scope)
            printed = capsys.readouterr().out
        elif block.startswith(("wrong", "imprecise")):
            # The figures vary with the framework's kernels, and so with the processor.
            shown = [block.partition("\n")[0], *re.findall(r"cause .* (\([a-z-]+\));", block)]
            assert all(words in printed for words in shown), printed
            faults += 1
        elif "def test_" in block:
            assert block[block.index("def test_") :] in printed
    assert faults


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_references_are_those_of_the_code(page):
    assert (DOCS / page).read_text() == reference.PAGES[page](), "run ./dev docs"


def test_each_link_of_the_manual_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    broken = []
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
