"""Draws cases for a rule, shrinks those that fail, and reports."""

import collections
import contextlib
import dataclasses
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from ... import progress
from ...arrays import DTYPES, array, dtype_name, is_floating
from ...display import counted
from ...errors import RangeError, UsageError, first_line
from ...network import Path
from ...numerics import Execution
from ...testing.arguments import Arguments
from ...testing.probes.bench import Declined, may_decline
from ..reports import RuleReport
from .case import Case
from .choices import Choices, Made, shrunk
from .drawing import ArrayDraw, NoCase, arguments_of, completed
from .examples import Examples
from .judge import SECOND, Outcome
from .printing import Printer, expression
from .reporting import failure_of, saved, text_of
from .subject import Settings, Subject, frameworks_for

CASES = 256
#: A campaign goes on for this many cases after a failure, which may show others.
_AFTER_FAILURE = 7
#: Failures that end no campaign, since there may still be a plainer one to find.
_SLIGHT = ("precision", "f64")


class _Tried(NamedTuple):
    number: int
    made: Made
    case: Case | None
    outcome: Outcome


def _features(case: Case) -> Iterator[str]:
    shapes = [each.shape for each in case.operands.values()]
    yield dtype_name(case.dtype)
    yield from ["empty"] * any(0 in each for each in shapes)
    yield from ["strided"] * any(each != "dense" for each in case.layouts.values())
    yield from ["one tensor twice"] * (len(shapes) < len(case.first_names))
    yield from ["unused outputs"] * any(each is None for each in case.cotangents)


def _kind(outcome: Outcome) -> tuple[str, str, bool]:
    """What shrinking must keep, or it could slip to a fault that a right rule has too."""
    return outcome.status, outcome.property, outcome.is_special


