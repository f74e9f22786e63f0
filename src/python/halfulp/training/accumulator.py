"""Sums of gradients that no order, grouping or count of workers can change."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _core, pickling
from ..display import Row, Tabular, counted
from ..errors import expect
from ..graph import Feeds, Graph
from ..run import Parameters
from .arguments import Trainable, Type, require_alike, to_gradients, to_trainable, types_of

_KIND = "GradientAccumulator"


class GradientAccumulator(Tabular):
    """Sums gradients with no rounding at all. Threads may share one, and it pickles."""

    def __init__(self, like: Trainable) -> None:
        """Empty, for the gradients of these parameters."""
        tensors, network = to_trainable(like)
        self._start(types_of(tensors), network)

    def _start(self, types: Mapping[str, Type], network: Graph | None) -> "GradientAccumulator":
        # Sorted, so that accumulators with the same names agree on their positions.
        self._types = dict(sorted(types.items()))
        self._network = network
        each = self._types.values()
        self._handle = _core.Accumulator([of.dtype for of in each], [of.shape for of in each])
        return self

    @property
    def count(self) -> int:
        """Of the gradients in it."""
        return self._handle.count()

    def add(self, gradients: Feeds) -> None:
        """Adds one gradient for each parameter. If that fails, nothing was added."""
        self._handle.add(list(to_gradients(gradients, self._types, self._network).values()))

    def merge(self, other: "GradientAccumulator") -> None:
        """Adds all the terms of `other`. `a + b` and `sum` give a new accumulator instead."""
        require_alike(self._types, expect(other, GradientAccumulator)._types, "the other accumulator")
        self._handle.merge(other._handle)

    def clear(self) -> None:
        self._handle.clear()

    def sum(self) -> Parameters:
        """Each element rounded once."""
        return self._rounded(is_mean=False)

    def mean(self) -> Parameters:
        """The sum over `count`, each element rounded once."""
        return self._rounded(is_mean=True)

    def _rounded(self, is_mean: bool) -> Parameters:
        tensors = dict(zip(self._types, self._handle.rounded(is_mean), strict=True))
        return Parameters._named(tensors, self._network)

    def __copy__(self) -> "GradientAccumulator":
        copy = GradientAccumulator.__new__(GradientAccumulator)._start(self._types, self._network)
        copy.merge(self)
        return copy

    def __add__(self, other: "GradientAccumulator") -> "GradientAccumulator":
        total = self.__copy__()
        total.merge(other)
        return total

    def __radd__(self, start: Any) -> "GradientAccumulator":
        # The built-in `sum` starts from 0.
        return self.__copy__() if type(start) is int and start == 0 else NotImplemented

    def __sizeof__(self) -> int:
        # Dask plans a worker's memory by this.
        return super().__sizeof__() + self._handle.nbytes()

    def __reduce__(self) -> tuple[Callable[[bytes], "GradientAccumulator"], tuple[bytes]]:
        count, body = self._handle.pack()
        header = {"count": count, "parameters": [(name, *of) for name, of in self._types.items()]}
        return _accumulator_from, (pickling.write(_KIND, header, body),)

    def _table(self) -> tuple[str, Iterable[Row]]:
        heading = f"{_KIND}: {counted(self.count, 'gradient')} of {counted(len(self._types), 'tensor')}"
        return heading, ((name, str(of)) for name, of in self._types.items())


# Stored pickles name this function.
def _accumulator_from(content: bytes) -> GradientAccumulator:
    header, body = pickling.read(_KIND, content)
    types = {name: Type(dtype, tuple(shape)) for name, dtype, shape in header["parameters"]}
    accumulator = GradientAccumulator.__new__(GradientAccumulator)._start(types, None)
    if list(types) != list(accumulator._types) or not accumulator._handle.unpack(header["count"], body):
        raise pickling.damaged(_KIND)
    return accumulator
