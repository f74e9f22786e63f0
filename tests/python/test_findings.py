"""What campaigns found in other frameworks, each as a minimal case that mpmath confirms."""

import importlib.metadata
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from bench import findings
from bench.campaign.known import KNOWN

import halfulp as hu

ROOT = Path(__file__).parents[2]
ROWS = [known for rows in KNOWN.values() for known in rows]


def label(known):
    return f"{known.expression}{'′' * known.gradient} of {known.dtype} {known.x[0]}"


def assert_judged_by_mpmaths_value(known, backend):
    theirs, report = known.on(backend)
    rounded = float(hu.array(known.right(), theirs.dtype))
    # Between these, a partial fix upstream may be judged either way.
    eps = float(ml_dtypes.finfo(theirs.dtype).eps)
    if np.allclose(float(theirs), rounded, rtol=eps, atol=0, equal_nan=True):
        assert not report.verdict.is_fault, report
    if not np.allclose(float(theirs), rounded, rtol=min(16 * eps, 0.003), atol=0, equal_nan=True):
        assert report.verdict.is_fault, report


@pytest.mark.parametrize("known", ROWS, ids=label)
def test_halfulp_has_mpmaths_value_and_a_framework_fails_only_without_it(known):
    ours = known.halfulps()
    np.testing.assert_equal(float(ours), float(hu.array(known.right(), ours.dtype)))
    for backend in set(known.backends.split()) - {"iree"}:
        assert_judged_by_mpmaths_value(known, backend)


def test_the_page_has_each_case_and_is_of_the_frameworks_that_are_installed():
    """What the frameworks give depends on the processor, so the cells themselves are not compared."""
    page, remedy = (ROOT / "docs/findings.md").read_text("utf-8"), "run ./dev findings"
    assert page.startswith(findings.INTRODUCTION), remedy
    lines = page[page.index("\n## ") :].splitlines()
    assert [line.split(" | ")[:3] for line in lines] == [
        line.split(" | ")[:3] for line in findings.tables(lambda known, backend: "")
    ], remedy
    versions = {name: importlib.metadata.version(name) for name in ("torch", "jax", "onnxruntime")}
    versions |= re.findall(r"(iree-base-compiler)==(\S+)", (ROOT / "dev").read_text())
    assert len(versions) == 4 and all(f"{name} {version}," in page for name, version in versions.items()), (
        remedy
    )