class _Campaign:
    def __init__(self, subject: Subject, inputs: Any, seed: int) -> None:
        self._subject, self._seed, self._second = subject, seed, subject.settings.second
        self._marked: set[str] = set()
        self._examples: Examples | None = None
        own: list[str] = []
        if callable(inputs):
            self._draw: Callable[[ArrayDraw], Any] = inputs
        else:
            examples = subject.placeholders() if inputs is None else Arguments(inputs)
            self._draw = self._examples = Examples(subject.judge, examples, inputs is not None)
            self._marked = {name for name, x in examples.arrays.items() if getattr(x, "requires_grad", False)}
            # JAX narrows NumPy's f64.
            own = [
                dtype_name(subject.framework.array(array([], x.dtype)).dtype)
                for x in examples.arrays.values()
            ]
            own = [each for each in own if is_floating(DTYPES[each])][:1]
        asked = subject.settings.dtypes
        if asked is not None:
            own = list(map(dtype_name, asked if isinstance(asked, list | tuple | set) else [asked]))
            if not own or not set(own) <= set(subject.framework.dtypes):
                raise RangeError(f"dtypes is {asked!r}; use some of {', '.join(subject.framework.dtypes)}")
        #: The first is the usual one. In one that is not its `own`, the rule may keep to f32.
        self._dtypes = list(dict.fromkeys(own + subject.framework.dtypes * (asked is None)))
        self._own_dtypes = own or self._dtypes[:1]
        #: Whether the rule has a derivative by each operand, and of each output, when first seen.
        self._offered: dict[str | int, bool] = {}
        self._is_asked = False

    def _learn_offers(self, case: Case, count: int) -> None:
        is_plain = len(case.operands) == len(case.first_names) and all(x.size for x in case.floats.values())
        if not is_plain or self._offered.keys() >= {*case.floats, *range(count)}:
            return
        # If it raises, the case shows that too.
        with contextlib.suppress(Exception):
            whole = dataclasses.replace(case, wrt=tuple(case.floats))
            offer = self._subject.framework.offer(self._subject.judge.rule, whole, count)
            # A rule that gives nothing at all is not excused.
            if any(offer.operands.values()):
                found: list[tuple[str | int, bool]] = [*offer.operands.items(), *enumerate(offer.outputs)]
                self._offered = dict(found) | self._offered

    def _is_excused(self, name: str) -> bool:
        """Any other gradient that the backward leaves out may have been forgotten."""
        is_constant = self._examples is not None and self._examples.is_table_or_label(name)
        return is_constant and not self._offered.get(name, True)

    def drawn(self, choices: Choices) -> Case:
        draw = ArrayDraw(self._subject.framework, choices, self._dtypes)
        case, marked = arguments_of(draw, self._draw(draw))
        if not case.floats:
            raise UsageError("the inputs hold no floating-point array, so there is no gradient to test")
        asked = self._subject.asked_for(case, marked | self._marked)
        try:
            network = self._subject.judge.network(case)
        except Exception as error:
            raise NoCase(f"the reference: {first_line(error)}") from error
        self._learn_offers(case, len(network.output_names))
        # A tensor that is given twice has a gradient only if both places have one.
        wanted = [
            name for name in case.first_names if (name in asked if asked else not self._is_excused(name))
        ]
        barred = {own for name, own in case.first_names.items() if name not in wanted}
        if not (wrt := [name for name in case.floats if name not in barred]):
            raise NoCase("")
        outputs = [at for at in range(len(network.output_names)) if self._offered.get(at, True)]
        self._is_asked = asked is not None
        return completed(draw, case, network, wrt, outputs, self._second)

    def require_a_call(self) -> None:
        """That the rule takes this framework's arrays, in one of the first few cases."""
        framework = self._subject.framework
        for number in range(8):
            draw = ArrayDraw(framework, Choices(self._seed, number, 1), self._dtypes)
            try:
                with may_decline():
                    framework.try_out(self._subject.judge.rule, arguments_of(draw, self._draw(draw))[0])
                return
            except Declined as refusal:
                last = refusal
        raise last

    def tried(self, number: int, fixed: Made | None = None) -> _Tried:
        choices = Choices(self._seed, number, self._subject.framework.cases_per_signature, fixed)
        try:
            case = self.drawn(choices)
        except NoCase as reason:
            return _Tried(number, Made(), None, Outcome("declined", message=str(reason)))
        outcome = self._subject.judge(case)
        dtype = dtype_name(case.dtype)
        excused = ("dtype", "f64", "error") if dtype == "f64" else ("dtype",)
        if outcome.property in excused and dtype not in self._own_dtypes:
            outcome = outcome._replace(status="weak")
        return _Tried(number, Made(choices.picks, choices.arrays), case, outcome)

    def smallest(self, failing: _Tried) -> _Tried:
        def again(simpler: Made) -> Made | None:
            nonlocal failing
            try:
                other = self.tried(failing.number, simpler)
            # A function that draws may fail on choices that it was never given.
            except Exception:
                return None
            # A simpler extent that is not taken gives the same case again.
            is_stuck = other.made.picks == failing.made.picks != simpler.picks
            if is_stuck or _kind(other.outcome) != _kind(failing.outcome):
                return None
            failing = other
            return other.made

        self._second |= failing.outcome.property == SECOND
        shrunk(failing.made, again)
        return failing

    def run(self, numbers: range, advance: Callable[[int, int], object]) -> list[_Tried]:
        done: list[_Tried] = []
        end, faults = numbers.stop, ("failed", "weak") if self._subject.settings.strict else ("failed",)
        for number in numbers:
            if number >= end:
                break
            done.append(each := self.tried(number))
            advance(len(done), len(numbers))
            self._second &= each.outcome.property != SECOND
            if each.outcome.status in faults and each.outcome.property not in (*_SLIGHT, SECOND):
                end = min(end, number + 1 + _AFTER_FAILURE)
        return done

    def notes(self, done: Sequence[_Tried]) -> Iterator[str]:
        """What was not tested, and why."""
        label, outcomes = self._subject.label, [each.outcome for each in done]
        if not any(each.order == 2 or each.status == "failed" for each in outcomes):
            reasons = (each.no_second for each in outcomes if each.no_second)
            usual = "they need a case in f32 or f64" if self._subject.settings.second else "second=False"
            yield f"Second derivatives were not tested: {next(reasons, usual)}."
        absent = [name for name, has in self._offered.items() if not has]
        missing = [] if self._is_asked else [each for each in absent if isinstance(each, str)]
        if names := [label(each) for each in missing if self._is_excused(each)]:
            yield f"The backward gives None for {', '.join(names)}; to demand that gradient, pass wrt."
        if names := [label(each) for each in missing if not self._is_excused(each)]:
            yield f"The backward gives None for {', '.join(names)}; if that is meant, list the others in wrt."
        if positions := [str(each) for each in absent if isinstance(each, int)]:
            yield f"Output {', '.join(positions)} has no gradient."
        if self._examples and (ranges := self._examples.ranges):
            spans = (f"{label(name)} in [{low:.3g}, {high:.3g}]" for name, (low, high) in ranges.items())
            yield f"The cases have {', '.join(spans)}."
        if self._examples and self._examples.refusal:
            refusal = textwrap.shorten(self._examples.refusal, 200)
            yield f"Shapes that the rule refuses were passed over, such as {refusal}"
        declined = collections.defaultdict(list)
        for each in (each for each in outcomes if each.status == "declined" and each.message):
            declined["".join(filter(str.isalpha, each.message))[:60]].append(each.message)
        for messages in sorted(declined.values(), key=len, reverse=True)[:4]:
            yield f"{counted(len(messages), 'case')} declined: {textwrap.shorten(messages[0], 240)}"


