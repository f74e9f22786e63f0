"""Whether an honest formula could have made a fault that `check` found.

`check` allows the rounding of the reference's formula. A rule is another formula, which cancels in other
places, and a fuzzer's small tensors of odd values seek those places out. So there a fault stands only if it
is gross: no inputs within a few roundings give that result, and it has lost a third of the digits that the
result has for ordinary inputs.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...arrays import Array, array, is_floating
from ...backends import GRADIENT
from ...errors import RangeError
from ...numerics import Numerics
from ...testing.probes.bench import wide
from ...testing.trial import Results, Trial, digits
from . import traits

#: The share of a dtype's digits that a result must have.
_DIGITS_OWED = 2 / 3
_NEIGHBOURS = 12


def size_of(arrays: Iterable[Array]) -> float:
    """The largest finite magnitude."""
    sizes = (np.abs(wide(each)) for each in arrays)
    return max((float(each.max(initial=0, where=np.isfinite(each))) for each in sizes), default=0.0)


def is_ordinary(arrays: Iterable[Array]) -> bool:
    floats = [wide(each) for each in arrays if is_floating(each.dtype)]
    return all(np.isfinite(x).all() and (not x.any() or 1 / 8 <= size_of([x]) <= 8) for x in floats)


class Miss(NamedTuple):
    """The element of a tensor that is furthest from what it owes."""

    tensor: str
    place: tuple[int, ...]
    got: float
    expected: float


class Doubts:
    def __init__(self, trial: Trial, results: Results) -> None:
        self._trial, self._results = trial, results
        self._floats = {name: each for name, each in trial.inputs.items() if is_floating(each.dtype)}
        dtypes = [each.dtype for each in trial.network.nodes if is_floating(each.dtype) and each.operands]
        #: A reference that is given f64 may work in f32.
        self.digits = min([digits(trial.storage(results)), *(max(digits(each), 24) for each in dtypes)])

    def _at(
        self, inputs: Mapping[str, Array], cotangents: Mapping[str, Array] = {}, numerics: Numerics = "exact"
    ) -> dict[str, Array]:
        """The reference's tensors, with some inputs and cotangents replaced.

        They are NaN where they are not finite, and so is each gradient that depends on such an output.
        """
        given = self._results.cotangents
        seeds = {name: array(cotangents.get(name, g), g.dtype) for name, g in given.items()}
        arrays = {name: array(inputs.get(name, x), x.dtype) for name, x in self._trial.inputs.items()}
        trial = self._trial.on(arrays, same_values=True)
        try:
            found = trial.expected(self._results._replace(cotangents=seeds), numerics)
        # Other inputs may put a computed index out of range.
        except RangeError:
            return {name: np.full(each.shape, np.nan) for name, each in self._results.tensors.items()}
        outputs = {name: wide(found[name]) for name in seeds}
        if not all(np.isfinite(each).all() for each in outputs.values()):
            spoilt = {
                n: array(np.where(np.isfinite(outputs[n]), wide(g), np.nan), g.dtype)
                for n, g in seeds.items()
            }
            found = trial.expected(self._results._replace(cotangents=spoilt), numerics)
            # A mask may stop a NaN in the reference that another formula spreads.
            if any(np.isnan(each).any() for each in outputs.values()) and not self.is_elementwise:
                found |= {name: np.full(each.shape, np.nan) for name, each in self._results.gradients.items()}
        return {name: np.where(np.isfinite(x := wide(each)), x, np.nan) for name, each in found.items()}

    @functools.cached_property
    def is_elementwise(self) -> bool:
        return traits.is_elementwise(self._trial.network)

    @functools.cached_property
    def expected(self) -> dict[str, Array]:
        return self._at({}, {}, "exact" if is_ordinary(self._floats.values()) else "ideal")

    @functools.cached_property
    def _neighbours(self) -> list[dict[str, Array]]:
        """The tensors for inputs that are a few roundings away."""
        random = np.random.default_rng(0)
        step = 2.0**-self.digits * (16 if self.digits >= 24 else 4)
        arrays = {name: wide(each) for name, each in (self._floats | self._results.cotangents).items()}
        flat = np.concatenate([each.ravel() for each in arrays.values()])
        # `check` has judged the subgradients at the ties that it knows, and a jump there would excuse any.
        keeps_ties = is_ordinary(self._floats.values()) and not traits.compares(self._trial.network)
        keys = np.unique_inverse(flat)[1] if keeps_ties else np.arange(flat.size)
        ends = np.cumsum([each.size for each in arrays.values()])[:-1]
        # Less than any eps that guards a division.
        tiny = 2.0**-30 if self.digits >= 24 else 1.0
        found = []
        for _ in range(_NEIGHBOURS // 2):
            change = step * random.choice([-1.0, -0.5, 0.5, 1.0], flat.size)[keys]
            for signed in (change, -change):
                moved = {}
                for (name, x), part in zip(arrays.items(), np.split(signed, ends), strict=True):
                    # A zero may be a kink too, but a zero cotangent stands for an unused output.
                    by = part.reshape(x.shape)
                    moved[name] = np.where(x == 0, by * tiny * (name in self._floats), x * (1 + by))
                found.append(self._at(moved, moved))
        return found

    @functools.cached_property
    def _usual_sizes(self) -> dict[str, float]:
        """Of each tensor where the inputs are ordinary: all of them, or all but one, or one."""
        random = np.random.default_rng(0)
        tame = {
            name: np.where(wide(x) < 0, -1, 1) * random.uniform(0.25, 1, x.shape)
            for name, x in self._floats.items()
        }
        found = [self.expected, self._at(tame)]
        if len(tame) > 1:
            found += [self._at({name: each}) for name, each in tame.items()]
            found += [self._at({n: x for n, x in tame.items() if n != name}) for name in tame]
        sizes = {name: size_of(each[name] for each in found) for name in self.expected}
        # A gradient may be nothing but cancellation, as a softmax of one element has. Its terms are not.
        terms = size_of(self._results.cotangents.values()) * size_of(
            each[name] for each in found[1:] for name in self._results.cotangents
        )
        least = 2.0 ** -min(self.digits / 3, 8) * terms
        return {
            name: max(size, terms) if name in self._results.gradients and size <= least else size
            for name, size in sizes.items()
        }

    def _miss(self, name: str, got: Array, allowed: Callable[[Array], Any]) -> Miss | None:
        expected, x = self.expected[name], wide(got)
        near = np.array([expected, *(each[name] for each in self._neighbours)])
        low, high = near.min(0), near.max(0)
        # Nothing is owed outside the reference's domain, or on its edge.
        is_owed = np.isfinite(low)
        slack = high - low
        # Nor at a pole, such as an angle has at the origin.
        is_owed &= slack <= 2.0**30 * max(1, self._usual_sizes[name])
        if is_floating(got.dtype):
            limits = ml_dtypes.finfo(got.dtype)
            slack = slack + allowed(expected) + float(limits.tiny)
            # The last step but one may overflow.
            is_owed &= np.abs(expected) < float(limits.max) / 16
        excess = np.where(np.isfinite(x), np.maximum(low - x, x - high) - slack, np.inf)
        excess = np.where(is_owed, excess, 0)
        if not (excess > 0).any():
            return None
        index = tuple(map(int, np.unravel_index(np.nanargmax(excess), x.shape)))
        return Miss(name, index, float(x[index]), float(expected[index]))

    def gross(self, name: str, got: Array, bits: float | None = None) -> Miss | None:
        """`bits` are those that it owes."""
        share = 2.0 ** -(bits or _DIGITS_OWED * min(self.digits, 24))
        # What is summed grows with each operand, and so does its rounding, even where the sum is zero.
        if not (is_ordinary(self._floats.values()) or self.is_elementwise):
            share *= math.prod(min(max(1, size_of([each])), 2.0**16) for each in self._floats.values())
        return self._miss(name, got, lambda _: share * self._usual_sizes[name])

    def inaccurate(self, name: str, got: Array) -> Miss | None:
        """An element that has lost half of its own digits, though it may be tiny."""
        # The slope may underflow before the cotangent scales it up.
        least = 2.0**-80 * size_of(self._results.cotangents.values())
        return self._miss(name, got, lambda expected: 2.0**-12 * np.abs(expected) + least)

    def undefined_where_flat(self, operand: str, got: Array) -> Miss | None:
        """Of an elementwise function: a NaN where it is constant in that operand, as x**0 is at 0.

        That may be on the edge of its domain, and the reference's own rule may give NaN there too.
        """
        name = GRADIENT + self._trial.names[operand]
        is_lost = np.isnan(wide(got))
        for side in (-0.125, 0.125):
            beside = self._at({operand: wide(self._floats[operand]) + side})
            is_lost &= beside[name] == 0
            for output in self._results.cotangents:
                is_same = beside[output] == self.expected[output]
                is_lost &= is_same if is_same.shape == is_lost.shape else is_same.all()
        indices = np.argwhere(is_lost)
        return Miss(name, tuple(map(int, indices[0])), np.nan, 0.0) if len(indices) else None
