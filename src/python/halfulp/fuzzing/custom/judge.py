"""What one case shows about a rule."""

import dataclasses
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ... import ops
from ...arrays import Array, array, is_floating
from ...backends import GRADIENT
from ...errors import Error, first_line
from ...network import Network, Path
from ...report import Finding, Verdict
from ...testing.arguments import Arguments
from ...testing.calling import COTANGENT
from ...testing.probes.bench import Declined, wide
from ...testing.probes.calls import written_by_the_reference
from ...testing.references import Reference, reference_of
from ...testing.trial import Mismatch, Options, Results, Trial
from . import traits
from .case import Case
from .doubts import Doubts, Miss, is_ordinary
from .framework import Candidate, Framework, Function

Status: TypeAlias = Literal["passed", "declined", "inconclusive", "weak", "failed"]
SECOND = "second derivative"

#: Beyond this and its reciprocal, the products in a textbook formula may leave the range of f32.
_EXTREME = 2.0**32
#: With this many elements, of ordinary values, the statistics of `check` hold for any honest formula.
_MANY = 64
#: What shows that a rule is not meant for a shape that was only guessed.
_REFUSALS = ("error", "shape", "dtype", "value")


class Outcome(NamedTuple):
    status: Status
    #: What is weak or has failed.
    property: str = ""
    #: That in a sentence; or the reason for declining.
    message: str = ""
    #: Whether a tensor has a NaN or an infinity that it should not have.
    is_special: bool = False
    #: The highest order of the derivatives that were compared and passed.
    order: int = 0
    #: Why second derivatives were asked for and not compared.
    no_second: str = ""


def _is_extreme(case: Case) -> bool:
    sizes = [np.abs(wide(each)) for each in case.floats.values()]
    return any(((x > _EXTREME) & (x < np.inf) | (x < 1 / _EXTREME) & (x > 0)).any() for x in sizes)


def _are_finite(arrays: Sequence[Array | None]) -> bool:
    return all(each is None or np.isfinite(wide(each)).all() for each in arrays)


def _is_generic(case: Case) -> bool:
    """Whether no value is odd in any way."""
    floats = [each for each in case.floats.values() if each.size]
    # In a narrow dtype, a few elements of a large tensor are 1 by chance.
    is_odd = (0 in x.strides or not wide(x).all() or np.mean(np.abs(wide(x)) == 1) > 0.05 for x in floats)
    # The square of a small number underflows f16, and the terms of a tensor that is given twice may cancel.
    is_small = (x.dtype == np.float16 and np.abs(x).min() < 2.0**-6 for x in floats)
    is_shared = len(case.operands) < len(case.first_names)
    return is_ordinary(floats) and not (any(is_odd) or any(is_small) or is_shared)


def _size(case: Case) -> int:
    return max(each.size for each in case.floats.values())


def _in_f32(case: Case) -> Case:
    def widened(x: Any) -> Any:
        return array(x, "f32") if x is not None and is_floating(x.dtype) and x.itemsize < 4 else x

    operands = {name: widened(each) for name, each in case.operands.items()}
    arguments = case.arguments.replacing({name: operands[own] for name, own in case.first_names.items()})
    return Case(arguments, case.wrt, tuple(map(widened, case.cotangents)))


def _with_gradients(network: Network, wrt: Sequence[str], used: Sequence[str]) -> Network:
    """It also takes a cotangent for each `used` output, and also gives the gradients."""
    tape = network.reopen()
    seeds = [tape.input(f"cotangent of {name}", tape[name].shape, tape[name].dtype) for name in used]
    adjoints = [tape.vjp(name, seed, wrt) for name, seed in zip(used, seeds, strict=True)]
    for name in wrt:
        # A node of its own, since a gradient may be the cotangent itself.
        tape.output(ops.add_all([each[name] for each in adjoints]) * 1, f"gradient by {name}")
    return tape.seal()


