"""`halfulp fuzz`: the mutants, saved failures, and backends by the file protocol."""

import json
import os
import shlex
import subprocess
import sys

import onnx
import pytest
from program import PROGRAM

BINARY = shlex.quote(str(PROGRAM))


def report_of(halfulp, *args, status):
    return json.loads(halfulp("fuzz", "--json", *args, status=status).stdout)


def backend(tmp_path, script):
    path = tmp_path / "my backend.sh"
    path.write_text(script)
    return f"sh {shlex.quote(str(path))}"


def own_run(*flags):
    files = '"$1/model.halfulp" --inputs "$1/inputs.safetensors" --out "$1/results.safetensors"'
    return f"exec {BINARY} run {files} {' '.join(flags)}"


#: Each wrong rule, and the operation in whose turns it is looked for.
WRONG_RULES = {
    "sum-ignores-upstream": "sum",
    "mean-ignores-upstream": "mean",
    "cross-entropy-ignores-upstream": "cross_entropy",
    "bce-ignores-upstream": "binary_cross_entropy",
    "softmax-over-batch": "softmax",
    "log-softmax-passes-nothing": "log_softmax",
    "gelu-sigmoid-approximation": "gelu",
    "max-pool-spreads-evenly": "max_pool",
    "cross-entropy-assumes-unit-labels": "dense_cross_entropy",
    "where-multiplies-by-mask": "where",
    "reduction-ignores-axis": "sum",
    "rope-drops-offset": "rope",
    "split-stops-gradients": "slice",
    "div-squares-divisor": "div",
    "pow-zero-is-nan": "whole_pow",
    "log-softmax-untransposed": "log_softmax",
    "prod-divides-by-factor": "prod",
    "tanh-from-rounded-output": "tanh",
}
WRONG_SCANS = ["unused-parameter-gets-scalar", "fan-in-overwrites", "scan-visits-non-ancestors"]


def turns_of(halfulp, operation):
    """The cases, of the first 3,000, that are built around it."""
    rows = [row["operation"] for row in report_of(halfulp, "--cases", 1, status=0)["coverage"]]
    return range(rows.index(operation), 3000, len(rows))


def failures_of(halfulp, mutant, case, *flags):
    one_case = ["--seed", 5, "--first", case, "--cases", 1]
    done = halfulp("fuzz", "--json", "--mutant", mutant, *one_case, *flags, status=None)
    failures = json.loads(done.stdout)["failures"]
    assert done.returncode == (1 if failures else 0), done
    return failures


def first_failure(halfulp, mutant, cases, *flags):
    failures = (each for case in cases for each in failures_of(halfulp, mutant, case, *flags))
    return next(failures, None) or pytest.fail(f"{mutant} is not caught")


def test_these_are_all_the_mutants(halfulp):
    assert sorted(halfulp("fuzz", "--list-mutants").stdout.split()) == sorted([*WRONG_RULES, *WRONG_SCANS])


@pytest.mark.parametrize("mutant", [*WRONG_RULES, *WRONG_SCANS])
def test_a_mutant_is_caught_for_its_own_fault_and_shrunk(halfulp, mutant):
    cases = turns_of(halfulp, WRONG_RULES[mutant]) if mutant in WRONG_RULES else range(20)
    failure = first_failure(halfulp, mutant, cases)
    assert len(failure["operations"]) <= 6
    # The mutants share a scan, and a fault of that would fail all of them.
    others = sorted(WRONG_RULES.keys() - {mutant})
    assert any(failures_of(halfulp, other, failure["case"]) == [] for other in others)


def test_the_mutants_scan_passes_no_cotangent_to_a_dtype_that_holds_none(halfulp):
    for case in turns_of(halfulp, "scaled_matmul")[:4]:
        assert failures_of(halfulp, "rope-drops-offset", case) == []


