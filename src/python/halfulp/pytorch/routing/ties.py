"""Finds the way in which a kernel broke the ties of a routing.

Two scores tie if rounding could swap them. How far it moves each is measured, by running the reference with
noise of a rounding's size after each operator. Among the routings that ties allow, the search takes the one
whose results are nearest to the kernel's. The kernel is then judged in full against that routing.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ...arrays import Array, to_torch
from ..comparing import eager
from ..importing import Imported
from .choices import Choice, RoutedSource

_NOISY_RUNS = 6
#: In standard deviations of the difference of two scores.
_WIDEST_TIE = 4
#: A swap can bring up another, where three scores tie.
_ROUNDS = 3
#: Swaps that are tried one at a time, where the results have no rows to tell them apart.
_MOST_SINGLE_SWAPS = 512
#: They round nothing.
_EXACT = {
    *"""clone _unsafe_view index index_select gather cat stack where masked_fill repeat flip roll embedding
    constant_pad_nd topk sort max min amax amin maximum minimum abs neg relu clamp""".split()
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
    choices: list[Choice]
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


class _Search:
    def __init__(self, imported: Imported, request: eager.Request, found: Mapping[str, Array]) -> None:
        assert isinstance(imported.source, RoutedSource)
        self._imported, self._source, self._request = imported, imported.source, request
        self._found = {name: to_torch(each).double() for name, each in found.items()}
        self._single_swaps = 0

    def run(self, forced: Mapping[int, Tensor]) -> _Run:
        with self._source.choosing(forced) as choices:
            results = eager.run(self._imported, self._request)
        errors = []
        for name, each in (results.values | results.gradients).items():
            ours, theirs = each.cpu().double(), self._found.get(name)
            if theirs is not None and theirs.shape != ours.shape:
                errors.append(torch.tensor(torch.inf))
            elif theirs is not None:
                size = theirs.nan_to_num(0, 0, 0).square().sum()
                errors.append(((ours - theirs).square() / size).nan_to_num(0, 0, 0))
        return _Run(choices.made, errors)

    def spreads(self, choices: list[Choice], unit: float) -> list[Tensor]:
        squares = [torch.zeros_like(each.scores) for each in choices]
        for seed in range(_NOISY_RUNS):
            with self._source.choosing({at: each.outcome for at, each in enumerate(choices)}) as noisy:
                with _Noise(unit, seed):
                    eager.run(self._imported, eager.Request())
            for total, plain, moved in zip(squares, choices, noisy.made, strict=False):
                if plain.scores.shape == moved.scores.shape:
                    total += (moved.scores - plain.scores).nan_to_num(0, 0, 0).square()
        return [(each / _NOISY_RUNS).sqrt() for each in squares]

    def settle(self, forced: dict[int, Tensor], at: int, best: _Run, spread: Tensor) -> _Run:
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
    imported: Imported, found: Mapping[str, Array], request: eager.Request, unit: float
) -> dict[int, Tensor]:
    """Outcomes for the choices that the kernel seems to have made another way.

    `found` has its results, and its gradients under the names of what they are by. `unit` is the relative
    error of one rounding.
    """
    search, forced, at = _Search(imported, request, found), dict[int, Tensor](), 0
    best = search.run(forced)
    spreads = search.spreads(best.choices, unit)
    while at < len(best.choices):
        best = search.settle(forced, at, best, spreads[at])
        if at in forced and at + 1 < len(best.choices):
            spreads = search.spreads(best.choices, unit)
        at += 1
    return forced
