"""Asks halfulp about a kernel's tensors, as `assert_correct` does, but imports each reference only once."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

import halfulp
from halfulp.arrays import array
from halfulp.cotangents import one_target

from .family import Kernel


@dataclass(frozen=True)
class Answer:
    #: `exact` is given as `ok`, and an exception as `refused`.
    verdict: str
    seconds: float = 0
    #: The first bad tensor, or else the first that does not pass.
    tensor: str = ""
    reason: str = ""
    #: The hypotheses named for that tensor, with their descriptions, and those named for the others.
    causes: dict[str, str] = field(default_factory=dict)
    other_causes: frozenset[str] = frozenset()
    #: `smallest_visible` for each tensor, in the order given.
    floors: tuple[float | None, ...] = ()

    @property
    def is_fault(self) -> bool:
        return self.verdict in ("imprecise", "wrong")


def _answer(report: dict[str, Any], names: list[str], seconds: float) -> Answer:
    findings = {each["name"]: each for each in report["tensors"]}
    floors = tuple(findings.get(name, {}).get("smallest_visible") for name in names)
    if report["verdict"] in ("exact", "ok"):
        return Answer("ok", seconds, floors=floors)
    name = report["first_bad"] or next(
        (n for n, each in findings.items() if each["verdict"] == "inconclusive"), ""
    )
    if not name:
        return Answer(report["verdict"], seconds, reason=" ".join(report["warnings"]), floors=floors)
    first = findings.pop(name)
    return Answer(
        report["verdict"],
        seconds,
        name,
        "; ".join(filter(None, (first["reason"], first.get("where")))),
        {each["hypothesis"]: each["description"] for each in first["explanations"]},
        frozenset(each["hypothesis"] for other in findings.values() for each in other["explanations"]),
        floors,
    )


def judge_by(
    reference: Kernel, inputs: list[Tensor], cotangents: list[Tensor], seed: int
) -> Callable[..., Answer]:
    """A function from results and gradients, and any options of `check`, to halfulp's answer."""
    try:
        model = halfulp.from_torch(reference, tuple(inputs))
    except halfulp.UnsupportedError as error:
        refusal = Answer("refused", reason=str(error))
        return lambda tensors, **options: refusal
    network, feeds = model.network, dict(zip(model.input_names, inputs, strict=True))
    names = [*model.output_names, *(f"grad/{name}" for name, x in feeds.items() if x.requires_grad)]
    gradient: dict[str, Any] = {}
    if cotangents:
        seeds = zip(model.output_names, cotangents, strict=True)
        target = one_target(network, {name: array(x.double(), network.node(name).dtype) for name, x in seeds})
        network, gradient = target.network, {"grad": target.name, "cotangent": target.cotangent}

    def judge(tensors: list[Tensor], **options: Any) -> Answer:
        start, supplied = time.process_time(), dict(zip(names, tensors, strict=True))
        try:
            report = halfulp.check(network, feeds, supplied, seed=seed, threads=1, **gradient, **options)
        except halfulp.Error as error:
            return Answer("refused", reason=str(error))
        return _answer(json.loads(report.json()), names, time.process_time() - start)

    return judge
