"""A model to judge, the faults to plant in it, and what `check` makes of them."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import halfulp as h
from halfulp import backends

from ..dumps import Arrays


@dataclass(frozen=True)
class Fault:
    """onnxruntime runs a model in which one initializer is changed."""

    initializer: str
    change: Callable[[Any], Any]


@dataclass
class Case:
    label: str
    path: Path
    inputs: Arrays
    faults: Mapping[str, Fault] = field(default_factory=dict)
    #: Entries of the configuration of onnxruntime's session.
    config: Mapping[str, str] = field(default_factory=dict)
    #: Where onnxruntime itself is known to be wrong: the cause that `check` should name.
    known_cause: str | None = None


@dataclass
class Outcome:
    report: h.Report
    seconds: float
    as_expected: bool


def wrong_scale(initializer: str) -> Fault:
    """Its middle element is 2% too large."""
    return Fault(initializer, lambda x: _with_middle(x, lambda scale: scale * 1.02))


def wrong_zero_point(initializer: str) -> Fault:
    """Its middle element is off by one."""
    return Fault(initializer, lambda x: _with_middle(x, lambda level: int(level) ^ 1))


def _with_middle(x: Any, change: Callable[[Any], Any]) -> Any:
    changed = np.array(x)
    changed.flat[x.size // 2] = change(x.flat[x.size // 2])
    return changed


def tensors_of(case: Case, path: Path, intermediates: bool = True) -> Arrays:
    job = backends.Job.of(h.load(path), case.inputs, intermediates=intermediates)
    return dict(backends.onnxruntime(job, config=case.config))


def _judged(case: Case, tensors: Arrays) -> Outcome:
    start = time.process_time()
    report = h.check(case.path, case.inputs, tensors)
    return Outcome(report, time.process_time() - start, False)


def honest(case: Case, intermediates: bool = True) -> Outcome:
    outcome = _judged(case, tensors_of(case, case.path, intermediates))
    report = outcome.report
    if not intermediates:
        # From its outputs alone, a model may be too noisy to be judged.
        expected = report.first_bad is None or case.known_cause is not None
    elif case.known_cause is None:
        expected = report.passed
    else:
        causes = report[report.first_bad].explanations if report.first_bad else []
        expected = [each.hypothesis for each in causes] == [case.known_cause]
    return dataclasses.replace(outcome, as_expected=expected)


def first_readers(model: onnx.ModelProto, name: str, supplied: Arrays) -> set[str]:
    """The supplied tensors that follow from `name` with no other supplied one in between."""
    reached = {name}
    first: set[str] = set()
    for node in model.graph.node:
        if reached.intersection(node.input):
            first.update(output for output in node.output if output in supplied)
            reached.update(output for output in node.output if output not in supplied)
    return first


def faulty(case: Case, fault: Fault) -> Outcome:
    """It is as expected if a tensor fails, and only those that read the initializer do."""
    model = onnx.load(case.path)
    (tensor,) = (each for each in model.graph.initializer if each.name == fault.initializer)
    tensor.CopyFrom(numpy_helper.from_array(fault.change(numpy_helper.to_array(tensor)), tensor.name))
    path = case.path.with_name("faulty.onnx")
    onnx.save(model, path)
    tensors = tensors_of(case, path)
    outcome = _judged(case, tensors)
    failed = {each.name for each in outcome.report.findings if each.verdict in ("wrong", "imprecise")}
    is_placed = bool(failed) and failed <= first_readers(model, fault.initializer, tensors)
    return dataclasses.replace(outcome, as_expected=is_placed)
