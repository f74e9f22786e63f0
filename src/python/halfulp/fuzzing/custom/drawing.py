"""Seeded arguments for a rule, and the rest of a case around them."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar, get_args

import numpy as np

from ...arrays import DTYPES, Array, DTypeLike, array, dtype_name, is_floating
from ...errors import require_order
from ...network import Network
from ...testing.arguments import Arguments
from ...testing.probes.bench import wide
from . import traits
from .case import Between, Case, Layout, in_layout
from .choices import Choices
from .framework import Framework

_Choice = TypeVar("_Choice")

#: The simplest first. The long ones end in a part of a tile.
EXTENTS = (1, 2, 3, 4, 5, 8, 12, 17, 33, 64, 67, 130, 0)
#: The kinds of values take turns.
_FLAVOURS = ("ordinary", "whole", "scaled", "sparse", "ordinary", "tails", "extreme", "infinite")


def inside(x: Array, low: float, high: float) -> Array:
    """Each element as it is, or negated, or else folded into the range."""
    with np.errstate(invalid="ignore"):
        if math.isinf(low) or math.isinf(high):
            folded = high - np.abs(x) if math.isinf(low) else low + np.abs(x)
        else:
            folded = low + np.nan_to_num(np.abs(x) % 1) * (high - low)
    return np.where((low <= x) & (x <= high), x, np.where((low <= -x) & (-x <= high), -x, folded))


class ArrayDraw:
    """Seeded arguments for one call of a PyTorch or JAX rule. The arrays are that framework's.

    Code may compute other arguments from them, such as probabilities or a triangular matrix.
    """

    def __init__(self, framework: Framework, choices: Choices, dtypes: Sequence[str]) -> None:
        self._framework, self._choices = framework, choices
        structure, is_first = choices.structure, choices.group == 0
        usual = (
            dtypes[0]
            if is_first or structure.random() < 0.4
            else dtypes[int(structure.integers(len(dtypes)))]
        )
        self._dtype = choices.pick("dtype", dtypes, usual)
        sizes = structure.choice(["small", "medium", "long", "empty"], p=[0.55, 0.2, 0.18, 0.07])
        self._sizes = "medium" if is_first else str(sizes)
        self._flavour = _FLAVOURS[choices.number % len(_FLAVOURS)]
        self._shared_scale = choices.random.choice([-1, 1]) * choices.random.random()
        #: Whether all operands are of that flavour, and at that scale.
        self._are_alike = choices.random.random() < 0.6
        #: Where one place in each operand gets a special value, so that zeros meet.
        self._place = choices.random.random()
        #: By `id`, the floats that have only a range to keep to: each with its values and that range.
        self._free: dict[int, tuple[Any, Array, tuple[float, float]]] = {}
        self._count = 0
        self._guess = ""

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"{kind} {self._count}"

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        require_order(low, high)
        drawn = int(self._choices.structure.integers(low, high, endpoint=True))
        return self._choices.pick(self._name("extent or number"), range(low, high + 1), drawn)

    def one_of(self, choices: Sequence[_Choice]) -> _Choice:
        return choices[self.between(0, len(choices) - 1)]

    def _some_extent(self) -> int:
        """A case has at most one that is long or empty, so that it stays small."""
        random, sizes = self._choices.structure, self._sizes
        if sizes in ("long", "empty") and random.random() < 0.5:
            self._sizes = "small" if sizes == "empty" else "short"
            return 0 if sizes == "empty" else int(random.choice([33, 64, 67, 130]))
        options = {"medium": [5, 8, 8, 12, 12, 17], "long": [4, 5], "short": [4, 5]}
        return int(random.choice(options.get(sizes, [1, 1, 2, 2, 3, 4, 5])))

    def extent(self) -> int:
        """The length of an axis: mostly small, often 1, and at times 0 or over a hundred."""
        return self._choices.pick(self._name("extent"), EXTENTS, self._some_extent())

    def floats(
        self, shape: Sequence[int] | int = 0, *, low: float = -math.inf, high: float = math.inf
    ) -> Any:
        """In the dtype of this case. A number in place of the shape is the least rank of any shape."""
        if isinstance(shape, int):
            shape = [self.extent() for _ in range(self.between(shape, max(shape, 3)))]
        return self.of_type(shape, self._dtype, low=low, high=high)

    def like(self, value: Any, *, low: float = -math.inf, high: float = math.inf) -> Any:
        return self.of_type(value.shape, value.dtype, low=low, high=high)

    def indices(self, shape: Sequence[int], extent: int) -> Any:
        """From 0 up to `extent`, which is not included. Some are repeated."""
        if extent <= 0 < math.prod(shape):
            raise NoCase("there is no index into an empty axis")
        return self.of_type(shape, "i64", low=0, high=max(extent - 1, 0))

    def of_type(
        self, shape: Sequence[int], dtype: DTypeLike, *, low: float = -math.inf, high: float = math.inf
    ) -> Any:
        values = self._values(tuple(shape), DTYPES[dtype_name(dtype)], low, high)
        made = self._framework.array(np.array(values))
        if is_floating(values.dtype):
            self._free[id(made)] = made, values, (low, high)
        return made

    def _values(self, shape: tuple[int, ...], dtype: np.dtype[Any], low: float, high: float) -> Array:
        require_order(low, high)
        name = self._name("array")
        if is_floating(dtype):
            x = self._choices.array(name, self._floats(shape, dtype))
            return array(inside(x, low, high), dtype)
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low = max(math.ceil(low) if low > -math.inf else min(high, 5) - 10, least)
        high = min(math.floor(high) if high < math.inf else low + 10, most)
        drawn = self._choices.random.integers(int(low), int(high), shape, endpoint=True)
        x = self._choices.array(name, np.asarray(drawn, np.float64))
        return np.asarray(low + (x - low) % (high - low + 1)).astype(dtype)

    def _floats(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        random, flavour = self._choices.random, self._flavour
        x = np.array(random.standard_normal(shape))
        # The first operand is always odd, and each other one may be.
        is_plain = self._free and not self._are_alike and random.random() < 0.5
        if flavour == "ordinary" or not x.size or is_plain:
            return x
        is_half = dtype == np.float16
        if flavour == "whole":
            wholes = random.choice([0, 0, 0, 1, 1, -1, -1, 2, -2, 3, -3, 0.5, -0.5, 1.5, 6], shape)
            return np.asarray(wholes, np.float64)
        if flavour == "tails":
            return np.asarray(np.sign(x) * 3 * (70 if random.random() < 0.5 else 8) ** random.random(shape))
        if flavour in ("scaled", "extreme"):
            scale = self._shared_scale if self._are_alike else random.uniform(-1, 1)
            # No element is subnormal, which XLA would take for zero.
            least, most = (2, 7) if is_half else (3, 13) if flavour == "scaled" else (50, 100)
            return np.asarray(np.ldexp(x, int(math.copysign(least + abs(scale) * (most - least), scale))))
        if flavour == "sparse" and x.ndim > 1 and random.random() < 0.4:
            x[0] = x[0] * 0 + random.choice([0, 0, 1])
        elif flavour == "sparse":
            x.flat[int(self._place * x.size)] = 0
        elif not self._free and random.random() < 0.5:
            x.flat[int(self._place * x.size)] = -np.inf
        return x


class NoCase(Exception):
    """These choices give no arguments that the reference takes."""


def _laid(draw: ArrayDraw, name: str, values: Array, may_change: bool) -> tuple[Array, Layout]:
    choices = draw._choices
    layouts: Sequence[Layout] = get_args(Layout)[: None if may_change else -1]
    is_plain = not draw._framework.has_memory or choices.number == 0 or choices.random.random() < 0.6
    drawn = layouts[0 if is_plain else int(choices.random.integers(len(layouts)))]
    layout = choices.pick(f"layout of {name}", layouts, drawn)
    return in_layout(values, layout), layout


def arguments_of(draw: ArrayDraw, given: Any) -> tuple[Case, set[str]]:
    """What a function drew, with strides and maybe one tensor twice; and those with `requires_grad`."""
    arguments, choices = Arguments(given), draw._choices
    shares = choices.group > 0 and choices.flag("the same tensor twice", 0.1, choices.structure)
    arrays: dict[int, Array] = {}
    layouts: dict[int, Layout] = {}
    first_of_type: dict[Any, Array] = {}
    for name, each in arguments.arrays.items():
        if id(each) in arrays:
            continue
        values = draw._framework.values(each)
        _, drawn, bounds = draw._free.get(id(each), (None, None, None))
        is_free = drawn is not None and np.array_equal(wide(drawn), wide(values))
        kind = values.shape, values.dtype, bounds
        if shares and is_free and kind in first_of_type:
            arrays[id(each)], shares = first_of_type[kind], False
            continue
        arrays[id(each)], layout = _laid(draw, name, values, is_free)
        layouts[id(arrays[id(each)])] = layout
        if is_free:
            first_of_type.setdefault(kind, arrays[id(each)])
    laid = arguments.replacing({name: arrays[id(each)] for name, each in arguments.arrays.items()})
    marked = {name for name, each in arguments.arrays.items() if getattr(each, "requires_grad", False)}
    return Case(laid, layouts=layouts, guess=draw._guess), marked


def _some(draw: ArrayDraw, role: str, names: Sequence[_Choice], chance: float) -> list[_Choice]:
    """All, or at times fewer, but at least one."""
    choices = draw._choices
    if len(names) < 2 or choices.group == 0:
        return list(names)
    kept = [each for each in names if not choices.flag(f"{each} is not {role}", chance, choices.structure)]
    return kept or [names[choices.group % len(names)]]


def completed(
    draw: ArrayDraw, case: Case, network: Network, wrt: Sequence[str], outputs: Collection[int], second: bool
) -> Case:
    """With gradients by some of `wrt`, and cotangents for some of those `outputs`."""
    choices, random, layouts = draw._choices, draw._choices.random, dict(case.layouts)
    nodes = [network.node(name) for name in network.output_names]
    used = _some(draw, "used", [at for at in outputs if is_floating(nodes[at].dtype)], 0.25)
    wrt = _some(draw, "differentiated", wrt, 0.15)
    is_infinite = draw._flavour == "infinite" and traits.selects(network)
    has_scale = draw._flavour in ("ordinary", "scaled") and choices.number % len(_FLAVOURS) > 0
    second &= choices.number % len(_FLAVOURS) == 0 and case.dtype.itemsize >= 4
    second = second and choices.pick("second derivatives", (False, True), True)

    def cotangent(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        x = np.array(random.choice([-1, 1], shape) * random.uniform(0.25, 2, shape))
        if has_scale:
            x *= 2.0 ** (int(random.integers(-24, 17)) // (4 if dtype == np.float16 else 1))
        if is_infinite:
            x = np.where(random.random(shape) < 0.5, np.inf * x, x)
        laid, layout = _laid(draw, name, array(choices.array(name, x), dtype), True)
        layouts[id(laid)] = layout
        return laid

    cotangents = tuple(
        cotangent(f"cotangent {at}", node.shape, node.dtype) if at in used else None
        for at, node in enumerate(nodes)
    )
    operands = [case.operands[name] for name in wrt] if second else []
    seconds = tuple(cotangent(f"second {at}", x.shape, x.dtype) for at, x in enumerate(operands))
    betweens: Sequence[Between] = get_args(Between)
    is_busy = draw._framework.has_memory and choices.number > 0
    between = choices.pick("between", betweens, betweens[int(random.integers(3)) if is_busy else 0])
    return dataclasses.replace(
        case, wrt=tuple(wrt), cotangents=cotangents, second=seconds, between=between, layouts=layouts
    )


#: Gives the arguments of a call: a tuple, a dict of keywords, or one array.
DrawFunction = Callable[[ArrayDraw], Any]