def _started(
    rule: Any, reference: Any, inputs: Any, settings: Settings, seed: int
) -> tuple[Subject, _Campaign]:
    """A plain function does not show its framework, so each that is loaded is tried."""
    arrays = [] if inputs is None or callable(inputs) else list(Arguments(inputs).arrays.values())
    frameworks, reasons = frameworks_for(rule, arrays), []
    for framework in frameworks:
        subject = Subject(framework, rule, reference, settings)
        try:
            campaign = _Campaign(subject, inputs, seed)
            if callable(inputs) and len(frameworks) > 1:
                campaign.require_a_call()
        except Declined as refusal:
            reasons.append(f"with {framework.name}, {refusal}" if len(frameworks) > 1 else str(refusal))
        else:
            return subject, campaign
    remedy = "" if arrays or callable(inputs) else "\nGive example inputs, or a function that draws them."
    raise UsageError(("\n".join(reasons) or "the rule must be written for PyTorch or JAX") + remedy)


@progress.shown("fuzzing")
def fuzz_rule(
    rule: Any,
    reference: Any,
    inputs: Any,
    settings: Settings,
    seed: int,
    numbers: range,
    out: Path | None,
    scopes: Sequence[Mapping[str, Any]],
    **execution: Unpack[Execution],
) -> RuleReport:
    """A printed test calls the rule and the reference by their names in the first of `scopes` to have one."""
    if min(seed, numbers.start, numbers.stop - numbers.start) < 0:
        raise RangeError("seed, first and cases cannot be negative")
    if unknown := execution.keys() - Execution.__annotations__.keys():
        raise UsageError(f"fuzz has no keyword {unknown.pop()!r}")
    advance = given if callable(given := execution.get("progress")) else progress.advance
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        subject, campaign = _started(rule, reference, inputs, settings, seed)
        done = campaign.run(numbers, advance)
        notes = list(campaign.notes(done))
        groups = collections.defaultdict(list)
        for each in (each for each in done if each.outcome.property):
            groups[each.outcome.status, each.outcome.property].append(each)
        failing = [key for key in groups if key[0] == "failed"]
        # A slight error needs a large case to show, and a weakness can wait while there is a failure to mend.
        failing = [key for key in failing if key[1] not in _SLIGHT] or failing
        smallest = {key: groups[key][0] for key in failing or groups}
        smallest |= {key: campaign.smallest(x) for key, x in smallest.items() if key != ("weak", "precision")}
    names = (
        next(filter(None, (expression(each, scope) for scope in scopes)), role)
        for role, each in (("rule", rule), ("reference", reference))
    )
    keywords = {} if settings.profile is None else {"profile": settings.profile}
    printer = Printer(subject.framework, next(names), next(names), subject.label, keywords)
    found = [
        failure_of(printer, [x.number for x in groups[key]], each.case, each.outcome)
        for key, each in smallest.items()
        if each.case
    ]
    failures, weaknesses = (found, []) if failing or settings.strict else ([], found)
    for failure in failures if out else ():
        notes.append(f"Saved {saved(failure, subject.framework.imports, out or '', seed)}")
    passed = [each.case for each in done if each.case and each.outcome.status == "passed"]
    counts = collections.Counter(feature for case in passed for feature in _features(case))
    coverage = dict(sorted(counts.items(), key=lambda entry: entry[0] not in DTYPES))
    orders = [each.outcome.order for each in done]
    report = RuleReport(
        len(done), failures, coverage, "", weaknesses, len(orders) - orders.count(0), orders.count(2)
    )
    statuses: Mapping[str, int] = collections.Counter(each.outcome.status for each in done)
    return dataclasses.replace(report, text=text_of(printer.title, report, statuses, notes))