def test_a_saved_failure_runs_again(halfulp, tmp_path):
    failure = first_failure(halfulp, "tanh-from-rounded-output", turns_of(halfulp, "tanh"), "--out", "found")
    folder = tmp_path / failure["folder"]
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Tanh"]
    assert "--first" in (folder / "failure.txt").read_text()
    paths = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    shown = subprocess.run(
        [sys.executable, "reproduce.py"], cwd=folder, env=paths, capture_output=True, text=True, check=True
    )
    assert "grad/x0 =" in shown.stdout


@pytest.mark.parametrize("numerics", ["exact", "fast"])
def test_an_honest_backend_passes(halfulp, tmp_path, numerics):
    command = backend(tmp_path, own_run("--grad", "loss", "--numerics", numerics))
    report = report_of(halfulp, "--backend", command, "--cases", "140", status=0)
    assert report["failures"] == []
    assert report["unsupported"] < 14


def test_a_backend_with_narrow_operands_is_found(halfulp, tmp_path):
    command = backend(tmp_path, own_run("--numerics", "emulated", "--arithmetic", "operands=f8e5m2"))
    report = report_of(halfulp, "--backend", command, "--cases", "140", status=1)
    assert any("matmul" in failure["operations"] for failure in report["failures"])


@pytest.mark.parametrize(
    ("script", "found"),
    [("kill -SEGV $$", "crash"), ("exit 3", "crash"), ("sleep 30", "hang"), ("", "no results")],
)
def test_a_backend_that_fails_is_a_finding_and_the_campaign_goes_on(halfulp, tmp_path, script, found):
    command = backend(tmp_path, script)
    limit = "0.2" if found == "hang" else "60"
    report = report_of(halfulp, "--backend", command, "--cases", "3", "--timeout", limit, status=1)
    assert report["cases"] == 3
    assert {failure["property"] for failure in report["failures"]} == {found}


def test_a_backend_that_declines_everything_is_no_pass(halfulp, tmp_path):
    assert (
        report_of(halfulp, "--backend", backend(tmp_path, "exit 77"), "--cases", "3", status=3)["unsupported"]
        == 3
    )


def test_a_case_that_cannot_be_judged_is_counted_apart_and_is_no_pass(halfulp, tmp_path):
    # Without y, and with a name that the model lacks, a right loss settles nothing.
    script = own_run().removeprefix("exec ") + """ && sed -i '1s/"y":/"z":/' "$1/results.safetensors" """
    report = report_of(halfulp, "--backend", backend(tmp_path, script), "--cases", "3", status=3)
    assert (report["inconclusive"], report["failures"]) == (3, [])
    assert not any(row["cases"] for row in report["coverage"])


def test_gradients_under_other_names_are_no_pass(halfulp, tmp_path):
    script = own_run("--grad", "loss").removeprefix("exec ")
    script += """ && sed -i '1s|"grad/|"grad.|g' "$1/results.safetensors" """
    assert report_of(halfulp, "--backend", backend(tmp_path, script), "--cases", "3", status=3)[
        "inconclusive"
    ]


def test_a_backend_may_give_values_alone(halfulp, tmp_path):
    report = report_of(halfulp, "--backend", backend(tmp_path, own_run()), "--cases", "20", status=0)
    assert report["inconclusive"] + report["unsupported"] < 10


def test_a_command_in_quotes_reaches_the_shell_as_it_is(halfulp, tmp_path):
    (script := tmp_path / "my backend").write_text("#!/bin/sh\nexit 77")
    script.chmod(0o700)
    assert report_of(halfulp, "--backend", f'"{script}"', "--cases", "2", status=3)["unsupported"] == 2


def test_a_missing_backend_or_mutant_is_a_usage_error(halfulp):
    assert "cannot be run" in halfulp("fuzz", "--backend", "./no-such-backend", status=2).stderr
    assert "--list-mutants" in halfulp("fuzz", "--mutant", "no-such-mutant", status=2).stderr
