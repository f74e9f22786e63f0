"""Random arrays that have the same bits on every machine."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from .. import _core
from ..arrays import Array, DTypeLike, dtype_name, to_array
from .arguments import natural, real

_Shape: TypeAlias = int | Iterable[int]


def _extents(shape: _Shape) -> list[int]:
    return [natural(extent, "an extent") for extent in (shape if np.iterable(shape) else [shape])]


class Seed:
    """The name of a stream of random numbers. The same call gives the same array, so fork it for each use."""

    def __init__(self, seed: int) -> None:
        self._handle = _core.Seed(natural(seed, "a seed", 64))

    def fork(self, label: int | str) -> "Seed":
        """An independent stream, such as one for each parameter or step."""
        if isinstance(label, str):
            return _seed_from(*self._handle.fork(label.encode(errors="surrogateescape")).key)
        return _seed_from(*self._handle.fork(natural(label, "a label that is no string", 64)).key)

    def uniform(self, shape: _Shape, low: float = 0, high: float = 1, dtype: DTypeLike = "f32") -> Array:
        bounds = real(low, "low"), real(high, "high")
        return to_array(self._handle.uniform(_extents(shape), *bounds, dtype_name(dtype)))

    def normal(self, shape: _Shape, mean: float = 0, deviation: float = 1, dtype: DTypeLike = "f32") -> Array:
        moments = real(mean, "mean"), real(deviation, "deviation")
        return to_array(self._handle.normal(_extents(shape), *moments, dtype_name(dtype)))

    def kaiming_uniform(self, shape: _Shape, dtype: DTypeLike = "f32") -> Array:
        """For a weight of shape [out, in, taps...]: uniform with variance 2 / fan-in."""
        return to_array(self._handle.kaiming_uniform(_extents(shape), dtype_name(dtype)))

    def xavier_uniform(self, shape: _Shape, dtype: DTypeLike = "f32") -> Array:
        """The same with variance 2 / (fan-in + fan-out)."""
        return to_array(self._handle.xavier_uniform(_extents(shape), dtype_name(dtype)))

    def dropout_mask(self, shape: _Shape, dropped: float, dtype: DTypeLike = "f32") -> Array:
        """0 with probability `dropped`, else 1 / (1 - dropped). Feed it as an input, and multiply by it."""
        mask = self._handle.dropout_mask(_extents(shape), real(dropped, "dropped"), dtype_name(dtype))
        return to_array(mask)

    def permutation(self, count: int) -> Array:
        """0, ..., count - 1 in random order, as i64."""
        return to_array(self._handle.permutation(natural(count, "count")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seed) and self._handle.key == other._handle.key

    def __hash__(self) -> int:
        return hash(self._handle.key)

    def __reduce__(self) -> tuple[Callable[[int, int], "Seed"], tuple[int, int]]:
        return _seed_from, self._handle.key

    def __repr__(self) -> str:
        low, high = self._handle.key
        return f"Seed({low})" if high == 0 else f"<Seed {high:016x}{low:016x}>"


# Stored pickles name this function.
def _seed_from(low: int, high: int) -> Seed:
    seed = Seed.__new__(Seed)
    seed._handle = _core.Seed.of_key(low, high)
    return seed
