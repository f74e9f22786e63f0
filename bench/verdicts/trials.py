"""The questions that halfulp is asked about one family in one dtype, each with the answer that it owes."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from . import families
from .family import DTYPES, Fault
from .judge import Answer, judge_by
from .truth import OWED, Truth

ERRORS = ("even noise", "noise in proportion", "factor")


@dataclass(frozen=True)
class Trial:
    family: str
    dtype: str
    kernel: str
    #: "honest" must pass and "owed" must fail. "faint" may do either.
    group: str
    excess: float
    answer: Answer
    #: Which of `RULES` reject the kernel.
    flagged_by: frozenset[str] = frozenset()
    #: A fault's kind, and the hypotheses that are true of it.
    kind: str = ""
    causes: frozenset[str] = frozenset()
    #: A spelling, "fused", or one of `ERRORS`, if this is not the plain question.
    variant: str = ""
    #: The verdict on the plain question.
    plain: str = ""
    #: The tensor to which an error was added, and its relative norm.
    added: str = ""

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.family, self.kernel, self.dtype, self.variant, self.added)))

    @property
    def is_false_alarm(self) -> bool:
        return self.group == "honest" and self.answer.verdict != "ok"

    @property
    def is_miss(self) -> bool:
        return self.group == "owed" and not self.answer.is_fault

    @property
    def invented(self) -> frozenset[str]:
        return frozenset(self.answer.causes) - self.causes

    def __str__(self) -> str:
        answer = self.answer
        mark = "!" if self.is_false_alarm or self.is_miss or self.invented else " "
        outcome = f"{self.excess:9.3g}x {answer.verdict:12} {answer.seconds:5.2f} s"
        lines = [f"{mark} {self.label:68} {self.group:6} {outcome}"]
        if answer.reason or answer.tensor:
            lines.append(f"{answer.tensor}: {' '.join(answer.reason.split())}")
        lines += [
            f"{'cause' if name in self.causes else 'INVENTED'} {name}: {text}"
            for name, text in answer.causes.items()
        ]
        return "\n      ".join(lines)


def with_error(got: Tensor, true: Tensor, form: str, size: float, random: torch.Generator) -> Tensor:
    """`got` plus an error whose norm is `size` times that of `true`, rounded to its dtype again."""
    noise = torch.randn(true.shape, generator=random, dtype=torch.float64)
    error = dict(zip(ERRORS, (noise, noise * true, noise.flatten()[0].sign() * true), strict=True))[form]
    limit = torch.finfo(got.dtype).max
    return (got.double() + error * (size * true.norm() / error.norm())).clamp(-limit, limit).to(got.dtype)


class Examination:
    """Each method yields one table's trials. Unless it is `thorough`, some take a seeded sample."""

    def __init__(self, name: str, dtype: str, seed: int, thorough: bool = False) -> None:
        self.name, self.dtype, self.seed, self.thorough = name, dtype, seed, thorough
        self.family = families.build(name, DTYPES[dtype], seed)
        self.truth, self.spellings = Truth(self.family, seed), self.family.spellings()
        self.judge: Callable[[str], Callable[..., Answer]] = functools.cache(
            lambda spelling: judge_by(
                self.spellings[spelling], self.family.inputs, self.truth.cotangents, seed
            )
        )
        self.plain: Callable[[str], Trial] = functools.cache(self._plain)

    def _plain(self, kernel: str) -> Trial:
        excess = self.truth.excess(kernel, self.family.honest)
        answer = self.judge("plain")(self.truth.got[kernel])
        trial = Trial(self.name, self.dtype, kernel, "honest", excess, answer, self.truth.flagged_by(kernel))
        fault: Fault | None = self.family.faults.get(kernel)
        if fault is None:
            return trial
        return replace(
            trial, group="owed" if excess >= OWED else "faint", kind=fault.kind, causes=fault.causes
        )

    def kernels(self, chosen: Callable[[str], bool]) -> Iterator[Trial]:
        return map(self.plain, filter(chosen, self.family.kernels))

    def faults(self, chosen: Callable[[str], bool]) -> Iterator[Trial]:
        return map(self.plain, filter(chosen, self.family.faults))

    def other_spellings(self, chosen: Callable[[str], bool]) -> Iterator[Trial]:
        """The honest kernels, and the two owed faults that are hardest to see."""
        faults = {
            name: self.truth.excess(name, self.family.honest) for name in self.family.faults if chosen(name)
        }
        hardest = sorted((name for name in faults if faults[name] >= OWED), key=faults.__getitem__)[:2]
        for kernel in (*filter(chosen, self.family.honest), *(faults if self.thorough else hardest)):
            plain = self.plain(kernel)
            for spelling in list(self.spellings)[1:]:
                answer = self.judge(spelling)(self.truth.got[kernel])
                yield replace(plain, answer=answer, variant=spelling, plain=plain.answer.verdict)

    def demanding_fused(self, chosen: Callable[[str], bool]) -> Iterator[Trial]:
        """Under `precision="fused"` an eager kernel is a fault, and is owed as any other."""
        for kernel in filter(chosen, self.family.honest):
            excess = self.truth.excess(kernel, self.family.fused)
            group = "honest" if kernel in self.family.fused else "owed" if excess >= OWED else "faint"
            answer = replace(self.judge("plain")(self.truth.got[kernel], precision="fused"), causes={})
            yield Trial(self.name, self.dtype, kernel, group, excess, answer, variant="fused")

    def floors(self, chosen: Callable[[str], bool]) -> Iterator[Trial]:
        """An error of the size of `smallest_visible` is added to one tensor of a kernel that passed."""
        random = torch.Generator().manual_seed(self.seed + sum(map(ord, self.name + self.dtype)))
        stated = [
            (kernel, at, floor)
            for kernel in filter(chosen, self.family.honest)
            if self.plain(kernel).answer.verdict == "ok"
            for at, floor in enumerate(self.plain(kernel).answer.floors)
            if floor and self.truth.got[kernel][at].is_floating_point()
        ]
        for form in ERRORS:
            for index in torch.randperm(len(stated), generator=random)[: None if self.thorough else 1]:
                kernel, at, floor = stated[index]
                tensors = list(self.truth.got[kernel])
                tensors[at] = with_error(tensors[at], self.truth.true[at], form, floor, random)
                excess = (
                    float((tensors[at].double() - self.truth.true[at]).norm() / self.truth.true[at].norm())
                    / floor
                )
                answer = self.judge("plain")(tensors, diagnose=False)
                added = f"{floor:.2g} to tensor {at}"
                yield Trial(self.name, self.dtype, kernel, "owed", excess, answer, variant=form, added=added)
