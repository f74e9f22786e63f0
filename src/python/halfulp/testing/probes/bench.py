"""What the probes share: the first call to compare with, trials on other inputs, and outcomes."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ...arrays import Array, array, is_floating
from ...errors import Error, first_line
from ...frameworks import is_instance
from ...report import Finding, Verdict
from ..layouts import axis_order, laid_out, like
from ..trial import Judged, Mismatch, Results, Trial

Status = Literal["passed", "inconclusive", "declined", "skipped"]


class Outcome(NamedTuple):
    """The kernel `declined` by raising an exception. A probe is `skipped` where it does not apply."""

    probe: str
    status: Status
    #: What the kernel was given, and any reason.
    detail: str

    def __str__(self) -> str:
        return f"probe {self.probe}: {self.status}: {self.detail}"


class ProbeFailure(AssertionError):
    #: The probe's name, and the arguments on which the kernel failed, in the form of `inputs`.
    probe: str
    inputs: Any


class Declined(Exception):
    pass


def wide(values: Array) -> Array:
    return array(values, "f64") if is_floating(values.dtype) else values.astype(np.float64)


@contextlib.contextmanager
def may_decline() -> Iterator[None]:
    try:
        yield
    except Mismatch:
        raise
    except Exception as error:
        # An illegal access is no refusal, and it leaves the device unusable.
        if is_instance(error, "torch", "AcceleratorError") or "illegal memory access" in str(error):
            raise
        raise Declined(first_line(error)) from error


class Bench:
    def __init__(self, probe: str, judged: Judged, results: Results) -> None:
        self._probe = probe
        #: Of the given inputs.
        self.trial, self.report, self.results = judged.trial, judged.report, results
        self.random = np.random.default_rng(self.trial.options.seed)

    def outcome(self, status: Status, detail: str) -> Outcome:
        return Outcome(self._probe, status, detail)

    def failure(self, trial: Trial, given: str, text: str, verdict: Verdict = Verdict.wrong) -> ProbeFailure:
        how = f'probes="{self._probe}", seed={trial.options.seed}'
        error = ProbeFailure(
            f'{verdict}: under the probe "{self._probe}", with {given}\n'
            f"To repeat it, pass {how}. This error's `inputs` are the arguments of that call.\n\n{text}"
        )
        error.probe, error.inputs = self._probe, trial.arguments.packed({})
        return error

    def with_values(self, values: Mapping[str, Array], nan_around: bool = False) -> Trial | None:
        """A trial on other values, with the axes in memory as they were. None if the reference refuses."""
        given, inputs = self.trial.arguments.arrays, self.trial.inputs
        arrays = {
            name: like(
                given[name],
                laid_out(array(each, inputs[name].dtype), axis_order(given[name]), nan_around=nan_around),
            )
            for name, each in values.items()
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                trial = self.trial.on(arrays)
            outputs = trial.network.forward(trial.feeds).outputs
        # A reference is the user's code, and may refuse in any way.
        except Exception:
            return None
        was_finite = (name for name, each in self.results.values.items() if np.isfinite(wide(each)).all())
        is_in_domain = all(name in outputs and np.isfinite(wide(outputs[name])).all() for name in was_finite)
        return trial if is_in_domain else None

    def expected(self, trial: Trial, like: Results) -> dict[str, Array] | None:
        try:
            return trial.expected(like)
        except Error:
            return None

    def call(self, trial: Trial, **how: Any) -> Results:
        """Raises `Declined` if the kernel raises anything."""
        with may_decline():
            return trial.run(**how)

    def judge(
        self, trial: Trial, results: Results, given: str, counts: Callable[[Finding], bool] = lambda _: True
    ) -> Outcome:
        """As the first call was judged. A fault must be one that `counts`."""
        report = trial.judge(results).report
        if any(each.verdict.is_fault and counts(each) for each in report.findings):
            raise self.failure(trial, given, report.text(), report.verdict)
        return self.outcome("passed" if report.passed else "inconclusive", given)

    def is_gross(self, finding: Finding) -> bool:
        """For made-up values. Few distinct numbers round alike, so their errors do not look like noise."""
        is_finite = finding.worst is None or np.isfinite(finding.worst.got)
        usual = max(self.report[finding.name].local_error, np.finfo(float).eps)
        return finding.verdict == Verdict.wrong and not (is_finite and finding.local_error <= 2 * usual)

    def tried(self, trial: Trial, given: str, then: Callable[[Results], Outcome], **how: Any) -> Outcome:
        try:
            return then(self.call(trial, **how))
        except Declined as refusal:
            return self.outcome("declined", f"{given} ({refusal})")
        except Mismatch as mismatch:
            raise self.failure(trial, given, str(mismatch)) from None