@dataclasses.dataclass
class Judge:
    framework: Framework
    rule: Function
    reference: Function
    profile: Path | Mapping[str, Any] | None
    #: What the user calls an operand.
    label: Callable[[str], str]
    _references: dict[Any, Reference] = dataclasses.field(default_factory=dict)

    def _arguments(self, arrays: Sequence[Array], wrt: Sequence[bool]) -> Arguments:
        return Arguments(tuple(map(self.framework.array, arrays, wrt)))

    def _trial(self, case: Case, candidate: Function) -> Trial:
        source, operands = case.on_operands(self.reference), list(case.operands.values())
        if (reference := self._references.get(case.signature)) is None:
            plain = self._arguments([np.array(x, order="C") for x in operands], [False] * len(operands))
            reference = reference_of(source, plain, False, may_compile=not self._references)
            if not reference.is_routed:
                self._references[case.signature] = reference
        arguments = self._arguments(operands, [name in case.wrt for name in case.operands])
        options = Options(None, self.profile or self.framework.profile, "eager", 0)
        return Trial(candidate, source, arguments, options, reference)

    def network(self, case: Case) -> Network:
        """Of the reference. Its inputs are the operands."""
        with warnings.catch_warnings(action="ignore"):
            return self._trial(case, self.rule).network

    def _run(self, trial: Trial, candidate: Candidate, cotangents: Sequence[Array | None]) -> Results:
        given = dict(zip(trial.network.output_names, cotangents, strict=True))

        def cotangent(name: str, random: Array) -> Array:
            if (each := given[name]) is None:
                return np.zeros_like(random)
            return each if each.dtype == random.dtype else array(each, random.dtype)

        return trial.run(cotangent=cotangent, finds_writes=True, runner=candidate.runner)

    def __call__(self, case: Case) -> Outcome:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            outcome = self._first(case)
            if case.guess and (outcome.status == "declined" or outcome.property in _REFUSALS):
                return Outcome("declined", message=f"with {case.guess}, {outcome.message}")
            return self._second(case, outcome) if case.second and outcome.order else outcome

    def _first(self, case: Case) -> Outcome:
        candidate = self.framework.first(self.rule, case)
        try:
            trial = self._trial(case, candidate.function)
        except Error as error:
            return Outcome("declined", message=f"the reference: {first_line(error)}")
        try:
            results = self._run(trial, candidate, case.cotangents)
        except Declined as refusal:
            return Outcome("declined", message=str(refusal))
        except Mismatch as mismatch:
            shapes = re.findall(r"\w(\[[\d, ]*\])", message := str(mismatch).removeprefix("wrong: "))
            return Outcome(
                "failed", "dtype" if len(shapes) == 2 and len(set(shapes)) == 1 else "shape", message
            )
        except Exception as error:
            return self._raised(case, error)
        own = dict(zip(trial.inputs, case.operands, strict=True))
        allowed = written_by_the_reference(trial)
        for name in results.written:
            if name not in allowed and own.get(name) not in candidate.in_place():
                what = "its cotangent" if name == COTANGENT else self.label(own[name])
                return Outcome("failed", "write", f"it overwrites {what}, which another node may still read")
        try:
            return self._compared(case, trial, results)
        except Error as error:
            return Outcome("declined", message=f"the reference: {first_line(error)}")

    def _raised(self, case: Case, error: Exception) -> Outcome:
        """The forward pass has taken these arguments, and a caller cannot choose its cotangent."""
        message = f"the backward raises {first_line(error)}"
        is_empty = any(x is not None and x.size == 0 for x in (*case.operands.values(), *case.cotangents))
        # A backward that frees what it saved says so, which is no silent fault.
        has_freed = case.between == "another backward" and "modified by an inplace" not in message
        if is_empty or has_freed or isinstance(error, NotImplementedError):
            return Outcome("declined", message=message)
        return Outcome("failed", "error", message)

    def _subject(self, case: Case, trial: Trial, tensor: str) -> str:
        outputs = trial.network.output_names
        if tensor in outputs:
            return f"output {outputs.index(tensor)}" if len(case.cotangents) > 1 else "the output"
        at = list(trial.names.values()).index(tensor.removeprefix(GRADIENT))
        operands = list(case.operands)
        return f"the gradient by {self.label(operands[at]) if at < len(operands) else 'the cotangent'}"

    def _about(
        self, case: Case, trial: Trial, miss: Miss, status: Status, kind: str, why: str = ""
    ) -> Outcome:
        place = f" at {list(miss.place)}" if miss.place else ""
        shown = 17 if abs(miss.got - miss.expected) < 1e-6 * abs(miss.expected) else 7
        values = f"is {miss.got:.{shown}g}{place}, but should be {miss.expected:.{shown}g}"
        message = f"{self._subject(case, trial, miss.tensor)} {values}{why and f'; {why}'}"
        return Outcome(status, kind, message, not np.isfinite(miss.got))

    def _compared(self, case: Case, trial: Trial, results: Results) -> Outcome:
        trial, report = trial.judge(results)
        doubts = Doubts(trial, results)
        faults = [each for each in report.findings if each.verdict.is_fault]
        # A `custom_vjp` has a second forward function.
        for tensors in (results.tensors, results.again):
            for name in (each.name for each in faults if each.name in tensors):
                if miss := doubts.gross(name, tensors[name]):
                    return self._weighed(case, trial, doubts, miss)
        for fault in faults:
            if outcome := self._subtle(case, trial, results, doubts, fault):
                return outcome
        if not _are_finite(case.cotangents):
            return Outcome("passed")
        gradients = {own: results.gradients.get(GRADIENT + name) for own, name in trial.names.items()}
        for operand, got in gradients.items() if doubts.is_elementwise else ():
            if got is None:
                continue
            is_lost = not _are_finite([got]) and is_ordinary(case.floats.values())
            if is_lost and (miss := doubts.undefined_where_flat(operand, got)):
                return self._about(case, trial, miss, "failed", "gradient")
            if got.itemsize >= 4 and not (is_ordinary(case.floats.values()) or _is_extreme(case)):
                if miss := doubts.inaccurate(GRADIENT + trial.names[operand], got):
                    # A function of one operand has a slope that does not cancel. A formula may have none.
                    is_firm = len(case.first_names) == 1 and traits.lone_primitive(trial.network)
                    status: Status = "failed" if is_firm else "weak"
                    return self._about(case, trial, miss, status, "accuracy", "its formula cancels there")
        if not any(each.size for each in results.gradients.values()):
            return Outcome("passed")
        if report.verdict == Verdict.inconclusive or (
            faults and not _are_finite([*doubts.expected.values()])
        ):
            is_defined = any(np.isfinite(doubts.expected[name]).any() for name in results.values)
            return Outcome("inconclusive", message="" if is_defined else "the reference is undefined here")
        return Outcome("passed", order=1)

    def _weighed(self, case: Case, trial: Trial, doubts: Doubts, miss: Miss) -> Outcome:
        """A gross fault is only a weakness where rules are not expected to hold."""
        is_gradient = miss.tensor.startswith(GRADIENT)
        kind = "gradient" if is_gradient else "value"
        if not _are_finite(case.cotangents):
            if not traits.selects(trial.network):
                return Outcome("passed")
            is_firm = is_gradient and not traits.decides(trial.network, miss.tensor.removeprefix(GRADIENT))
            why = "an element that was not selected gets none of an infinite cotangent"
            return self._about(case, trial, miss, "failed" if is_firm else "weak", "selection", why)
        # Among a few ordinary numbers, two may be so close that a step overflows f16.
        may_overflow = doubts.digits < 24 and not np.isfinite(miss.got) and _size(case) < _MANY
        if _is_generic(case) and not may_overflow:
            return self._about(case, trial, miss, "failed", kind)
        is_finite, is_extreme = _are_finite(list(case.floats.values())), _is_extreme(case)
        primitive = traits.lone_primitive(trial.network) if is_finite and is_extreme else None
        # Arithmetic owes its whole range, though JAX's own rule for a quotient squares the divisor.
        if primitive not in ("mul", "div") and self._misses(self.reference, case, doubts, miss.tensor):
            # At ordinary values that is the framework's convention.
            if not is_gradient or is_ordinary(case.floats.values()):
                return Outcome("inconclusive")
            why = f"{self.framework.name}'s own gradient of the reference fails there too"
            return self._about(case, trial, miss, "weak", "range", why)
        if is_extreme:
            # XLA turns a / b / b into a / (b * b).
            with self.framework.as_written():
                is_firm = primitive is not None and self._misses(self.rule, case, doubts, miss.tensor)
            why = "a step leaves the range of the dtype"
            return self._about(case, trial, miss, "failed" if is_firm else "weak", "range", why)
        # Only a mask puts an infinity in an operand, and a mask is for a softmax or its like.
        if not is_finite and (doubts.is_elementwise or not is_gradient):
            return self._about(case, trial, miss, "weak", "range", "an operand is infinite")
        if doubts.digits < 24 and self._first(_in_f32(case)).status not in ("failed", "declined"):
            return self._about(case, trial, miss, "weak", "accuracy", "in f32 it is right")
        return self._about(case, trial, miss, "failed", kind)

    def _misses(self, function: Function, case: Case, doubts: Doubts, tensor: str) -> bool:
        candidate = self.framework.first(function, dataclasses.replace(case, between="nothing"))
        try:
            results = self._run(self._trial(case, candidate.function), candidate, case.cotangents)
        # A reference may be written with halfulp's operations, which the framework cannot run.
        except Exception:
            return False
        return doubts.gross(tensor, results.tensors[tensor]) is not None

    def _subtle(
        self, case: Case, trial: Trial, results: Results, doubts: Doubts, fault: Finding
    ) -> Outcome | None:
        """A fault that is not gross counts where cancellation cannot be its cause."""
        if not (_is_generic(case) and _are_finite(case.cotangents)):
            return None
        got = results.tensors[fault.name]
        if doubts.digits > 24:
            miss = doubts.gross(fault.name, got, doubts.digits / 2)
            return miss and self._about(case, trial, miss, "failed", "f64", "it is only as precise as f32")
        is_large = _size(case) >= _MANY and all(
            min(x.shape, default=4) >= 4 for x in (got, *case.floats.values())
        )
        if not (is_large and got.ndim and got.itemsize < 8 and fault.worst and _are_finite([got])):
            return None
        miss = Miss(fault.name, tuple(fault.worst.index), fault.worst.got, fault.worst.expected)
        causes = fault.explanations[:1]
        is_other = fault.verdict == Verdict.wrong and got.size >= _MANY
        is_firm = any(
            is_other or x.hypothesis.endswith("-accumulation") and fault.budget_used > 2 for x in causes
        )
        why = "; ".join([fault.reason, *(each.description for each in causes)])
        return self._about(case, trial, miss, "failed" if is_firm else "weak", "precision", why)

    def _second(self, case: Case, first: Outcome) -> Outcome:
        """The gradients are a function of the operands and the cotangents, and are judged as one."""
        trial, candidate = self._trial(case, self.rule), self.framework.second(self.rule, case)
        names = dict(zip(case.operands, trial.names.values(), strict=True))
        outputs = zip(trial.network.output_names, case.cotangents, strict=True)
        used = {name: array(each) for name, each in outputs if each is not None}
        wrt = [*(name in case.wrt for name in case.operands), *[True] * len(used)]
        arguments = self._arguments([*case.operands.values(), *used.values()], wrt)
        is_redirected = traits.redirects_gradients(trial.network)
        try:
            network = _with_gradients(trial.network, [names[name] for name in case.wrt], list(used))
            trial = Trial(candidate.function, network, arguments, trial.options)
            results = self._run(trial, candidate, [*[None] * len(case.cotangents), *case.second])
            report = trial.judge(results).report
        except Declined as refusal:
            return first._replace(no_second=str(refusal))
        except Exception as error:
            return first._replace(no_second=f"taking them raises {first_line(error)}")
        doubts = Doubts(trial, results)
        for name in (each.name for each in report.findings if each.verdict.is_fault):
            if name in results.gradients and (miss := doubts.gross(name, results.gradients[name])):
                if is_redirected:
                    return first._replace(
                        no_second="they differ, but the reference stops or redirects a gradient"
                    )
                outcome = self._about(case, trial, miss, "failed", SECOND)
                return outcome._replace(message=f"differentiating the gradients again, {outcome.message}")
        return first if report.verdict == Verdict.inconclusive else first._replace(order=2)
