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


def test_each_of_the_21_mutants_is_caught_and_shrunk(halfulp):
    names = halfulp("fuzz", "--list-mutants").stdout.split()
    assert len(set(names)) == 21
    for name in names:
        report = report_of(halfulp, "--mutant", name, "--seed", "5", "--cases", "3000", status=1)
        assert report["failures"], name
        assert all(len(failure["operations"]) <= 6 for failure in report["failures"]), name


def test_a_saved_failure_runs_again(halfulp, tmp_path):
    report = report_of(halfulp, "--mutant", "tanh-from-rounded-output", "--out", "found", status=1)
    folder = tmp_path / report["failures"][0]["folder"]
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
