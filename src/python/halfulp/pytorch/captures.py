"""Judges what `capture` gave, here or on another machine."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np

from ..arrays import ArrayLike, array, as_numpy, borrowed, to_tensor
from ..backends.job import GRADIENT, Job
from ..names import COMPILED, INPUT
from ..network import Network
from ..report import Report, Verdict
from .matching import through_wrappers, unmatched, with_layers

Tensors: TypeAlias = Mapping[str, ArrayLike]
#: Its last argument gives the names that a network is not to be compared at.
Judge: TypeAlias = Callable[[Job, Tensors, Callable[[Network], list[str]]], Report]

#: Two honest runs, each some error from the truth, are about 1.4 times that error apart.
_MOST_APART = 2
#: So many elements are widened at a time.
_BLOCK = 2**20


def names_inputs(names: Collection[str]) -> bool:
    return any(name.endswith(INPUT) for name in names)


def is_capture(names: Collection[str], inputs: Collection[str], grad: str | None) -> bool:
    """A module with no layers leaves only this sign: the inputs, together with the seed of the gradients."""
    is_whole = grad is not None and {*inputs, GRADIENT + grad} <= set(names)
    return is_whole or names_inputs(names) or any(name.startswith(COMPILED) for name in names)


def _is_near(tensor: ArrayLike, watched: ArrayLike, error: float) -> bool:
    a, b = (as_numpy(each).reshape(-1) for each in (tensor, watched))
    if a.shape != b.shape:
        return False
    apart = size = 0.0
    for start in range(0, a.size, _BLOCK):
        x, y = (each[start : start + _BLOCK].astype(np.float64) for each in (a, b))
        apart, size = apart + float(np.square(x - y).sum()), size + float(np.square(y).sum())
    return apart <= (_MOST_APART * error) ** 2 * size


def _unwatched(job: Job, watched: Tensors, compiled: Tensors, report: Report) -> dict[str, ArrayLike]:
    """The outputs, and the gradients that are not as near to the truth as the watched ones that passed.

    A gradient with no intermediates has the whole network as its region, which is slow to judge.
    """
    errors = {each.name: each.total_error for each in report.findings}
    tensors = {name: watched[name] for name in job.network.output_names if name in watched}
    for name, each in compiled.items():
        is_vouched = (
            name.startswith(GRADIENT) and name in errors and _is_near(each, watched[name], errors[name])
        )
        if not is_vouched:
            tensors[name] = each
    return tensors


def judged(job: Job, tensors: Tensors, judge: Judge, is_renamed: bool) -> Report:
    """Layer by layer, and then what compiled code gave when no layer was watched.

    Names that are to be renamed are the user's to match.
    """
    tensors = {name: tensors[given] for given, name in with_layers(tensors, job.network).items()}
    if not is_renamed:
        tensors = {name: tensors[given] for given, name in through_wrappers(tensors, job.network).items()}
    watched = {name: each for name, each in tensors.items() if not name.startswith(COMPILED)}
    compiled = {name.removeprefix(COMPILED): each for name, each in tensors.items() if name not in watched}
    report = judge(job, watched, functools.partial(unmatched, {} if is_renamed else watched, job.imported))
    if not compiled or report.verdict.is_fault:
        return report
    whole = _unwatched(job, watched, compiled, report)
    has_gradients = any(name.startswith(GRADIENT) for name in whole)
    job = job if has_gradients else dataclasses.replace(job, grad=None, cotangent=None)
    second = judge(job, whole, lambda _: [])
    doubtful = [each.name for each in second.findings if each.verdict == Verdict.inconclusive]
    if second.verdict.is_fault:
        second._warn(
            "No layer is at fault while the layers' results are kept. This shows only when the compiler is "
            "free to fuse them; compile fewer layers at a time to narrow it down."
        )
        return second
    if doubtful:
        report._warn(
            f"Compiled with no layer's result kept, {doubtful[0]!r} cannot be judged: "
            f"{second[doubtful[0]].reason}.",
            rules_out_pass=True,
        )
    return report


def note_differences(report: Report, job: Job, weights: Tensors) -> None:
    """Another module that has other weights, or lacks an output, does not pass."""
    network = job.network
    ours = {network.node(name).number for name in network.parameter_names}
    others = []
    for given, name in through_wrappers(weights, network).items():
        if name in network and network.node(name).number in ours:
            theirs, own = borrowed(weights[given]), job.parameters[name]
            if not to_tensor(array(own, theirs.dtype)).identical(to_tensor(theirs)):
                others.append(name)
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        report._warn(
            f"The two modules differ in the weight {others[0]!r}{more}. Give them the same weights.", True
        )
    if missing := [name for name in network.output_names if name in report.unchecked]:
        report._warn(
            f"The other module does not give the output {missing[0]!r}. Have both return the same.", True
        )
