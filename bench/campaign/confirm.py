"""Runs a shrunk case again, and asks mpmath about the element that `check` complains of."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import mpmath as mp
import numpy as np

import halfulp as hu
from halfulp.arrays import Array, is_floating
from halfulp.backends import GRADIENT
from halfulp.fuzzing import BackendFinding
from halfulp.fuzzing.cases import Case
from halfulp.fuzzing.worker import Failure, Worker
from halfulp.graph import Node

from .reals import Reals
from .scalars import Number, is_ordinary, real

#: A step is 2^-_STEP of its element. The precision leaves a quotient right beside terms from all of f64's
#: range.
_STEP, _BITS = 128, 3400


class Status(enum.StrEnum):
    #: mpmath has the value that `check` expected, and the backend has not.
    confirmed = "confirmed"
    #: An error, a crash or a hang, which has no value to confirm, came again.
    repeated = "repeated"
    #: mpmath does not have the value that `check` expected.
    disputed = "DISPUTED"
    #: The element is within a ULP of mpmath's, or mathematics gives it no value, or the fault did not recur.
    unconfirmed = "UNCONFIRMED"


@dataclasses.dataclass(frozen=True)
class Opinion:
    status: Status
    detail: str


def _computed(
    reals: Reals, case: Case, held: Mapping[int, Array], moved: Mapping[int, Array]
) -> dict[int, Array]:
    """Each node from the backend's own values before it, as `check` has it, with some of those `moved`."""
    computed = {}

    def after(node: Node, value: Array) -> Array:
        computed[node.number] = value
        return moved.get(node.number, held.get(node.number, value))

    reals.walk(case.network, held, [case.network.node("y").number], after)
    return computed


def by_mpmath(case: Case, results: Mapping[str, Array], name: str, index: tuple[int, ...]) -> list[Number]:
    """An element of a value; or of a gradient, from below and from above, which differ at a kink."""
    reals, names = Reals(), case.network.names
    held = {names[key]: reals.array(each) for key, each in {**case.inputs, **results}.items() if key in names}
    start, number = _computed(reals, case, held, {}), names[name.removeprefix(GRADIENT)]
    if not name.startswith(GRADIENT):
        return [start[number][index]]

    seeds = {names[key.removeprefix(GRADIENT)]: each for key, each in results.items() if key not in names}
    seeds[names["y"]] = case.cotangent
    x = held[number][index]

    def slope(step: Number) -> Number:
        moved = held[number].copy()
        moved[index] = x + step
        reals.hold()
        end = _computed(reals, case, held, {number: moved})
        changes = (
            mp.mpf(weight) * (mp.mpf(after) - before)
            for at, seed in seeds.items()
            for weight, after, before in zip(
                reals.array(seed).flat, end[at].flat, start[at].flat, strict=True
            )
            if after != before and at > number
        )
        return mp.fsum(changes) / step

    step = mp.ldexp(min(abs(x), 1) or mp.ldexp(1, -1074), -_STEP)
    return [slope(-step), slope(step)]


def ulps(got: float, right: Number, dtype: np.dtype[Any]) -> float:
    """0 if `got` is the rounded value, and infinite if they differ in a NaN, an infinity or an integer."""
    if not is_floating(dtype):
        return 0 if got == float(right) else math.inf
    with np.errstate(all="ignore"):
        rounded, also = np.array([float(right), got]).astype(dtype).astype(np.float64)
    if rounded == also or (math.isnan(rounded) and math.isnan(also)):
        return 0
    if not (math.isfinite(got) and math.isfinite(rounded)):
        return math.inf
    form = ml_dtypes.finfo(dtype)
    exponent = max(mp.frexp(right)[1] - 1, form.minexp) if is_ordinary(right) else form.minexp
    return float(mp.ldexp(abs(mp.mpf(got) - right), form.nmant - exponent))


def _nearest(x: float, ends: list[Number]) -> Number:
    """Any slope between the two sides of a kink is right. At the edge of a domain there is one side."""
    defined = [each for each in ends if not mp.isnan(each)]
    if not defined:
        return math.nan
    return defined[0] if math.isnan(x) else min(max(real(x), min(defined)), max(defined))


def opinion_of(case: Case, results: Mapping[str, Array], report: hu.Report) -> Opinion:
    bad = report[report.first_bad]
    if bad.worst is None:
        return Opinion(Status.unconfirmed, f"{bad.name} has no element at fault: {bad.reason}")
    index, got, expected = tuple(bad.worst.index), bad.worst.got, bad.worst.expected
    dtype = results[bad.name].dtype
    with mp.workprec(_BITS):
        ends = by_mpmath(case, results, bad.name, index)
        if math.isnan(got) and ulps(float(ends[0]), ends[-1], dtype) > 1:
            return Opinion(Status.unconfirmed, f"{bad.name}{list(index)} is NaN where there is no derivative")
        right = _nearest(got, ends)
        error = ulps(got, right, dtype)
        detail = f"{bad.name}{list(index)} is {got!r}, and mpmath has {float(right)!r}"
        if ulps(expected, _nearest(expected, ends), dtype) > max(1, error / 8 if error < math.inf else 0):
            return Opinion(Status.disputed, f"{detail}, but check expected {expected!r}")
    detail += f" ({error:.3g} ULPs)" if error < math.inf else ""
    return Opinion(Status.confirmed if error > min(1, bad.worst.budget_ulps) else Status.unconfirmed, detail)


def judged(worker: Worker, case: Case, grad: str | None, profile: str | None) -> tuple[Any, hu.Report]:
    cotangent = case.cotangent if grad else None
    results = worker.run(case.network, case.inputs, grad, cotangent)
    report = hu.check(
        case.network, case.inputs, results, grad=grad, cotangent=cotangent, profile=profile, threads=1
    )
    return results, report


def asked_of(finding: BackendFinding, has_gradients: bool) -> list[str | None]:
    """The `grad` under which the finding may have come. A compiler makes other code for each."""
    if finding.kind == "gradient":
        return ["y"]
    network = finding.smallest.network
    is_differentiable = has_gradients and bool(network.differentiable_names)
    return [None, "y"] if is_differentiable and is_floating(network.node("y").dtype) else [None]


def confirm(worker: Worker, finding: BackendFinding, profile: str | None, has_gradients: bool) -> Opinion:
    for grad in asked_of(finding, has_gradients):
        try:
            results, report = judged(worker, finding.smallest, grad, profile)
        except Failure as failure:
            status = Status.repeated if failure.kind == finding.kind else Status.unconfirmed
            return Opinion(status, failure.message.partition("\n")[0])
        except hu.UnsupportedError:
            continue
        if report.first_bad is not None and finding.kind in ("value", "gradient"):
            return opinion_of(finding.smallest, results, report)
    return Opinion(Status.unconfirmed, "it did not come again")


def is_shared(other: Worker, finding: BackendFinding, profile: str | None) -> bool:
    """Whether another backend fails the shrunk case in the same kind of way."""
    try:
        _, report = judged(other, finding.smallest, "y" if finding.kind == "gradient" else None, profile)
    except Failure:
        return finding.kind not in ("value", "gradient")
    except hu.UnsupportedError:
        return False
    faults = {each.name.startswith(GRADIENT) for each in report.findings if each.verdict.is_fault}
    return finding.kind in ("value", "gradient") and (finding.kind == "gradient") in faults
