"""Triton kernels under `assert_correct`, in f16, since the interpreter's bf16 `tl.dot` is broken."""

import platform
import sys

import pytest
import torch
import torch.nn.functional as F

from halfulp.testing import ProbeFailure, assert_correct

if (sys.platform, platform.machine()) != ("linux", "x86_64"):
    pytest.skip("requirements-dev.txt has Triton only for x86-64 Linux", allow_module_level=True)

from triton_kernels import flash_attention, matmul, rms_norm

#: Each kernel's reference, the shapes of its inputs, and whether it has a backward.
CASES = {
    matmul: (torch.matmul, [(40, 64), (64, 24)], False),
    rms_norm: (lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), [(16, 64), (64,)], True),
    flash_attention: (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(2, 32, 16)] * 3,
        False,
    ),
}


def judge(family, fault="", **options):
    reference, shapes, gradients = CASES[family]
    random = torch.Generator().manual_seed(0)
    inputs = tuple(torch.randn(shape, generator=random).half() for shape in shapes)
    return assert_correct(family(fault), reference, inputs, gradients=gradients, **options)


@pytest.mark.parametrize("family", CASES)
def test_an_honest_kernel_passes_every_probe(family):
    report = judge(family, probes=True)
    passed = {each.probe for each in report.probes if each.status == "passed"}
    assert passed >= {"repeat", "writes", "uninitialised", "whole-numbers", "unread", "strided", "ragged"}
    assert ("one-hot" in passed) == (family is flash_attention)
    declined = [each.detail for each in report.probes if each.status == "declined"]
    assert len(declined) == (family is flash_attention) and all("16, 32 or 64" in each for each in declined)


@pytest.mark.parametrize(
    ("family", "fault"),
    [
        (matmul, "last term lost"),
        (rms_norm, "no projection"),
        (flash_attention, "sees the next key"),
        (flash_attention, "not rescaled"),
    ],
)
def test_a_fault_shows_on_the_given_inputs(family, fault):
    with pytest.raises(AssertionError, match="^(wrong|imprecise)"):
        judge(family, fault)


@pytest.mark.parametrize(
    ("family", "fault", "probe"),
    [
        (matmul, "whole tiles only", "ragged"),
        (matmul, "strides ignored", "strided"),
        (rms_norm, "mean over the tile", "ragged"),
        (rms_norm, "cotangent's strides ignored", "strided"),
        (rms_norm, "cotangent overwritten", "writes"),
        (flash_attention, "finite mask", "unread"),
        (flash_attention, "values unmasked", "ragged"),
    ],
)
def test_a_fault_shows_only_under_a_probe(family, fault, probe):
    judge(family, fault)
    with pytest.raises(ProbeFailure, match=f'^(wrong|imprecise): under the probe "{probe}"'):
        judge(family, fault, probes=probe)
