"""A campaign's failures and its report, in words."""

import os
import pathlib
import textwrap
from collections.abc import Mapping, Sequence

from ...display import counted
from ...errors import FileError
from ...network import Path
from ..reports import FuzzFailure, RuleReport
from .case import Case
from .judge import SECOND, Outcome
from .printing import Printer, identifier

_ADVICE = {
    SECOND: "First derivatives passed in this case. Autograd cannot see through a tensor that is detached, "
    "or that the forward pass computed and saved. If no second derivatives are meant, mark the backward "
    "once_differentiable, or pass second=False.",
    "another call": "It fails only if the rule is called again before its backward, as by the next layer.",
    "another backward": "It fails only in a second backward pass, so the first overwrites what was saved.",
}


def failure_of(printer: Printer, numbers: Sequence[int], case: Case, outcome: Outcome) -> FuzzFailure:
    """From the numbers of the cases that showed it, and the shrunk one."""
    arrays = {name: printer.framework.array(each, name in case.wrt) for name, each in case.operands.items()}
    return FuzzFailure(
        property=outcome.property,
        message=outcome.message,
        advice=_ADVICE.get(outcome.property) or _ADVICE.get(case.between, ""),
        number=numbers[0],
        occurrences=len(numbers),
        inputs=case.arguments.packed({name: arrays[own] for name, own in case.first_names.items()}),
        cotangents=[None if each is None else printer.framework.array(each) for each in case.cotangents],
        listing=printer.listing(case),
        test=printer.test(case, outcome.property, outcome.status == "weak"),
    )


def saved(failure: FuzzFailure, imports: str, out: Path, seed: int) -> str:
    path = pathlib.Path(os.fsdecode(out), f"test_{identifier(failure.property)}_{seed}_{failure.number}.py")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"import halfulp\n{imports}\n\n\n{failure.test}")
    except OSError as error:
        raise FileError(f"cannot write {str(path)!r}: {error.strerror}") from None
    return str(path)


def text_of(name: str, report: RuleReport, statuses: Mapping[str, int], notes: Sequence[str]) -> str:
    verdict = (
        "fails" if report.failures else "passes" if report else "was not tested, since nothing was compared"
    )
    counts = ", ".join(
        f"{statuses[each]} {each}"
        for each in ("passed", "failed", "weak", "inconclusive", "declined")
        if statuses.get(each)
    )
    lines = [f"{name} {verdict}: of {counted(report.cases, 'case')}, {counts or 'none ran'}"]
    if report.compared:
        lines.append(
            f"  gradients passed in {report.compared}, and second derivatives in {report.compared_twice}"
        )
        lines.append(f"  {', '.join(f'{key} {count}' for key, count in report.coverage.items())}")
    lines += [f"  {each}" for each in notes]
    for each in report.failures:
        more = f" and {each.occurrences - 1} more" if each.occurrences > 1 else ""
        lines += ["", f"{each.property} fails in case {each.number}{more}: {each.message}"]
        lines += [*textwrap.wrap(each.advice, 110), "", each.test.rstrip("\n")]
    for each in report.weaknesses:
        lines += [
            "",
            f"{each.property} is weak in case {each.number}, which strict=True fails: {each.message}",
        ]
        lines += [textwrap.indent(each.listing, "    ")] if len(each.listing) < 1000 else []
    return "\n".join(lines) + "\n"
