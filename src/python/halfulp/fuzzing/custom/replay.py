"""What a printed test calls."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from ...errors import UsageError, position_of
from ...network import Path
from ...testing.arguments import Arguments
from .case import Between, Case, Layout, in_layout
from .subject import Settings, Subject, frameworks_for


def strided(tensor: Any, layout: Layout) -> Any:
    """A copy of a torch tensor with NaN around it: at an `offset`, `transposed` in memory or with `gaps`.

    An `expanded` one repeats its first slice.
    """
    position_of(layout, get_args(Layout), "layout")
    framework = frameworks_for(None, [tensor])[0]
    return framework.array(in_layout(framework.values(tensor), layout), tensor.requires_grad)


def assert_rule(
    rule: Any,
    reference: Any,
    inputs: Any,
    cotangents: Sequence[Any],
    *,
    wrt: Collection[int | str] | None = None,
    second: Sequence[Any] = (),
    between: Between = "nothing",
    strict: bool = False,
    profile: Path | Mapping[str, Any] | None = None,
) -> None:
    """Judges one call of a rule as `fuzz` does. A call that cannot be judged fails too.

    `cotangents` has one for each output, or None to leave it unused. `second` has one for each gradient, and
    asks for second derivatives.
    """
    __tracebackhide__ = True
    position_of(between, get_args(Between), "between")
    given = Arguments(inputs)
    frameworks = frameworks_for(rule, list(given.arrays.values()))
    if len(frameworks) != 1:
        raise UsageError("the inputs must be torch tensors or JAX arrays")
    subject = Subject(frameworks[0], rule, reference, Settings(wrt, profile=profile))
    values = {id(each): subject.framework.values(each) for each in given.arrays.values()}
    case = Case(given.replacing({name: values[id(each)] for name, each in given.arrays.items()}))
    marked = [name for name, each in given.arrays.items() if getattr(each, "requires_grad", False)]
    asked = subject.asked_for(case, marked)
    case = dataclasses.replace(
        case,
        wrt=tuple(name for name in case.floats if asked is None or name in asked),
        cotangents=tuple(None if each is None else subject.framework.values(each) for each in cotangents),
        second=tuple(map(subject.framework.values, second)),
        between=between,
    )
    network = subject.judge.network(case)
    for role, arrays, shapes in (
        ("cotangents", case.cotangents, [network.node(name).shape for name in network.output_names]),
        ("second", case.second, [case.operands[name].shape for name in case.wrt if case.second]),
    ):
        if len(arrays) != len(shapes) or any(
            x is not None and x.shape != s for x, s in zip(arrays, shapes, strict=True)
        ):
            raise UsageError(
                f"{role} must be a list of arrays with the shapes {[list(each) for each in shapes]}"
            )
    outcome = subject.judge(case)
    if outcome.status in ("declined", "inconclusive") and outcome.message:
        raise AssertionError(f"nothing was compared: {outcome.message}")
    if outcome.status == "failed" or (strict and outcome.status == "weak"):
        raise AssertionError(outcome.message)
