"""Finds the way in which a kernel broke the ties of a routing.

Two scores tie if rounding could swap them. How far it moves each is measured, by running the reference with
noise of a rounding's size after each operator. Among the routings that ties allow, the search takes the one
whose results are nearest to the kernel's. The kernel is then judged in full against that routing.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ...arrays import ArrayLike, to_torch
from ...names import path_of
from ..comparing import eager
from ..recording.calls import ModuleCalls
from ..recording.steps import ModuleResult
from .binding import Routed
from .choices import Choice, ForcedSource, Turn
from .shadow import MOVES
from .supplied import Supplied, overwrite

_NOISY_RUNS = 6
#: In standard deviations of the difference of two scores.
_WIDEST_TIE = 4
#: A swap can bring up another, where three scores tie.
_ROUNDS = 3
#: Swaps that are tried one at a time, where the results have no rows to tell them apart.
_MOST_SINGLE_SWAPS = 512
#: They round nothing.
_EXACT = MOVES | {
    *"where masked_fill constant_pad_nd topk sort max min amax amin maximum minimum".split(),
    *"abs neg relu clamp".split(),
}


class _Noise(TorchDispatchMode):
    def __init__(self, unit: float, seed: int) -> None:
        super().__init__()
        self._unit, self._random = unit, torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, is_float = (
            func.overloadpacket.__name__,
            isinstance(result, Tensor) and result.is_floating_point(),
        )
        computes = args and isinstance(args[0], Tensor) and not func.is_view and not func._schema.is_mutable
        if not is_float or not computes or name in _EXACT or name.startswith("new_") or "_like" in name:
            return result
        if name == "_to_copy" and result.element_size() >= args[0].element_size():
            return result
        noise = 1 + self._unit * (
            2 * torch.rand(result.shape, generator=self._random, dtype=torch.float64) - 1
        )
        # Twice the noise where it is rounded again, or most of it would be rounded away.
        is_narrow = torch.finfo(result.dtype).eps >= self._unit
        return result.copy_(result.double() * (2 * noise - 1 if is_narrow else noise).to(result.device))


class _Run(NamedTuple):
    choices: dict[Turn, Choice]
    #: For each result, the squares of its differences from the kernel's, over the sum of its own squares.
    errors: list[Tensor]

    def by_row(self, rows: int) -> Tensor | None:
        """Of the results whose first axes hold that many rows, as they do where a row is a token."""
        parts = [
            each.reshape(rows, -1).sum(1)
            for each in self.errors
            if any(each.shape[:axes].numel() == rows for axes in range(1, each.ndim + 1))
        ]
        return torch.stack(parts).sum(0) if parts else None

    @property
    def total(self) -> float:
        return sum(float(each.sum()) for each in self.errors)


def _swaps(choice: Choice, rows: Tensor, spread: Tensor) -> Iterator[Tensor]:
    """Outcomes that differ from `rows` by one tie in each of as many rows as can be."""
    scores, every = choice.scores, torch.arange(len(rows), device=rows.device)
    if rows.dtype == torch.bool:
        yield rows ^ (scores.abs() < _WIDEST_TIE * spread)
        return
    # Each place is measured from the score that it had at first, so that swaps cannot drift along a chain.
    first = choice.rows
    for place in range(rows.shape[1]):
        own = first[:, place, None]
        gaps = (scores - scores.gather(1, own)).abs()
        gaps[gaps > _WIDEST_TIE * spread.hypot(spread.gather(1, own))] = torch.nan
        for rival in gaps.nan_to_num(torch.inf).argsort(dim=1).T:
            is_tied = gaps[every, rival].isfinite()
            if not is_tied.any():
                break
            held = rows[:, place, None].clone()
            swapped = torch.where(rows == rival[:, None], held, rows)
            swapped[:, place] = rival
            # The one that gives way must tie for the place that it moves to.
            apart = (scores.gather(1, swapped) - scores.gather(1, first)).abs()
            allowed = _WIDEST_TIE * spread.gather(1, swapped).hypot(spread.gather(1, first))
            is_tied &= ((apart <= allowed) | (swapped == first)).all(1)
            yield torch.where(is_tied[:, None], swapped, rows)


def _squares(ours: Tensor, theirs: Tensor) -> Tensor:
    ours, theirs = ours.detach().cpu().double(), theirs.cpu().double()
    return ((ours - theirs).square() / theirs.nan_to_num(0, 0, 0).square().sum()).nan_to_num(0, 0, 0)


class _Search:
    def __init__(
        self, imported: Routed, request: eager.Request, found: Mapping[str, ArrayLike], supplied: Supplied
    ) -> None:
        self._imported, self._request, self._supplied = imported, request, supplied
        self._found = {name: to_torch(each) for name, each in found.items()}
        leaves = imported.recording.leaves
        self._weights = {each.untyped_storage().data_ptr() for leaf in leaves for each in leaf.originals}
        self._single_swaps = 0

    def run(self, forced: Mapping[Turn, Tensor], request: eager.Request | None = None) -> _Run:
        errors: list[Tensor] = []

        def go_on_from_theirs(result: ModuleResult) -> None:
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                for name, ours in result.tensors.items():
                    is_routed = path_of(name) in self._supplied.dispatched
                    if not is_routed and (theirs := self._supplied.like(name, ours)) is not None:
                        errors.append(_squares(ours, theirs.values))
                        overwrite(ours, theirs.values, self._weights)

        source = ForcedSource(self._imported.source, forced, ModuleCalls(go_on_from_theirs))
        results = eager.run(dataclasses.replace(self._imported, source=source), request or self._request)
        for name, ours in (results.values | results.gradients).items():
            if (theirs := self._found.get(name)) is not None:
                fits = theirs.numel() == ours.numel()
                errors.append(_squares(ours, theirs.reshape(ours.shape)) if fits else torch.tensor(torch.inf))
        return _Run(source.made, errors)

    def spreads(self, choices: Mapping[Turn, Choice], unit: float) -> dict[Turn, Tensor]:
        squares = {turn: torch.zeros_like(each.scores) for turn, each in choices.items()}
        for seed in range(_NOISY_RUNS):
            with _Noise(unit, seed):
                moved = self.run(
                    {turn: each.outcome for turn, each in choices.items()}, eager.Request()
                ).choices
            for turn in squares.keys() & moved.keys():
                squares[turn] += (moved[turn].scores - choices[turn].scores).nan_to_num(0, 0, 0).square()
        return {turn: (each / _NOISY_RUNS).sqrt() for turn, each in squares.items()}

    def settle(self, forced: dict[Turn, Tensor], at: Turn, best: _Run, spread: Tensor) -> _Run:
        """Forces the best outcome of one choice. The later ones follow from it."""
        choice, rows = best.choices[at], best.choices[at].rows

        def tried(other: Tensor) -> _Run:
            try:
                return self.run(forced | {at: choice.outcome_of(other)})
            except (RuntimeError, IndexError):
                # The code relies on an outcome that it cannot have.
                return best

        for _ in range(_ROUNDS):
            before = rows.clone()
            for swapped in _swaps(choice, rows, spread):
                differs = (swapped != rows).any(1)
                if not differs.any() or (run := tried(swapped)).total == best.total:
                    continue
                old, new = best.by_row(len(rows)), run.by_row(len(rows))
                if old is not None and new is not None:
                    groups = [differs & (new < old / 2).to(rows.device)]
                else:
                    singles = differs.nonzero()[: max(_MOST_SINGLE_SWAPS - self._single_swaps, 0)]
                    self._single_swaps += len(singles)
                    groups = [torch.arange(len(rows), device=rows.device) == row for row in singles]
                for group in filter(torch.any, groups):
                    if (run := tried(torch.where(group[:, None], swapped, rows))).total < best.total:
                        best, rows[group] = run, swapped[group]
            if torch.equal(before, rows):
                break
        if not torch.equal(rows, choice.rows):
            forced[at] = choice.outcome_of(rows)
        return best


def kernels_routing(
    imported: Routed,
    found: Mapping[str, ArrayLike],
    request: eager.Request,
    unit: float,
    supplied: Supplied | None = None,
) -> dict[Turn, Tensor]:
    """The outcomes that the kernel seems to have for the network's frozen choices. Empty if it has the same.

    `found` has its results, and its gradients under the names of what they are by. `unit` is the relative
    error of one rounding.
    """
    search, forced = _Search(imported, request, found, supplied or Supplied()), dict[Turn, Tensor]()
    frozen, best = imported.binding.choices, search.run({})
    spreads: dict[Turn, Tensor] = {}
    for turn in frozen:
        if turn in best.choices:
            spreads = spreads or search.spreads(best.choices, unit)
            best = search.settle(forced, turn, best, spreads[turn]) if turn in spreads else best
            spreads = {} if turn in forced else spreads
    outcomes = {turn: best.choices[turn].outcome for turn in frozen if turn in best.choices}
    return {} if all(torch.equal(each, frozen[turn]) for turn, each in outcomes.items()) else outcomes
