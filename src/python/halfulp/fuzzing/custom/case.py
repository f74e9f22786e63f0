"""One call of a rule and of its backward, as NumPy arrays that have the strides of that call."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...arrays import Array, is_floating
from ...testing.arguments import Arguments
from ...testing.layouts import laid_out

#: What else happens between the forward pass and the backward that is judged.
Between: TypeAlias = Literal["nothing", "another call", "another backward"]
Layout: TypeAlias = Literal["dense", "offset", "transposed", "gaps", "expanded"]


class Text(NamedTuple):
    """Source code, which stays as it is inside the `repr` of a tuple or a dict."""

    code: str

    def __repr__(self) -> str:
        return self.code


def in_layout(values: Array, layout: Layout) -> Array:
    """With NaN around them, unless they are dense. An expanded array repeats its first slice."""
    order = range(values.ndim)
    if layout == "dense" or not values.size:
        return np.array(values, order="C")
    if layout == "expanded" and values.ndim:
        first = laid_out(values[:1], order, nan_around=True)
        memory: Any = first.base
        offset = first.ctypes.data - memory.ctypes.data
        return np.ndarray(values.shape, values.dtype, memory, offset, (0, *first.strides[1:]))
    axes = order[::-1] if layout == "transposed" else order
    return laid_out(values, axes, gaps=layout == "gaps", nan_around=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    #: One array may be in several places.
    arguments: Arguments
    #: The operands that require gradients.
    wrt: tuple[str, ...] = ()
    #: For each output. None leaves it unused.
    cotangents: tuple[Array | None, ...] = ()
    #: For second derivatives: a cotangent for the gradient by each of `wrt`.
    second: tuple[Array, ...] = ()
    between: Between = "nothing"
    #: By the `id` of an array, for printing.
    layouts: Mapping[int, Layout] = dataclasses.field(default_factory=dict)
    #: What it has that the user did not say the rule takes, if anything.
    guess: str = ""

    @functools.cached_property
    def first_names(self) -> dict[str, str]:
        """For each place of an array, the first place that has the same one."""
        first: dict[int, str] = {}
        return {name: first.setdefault(id(each), name) for name, each in self.arguments.arrays.items()}

    @functools.cached_property
    def operands(self) -> dict[str, Array]:
        """Each array once."""
        return {name: self.arguments.arrays[name] for name in self.first_names.values()}

    @property
    def floats(self) -> dict[str, Array]:
        return {name: each for name, each in self.operands.items() if is_floating(each.dtype)}

    @property
    def dtype(self) -> np.dtype[Any]:
        return next((each.dtype for each in self.floats.values()), np.dtype(np.float32))

    @functools.cached_property
    def signature(self) -> str:
        """Equal for cases that the reference is the same network for."""
        types = {name: f"{name}:{each.dtype}{each.shape}" for name, each in self.operands.items()}
        return repr(self.arguments.packed({name: Text(types[own]) for name, own in self.first_names.items()}))

    def on_operands(self, function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
        """The call as a function of the operands alone, to a tuple of arrays."""

        def call(*operands: Any) -> tuple[Any, ...]:
            given = dict(zip(self.operands, operands, strict=True))
            outputs = self.arguments.call(function, {n: given[own] for n, own in self.first_names.items()})
            # A rule and its reference may list the keys of a dict in different orders.
            keys = sorted(outputs, key=lambda key: "" if key[:1].isdigit() else key)
            return tuple(outputs[key] for key in keys if hasattr(outputs[key], "shape"))

        return call
