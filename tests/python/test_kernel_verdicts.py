"""Verdicts on kernels in narrow dtypes: a seeded part of what `./dev verdicts` measures."""

import functools

import pytest
import torch
from bench.verdicts import families, reports
from bench.verdicts.trials import Examination
from bench.verdicts.truth import Truth, errors, unit

# The largest families are left to the whole run. The others take turns at the two dtypes.
SMALL = [name for name in families.FAMILIES if name not in ("attention", "peaked_attention", "decoder")]
NARROW = [(name, ("bf16", "f16")[at % 2]) for at, name in enumerate(SMALL)]
WIDE = [(name, "f32") for name in ("embedding", "rms_norm", "offset_layer_norm", "geglu", "causal_conv")]


@functools.cache
def examination(name, dtype):
    return Examination(name, dtype, seed=0)


def trials(table, *cases):
    return [trial for case in cases for trial in table(examination(*case), lambda kernel: True)]


def listed(wrong):
    return "\n".join(map(str, wrong))


@pytest.mark.parametrize("name", families.FAMILIES)
def test_in_f64_only_the_faults_of_logic_are_another_function(name):
    family = families.build(name, torch.float64, seed=0)
    truth = Truth(family, seed=0)

    def differs(kernel):
        # A quantiser's result stays narrow, and is allowed its one rounding.
        pairs = zip(truth.got[kernel], truth.true, strict=True)
        return any(next(errors([got], [true])) > max(1e-11, unit(got.dtype) / 2) for got, true in pairs)

    logic = [kernel for kernel, fault in family.faults.items() if fault.kind == "logic"]
    assert [kernel for kernel in (*family.honest, *logic) if differs(kernel)] == logic


@pytest.mark.campaign
def test_honest_kernels_pass_in_every_spelling_which_changes_only_a_few_faults_at_the_limit():
    spelled = trials(Examination.other_spellings, *NARROW)
    alarms = [
        trial for trial in trials(Examination.kernels, *NARROW, *WIDE) + spelled if trial.is_false_alarm
    ]
    assert not alarms, listed(alarms)

    changed = [t for t in spelled if (t.answer.verdict == "ok") != (t.plain == "ok")]
    assert len(changed) <= 0.02 * len(spelled), listed(changed)
    assert all(t.kind == "precision" and t.excess < 5 for t in changed), listed(changed)


@pytest.mark.campaign
def test_faults_of_twice_the_honest_error_are_found_and_half_of_all_get_the_planted_cause():
    narrow = trials(Examination.faults, *NARROW)
    owed = [trial for trial in narrow if trial.group == "owed"]
    missed = [trial for trial in owed if trial.is_miss]
    assert len(owed) > 100 and len(missed) <= 0.03 * len(owed), listed(missed)

    faults = narrow + trials(Examination.faults, *WIDE)
    named = [trial for trial in faults if trial.answer.causes]
    invented = [trial for trial in named if trial.invented]
    assert len(invented) <= 0.05 * len(named), listed(invented)
    assert len(named) >= len(faults) / 2


@pytest.mark.campaign
def test_an_error_of_smallest_visible_does_not_pass():
    spoiled = trials(Examination.floors, *NARROW, *WIDE)
    passed = [trial for trial in spoiled if trial.answer.verdict in ("ok", "refused")]
    assert len(spoiled) > 60 and len(passed) <= 0.05 * len(spoiled), listed(passed)


@pytest.mark.parametrize(
    ("name", "dtype", "passing", "failing"),
    [
        ("flash_backward", "bf16", ["fused", "flash"], ["eager", "as_jax"]),
        ("softcapped_attention", "f16", ["fused", "flash"], ["eager"]),
        ("gqa_decoding", "bf16", ["fused", "split_keys"], ["eager"]),
        ("softmax", "f16", ["fused", "base_two"], ["stepwise"]),
        ("gated_scan", "bf16", ["fused", "by_logarithms"], ["eager"]),
        ("swiglu_mlp", "bf16", ["fused"], ["stepwise"]),
    ],
)
def test_demanding_fused_precision_fails_eager_kernels_as_imprecise(name, dtype, passing, failing):
    expected = dict.fromkeys(passing, "ok") | dict.fromkeys(failing, "imprecise")
    found = list(examination(name, dtype).demanding_fused(expected.__contains__))
    assert {trial.kernel: trial.answer.verdict for trial in found} == expected, listed(found)


@pytest.mark.parametrize("name", reports.REPORTS)
def test_a_reported_bug_is_found_and_its_mended_kernel_passes(name):
    assert list(reports.complaints(name, seed=0)) == []
