"""Draws arguments that are like some examples, or like any that the reference takes."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ...arrays import DTYPES, Array, array, is_floating
from ...errors import Error
from ...testing.arguments import Arguments
from ...testing.probes.bench import Declined, may_decline, wide
from ...testing.probes.domains import is_normalised, repeats_itself
from ...testing.references import reference_of
from . import templates, traits
from .case import Case
from .choices import Choices
from .drawing import EXTENTS, ArrayDraw, NoCase, inside
from .judge import Judge
from .templates import Shapes, Template

_Range = tuple[float, float]
_ANY, _POSITIVE, _NEGATIVE = (-math.inf, math.inf), (0.0, math.inf), (-math.inf, 0.0)
#: The domains of the elementary functions, the widest first.
_DOMAINS = (_ANY, _POSITIVE, _NEGATIVE, (-1.0, 1.0), (1.0, math.inf), (0.0, 1.0))
#: An example's own extent is drawn too, if it is no longer.
_LONGEST = 1024
#: What each of the broadcasts does to a shape.
_BROADCASTS: dict[str, Callable[[tuple[int, ...]], tuple[int, ...]]] = {
    "none": lambda shape: shape,
    "first axis": lambda shape: (1, *shape[1:])[: len(shape)],
    "last axis": lambda shape: (*shape[:-1], 1)[: len(shape)],
    "lower rank": lambda shape: shape[1:],
    "scalar": lambda shape: (),
}


def _listed(shapes: Shapes) -> str:
    return ", ".join(str(list(each)) for each in shapes.values())


def _cycled(x: Array, shape: tuple[int, ...]) -> Array:
    """Cut short, or continued from the start."""
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)[(0,) * (x.ndim - len(shape)) + (...,)]
    for axis, extent in enumerate(shape):
        x = x.take(np.arange(extent) % max(x.shape[axis], 1), axis)
    return np.array(x)


def _is_triangular(x: Array) -> bool:
    """A causal mask, of any dtype, or a factor of a matrix."""
    if x.ndim < 2 or min(x.shape[-2:]) < 3 or not x.size:
        return False
    above = np.triu(np.ones(x.shape[-2:], bool), 1)
    return any(len(np.unique(x[..., half])) == 1 < len(np.unique(x)) for half in (above, above[::-1, ::-1]))


@dataclasses.dataclass
class _Operand:
    """A rule may rely on what its example shows: a sign, a sum of one, a mask, a table that repeats."""

    example: Array
    range: _Range = _ANY
    #: Whether it keeps the example's values, and the axes that then keep their extents.
    is_kept: bool = False
    fixed_axes: tuple[int, ...] = ()
    #: Counted from the end: the axis along which it holds probabilities.
    sums_to_one: int | None = None

    @classmethod
    def of(cls, example: Array, extents: set[int]) -> "_Operand":
        x, axes = wide(example), range(example.ndim)
        if not x.size:
            return cls(example)
        if not is_floating(example.dtype):
            is_list = x.ndim == 1 and x.size > 2 and example.dtype != bool
            is_offsets = is_list and x[0] == 0 and x[-1] in extents and (np.diff(x) >= 0).all()
            is_order = is_list and x.size > 3 and np.array_equal(np.sort(x), np.arange(x.size))
            is_whole = bool(is_offsets or is_order)
            return cls(example, is_kept=is_whole or _is_triangular(x), fixed_axes=(0,) if is_whole else ())
        for axis in axes[::-1] if x.min() >= 0 and x.min() < x.max() else ():
            if is_normalised(example, axis) and np.allclose(x.sum(axis), 1, atol=0.05):
                return cls(example, _POSITIVE, sums_to_one=axis - x.ndim)
        is_varied = len(np.unique(x)) > 2
        fixed = tuple(
            at for at in axes if is_varied and (is_normalised(example, at) or repeats_itself(example, at))
        )
        is_mask = not is_varied and x.min() < x.max() == 0 or not np.isfinite(x).all()
        is_symmetric = is_varied and x.ndim > 1 and np.array_equal(x, x.swapaxes(-1, -2))
        sign = _POSITIVE if x.min() >= 0 < x.max() else _NEGATIVE if x.max() <= 0 > x.min() else _ANY
        # A few numbers have one sign by chance, and only a positive one is often meant, as for a scale.
        sign = _ANY if sign == _NEGATIVE and x.size < 4 else sign
        return cls(example, sign, bool(fixed or is_mask or is_symmetric or _is_triangular(x)), fixed)


class Examples:
    """A function that draws arguments. Unless they are `given`, the examples stand only for their places."""

    def __init__(self, judge: Judge, examples: Arguments, given: bool) -> None:
        self._judge, self._examples, self._given = judge, examples, given
        arrays = {name: array(each) for name, each in examples.arrays.items()}
        extents = {extent for each in arrays.values() for extent in each.shape}
        self._operands = {name: _Operand.of(each, extents) for name, each in arrays.items()}
        self._dtype = next((x.dtype for x in arrays.values() if is_floating(x.dtype)), DTYPES["f32"])
        self._taken: dict[tuple[Any, ...], bool] = {}
        self._outputs: dict[tuple[Any, ...], list[tuple[int, ...]]] = {}
        #: The first that the reference took and the rule did not, with the reason.
        self.refusal = ""
        #: The last error of either.
        self._error = ""
        shapes: Shapes = {name: each.shape for name, each in arrays.items()}
        self._templates = list(self._like(shapes) if given else self._searched())
        shapes = self._templates[0].shapes
        self._find_ranges(shapes)
        self._broadcasts = traits.is_elementwise(judge.network(self._plain(shapes))) and len(arrays) > 1
        self._must_broadcast = not given and len(set(shapes.values())) == 1

    def is_table_or_label(self, name: str) -> bool:
        """Whether its example is of a kind that nobody trains: a mask, a table, or numbers from 0 to 1."""
        operand = self._operands[name]
        x = wide(operand.example)
        is_label = x.size > 1 and bool(0 <= x.min() < x.max() <= 1)
        return self._given and (operand.is_kept or is_label)

    @property
    def ranges(self) -> dict[str, _Range]:
        """Of the floats that do not take every value."""
        floats = {n: each for n, each in self._operands.items() if is_floating(each.example.dtype)}
        return {name: each.range for name, each in floats.items() if each.range != _ANY and not each.is_kept}

    def _with(self, arrays: Mapping[str, Array]) -> Case:
        case = Case(self._examples.replacing(arrays))
        return dataclasses.replace(case, wrt=tuple(case.floats))

    def _plain(self, shapes: Shapes) -> Case:
        """With the examples' own values, which are in the domain."""
        draw = ArrayDraw(self._judge.framework, Choices(0, 0, 1), ["f32"])
        return self._with(
            {
                name: _cycled(each.example, shapes[name])
                if is_floating(each.example.dtype) and each.sums_to_one is None
                else np.array(array(self._drawn(draw, name, shapes, each.example.dtype)))
                for name, each in self._operands.items()
            }
        )

    def _reference_on(self, case: Case, how: Callable[[Any, Case], Any]) -> Any:
        """One that is written with halfulp's operations runs as its network."""
        try:
            return how(self._judge.reference, case)
        except Error:
            source = case.on_operands(self._judge.reference)
            model = reference_of(source, Arguments(tuple(case.operands.values())), False).subject.model
            return list(model.run(tuple(case.operands.values())).outputs.values())

    def _keeps_structure(self, shapes: Shapes) -> bool:
        for name, each in self._operands.items():
            old = each.example.shape
            if each.fixed_axes and any(
                shapes[name][at - len(old) :][:1] != (old[at],) for at in each.fixed_axes
            ):
                return False
            # Offsets end with an extent, and an order has one.
            if each.fixed_axes and not is_floating(each.example.dtype):
                ends = int(each.example.max()), len(each.example)
                if any(was in ends and now != was for was, now in self._extents(shapes)):
                    return False
        return True

    def _takes(self, shapes: Shapes) -> bool:
        if (key := tuple(shapes.values())) not in self._taken:
            self._taken[key], by_reference = False, False
            try:
                with may_decline():
                    if self._keeps_structure(shapes):
                        case = self._plain(shapes)
                        outputs = self._reference_on(case, self._judge.framework.try_out)
                        self._outputs[key] = [each.shape for each in outputs]
                        by_reference = True
                        self._judge.framework.try_out(self._judge.rule, case)
                        self._taken[key] = True
            except Declined as refusal:
                self._error = f"the {'rule' if by_reference else 'reference'} raises {refusal}"
                if by_reference and not self.refusal:
                    self.refusal = f"{_listed(shapes)} ({refusal})"
        return self._taken[key]

    def _fits(self, shapes: Shapes, template: Shapes) -> bool:
        """An output keeps the shape of an operand: a rotation takes an odd width only by broadcasting."""
        if not self._takes(shapes):
            return False
        outputs = zip(
            self._outputs[tuple(template.values())], self._outputs[tuple(shapes.values())], strict=False
        )
        return all(now == shapes[name] for was, now in outputs for name in shapes if was == template[name])

    def _like(self, shapes: Shapes) -> Iterator[Template]:
        if not self._takes(shapes):
            raise Declined(f"on the example inputs, {self._error}")
        yield (template := templates.as_given(shapes, self._takes))
        finer = templates.split(template, self._takes, "extents that differ where the examples' are equal")
        guesses = [finer] if len(finer.groups) > len(template.groups) else []
        guesses += templates.batched(finer, self._takes)
        # Where it raises at most extents, it would be right at the others only by chance.
        yield from (each for each in guesses if self._has_backward(each.shapes))

    def _has_backward(self, shapes: Shapes) -> bool:
        try:
            with may_decline():
                self._judge.framework.offer(self._judge.rule, self._plain(shapes), 1)
        except Declined as refusal:
            self.refusal = self.refusal or f"{_listed(shapes)} (its backward raises {refusal})"
            return False
        return True

    def _searched(self) -> Iterator[Template]:
        """The rule is taken to be meant for the first shapes at which its backward runs."""
        names, ranks = list(self._operands), (2, 3, 1, 4, 0)

        def first(rank: int, is_good: templates.Takes) -> list[Shapes]:
            found = next((s for s in templates.cubes(names, rank) if self._takes(s) and is_good(s)), None)
            return [] if found is None else [found]

        found = [each for rank in ranks for each in first(rank, self._has_backward)]
        found = found or next(filter(None, (first(rank, lambda _: True) for rank in ranks)), [])
        if not found:
            labels = ", ".join(map(self._judge.label, names))
            raise Declined(f"no floats of any shapes were taken for {labels}: {self._error}")
        for at, shapes in enumerate(found):
            guess = f"operands of ranks {', '.join(str(len(each)) for each in shapes.values())}" if at else ""
            finer = templates.split(templates.as_given(shapes, self._takes), self._takes, guess)
            if not at or self._has_backward(finer.shapes):
                yield finer

    def _is_defined(self, shapes: Shapes, ranges: Mapping[str, _Range]) -> bool:
        random, plain = np.random.default_rng(0), self._plain(shapes).operands
        sizes = {name: random.uniform(0.3, 3, shapes[name]) for name in ranges}
        signs = {name: random.choice([-1, 1], shapes[name]) for name in ranges}
        for probe in (
            {n: signs[n] * x for n, x in sizes.items()},
            {n: signs[n] * (x - 3.3) for n, x in sizes.items()},
        ):
            arrays = {
                name: np.array(array(inside(x, *ranges[name]), "f64").astype(plain[name].dtype))
                for name, x in probe.items()
            }
            try:
                with may_decline():
                    outputs = self._reference_on(self._with(plain | arrays), self._judge.framework.evaluate)
            except Declined:
                return False
            if any(np.isnan(wide(each)).any() for each in outputs):
                return False
        return True

    def _find_ranges(self, shapes: Shapes) -> None:
        """Each gets the widest in which the reference is defined, within the sign of its example."""
        free = {
            name: each
            for name, each in self._operands.items()
            if is_floating(each.example.dtype) and not each.is_kept and each.sums_to_one is None
        }
        ranges = {name: each.range if self._given else _ANY for name, each in free.items()}
        if not self._is_defined(shapes, ranges):
            widest, sizes = ranges, {n: wide(each.example) for n, each in free.items() if each.example.size}
            starts = [{name: (float(x.min()), float(x.max())) for name, x in sizes.items()}] * self._given
            starts += [dict.fromkeys(free, each) for each in _DOMAINS[::-1]]
            ranges = next((each for each in starts if self._is_defined(shapes, each)), starts[0])
            for name in ranges:
                wider = (each for each in _DOMAINS if widest[name][0] <= each[0] <= ranges[name][0])
                wider = (each for each in wider if widest[name][1] >= each[1] >= ranges[name][1])
                ranges[name] = next(
                    (x for x in wider if self._is_defined(shapes, ranges | {name: x})), ranges[name]
                )
        for name, each in ranges.items():
            free[name].range = each
            # Shapes are tried out on these.
            if not self._given:
                free[name].example = inside(free[name].example, *each).astype(self._dtype)

    def _extents(self, shapes: Shapes) -> Iterator[tuple[int, int]]:
        """Of each axis of the floats: in the example, and now."""
        for name, each in self._operands.items():
            if is_floating(each.example.dtype):
                yield from zip(each.example.shape[::-1], shapes[name][::-1], strict=False)

    def _integers(self, draw: ArrayDraw, name: str, shapes: Shapes) -> Array:
        """They may be indices or lengths along any axis that has room for them. A negative one is a mark."""
        example = self._operands[name].example
        least, most = int(example.min(initial=0)), int(example.max(initial=0))
        bounds = [now - (was > most) for was, now in self._extents(shapes) if was >= max(most, 2)]
        if example.itemsize == 1 or not bounds or len(np.unique(example[example < 0])) > 1:
            return draw._values(shapes[name], example.dtype, least, max(most, int(example.dtype == bool)))
        if min(bounds) < 0 < math.prod(shapes[name]):
            raise NoCase("there is no index into an empty axis")
        drawn = draw._values(shapes[name], example.dtype, -1 if least < 0 else 0, max(min(bounds), 0))
        return np.where(drawn < 0, least, drawn).astype(example.dtype)

    def _drawn(self, draw: ArrayDraw, name: str, shapes: Shapes, dtype: np.dtype[Any]) -> Any:
        operand, shape, make = self._operands[name], shapes[name], self._judge.framework.array
        if operand.is_kept:
            return make(np.array(array(_cycled(operand.example, shape), dtype)))
        if not is_floating(dtype):
            return make(self._integers(draw, name, shapes))
        if operand.sums_to_one is None:
            return draw.of_type(shape, dtype, low=operand.range[0], high=operand.range[1])
        x, axis = wide(draw._values(shape, DTYPES["f64"], 0, 1)), operand.sums_to_one
        x = np.where(x.any(axis, keepdims=True), x, 1)
        return make(np.array(array(x / x.sum(axis, keepdims=True), dtype)))

    def _shapes(self, draw: ArrayDraw) -> Shapes:
        choices, count = draw._choices, len(self._templates)
        is_usual = choices.group == 0 or choices.structure.random() < 0.4
        at = choices.pick("template", range(count), 0 if is_usual else int(choices.structure.integers(count)))
        shapes, groups, draw._guess = self._templates[at]
        options, wanted = [], []
        for number, group in enumerate(groups):
            name, axis = group[0]
            own = self._operands[name].example.shape[axis - len(shapes[name]) :][:1]
            extras = {templates.extent_of(shapes, group), *(each for each in own if each <= _LONGEST)}
            options.append([*sorted({*EXTENTS, *extras} - {0}), 0])
            drawn = draw._some_extent()
            drawn = max(extras) if drawn == 64 and max(extras) > 17 else drawn
            wanted.append(choices.pick(f"extent {number}", options[-1], drawn))
        whole = shapes
        for group, extent in zip(groups, wanted, strict=True):
            whole = templates.resized(whole, group, extent)
        if self._fits(whole, shapes):
            return whole
        # The extents that are not taken stay as the template has them.
        for number, (group, extent) in enumerate(zip(groups, wanted, strict=True)):
            shapes = (
                other if self._fits(other := templates.resized(shapes, group, extent), shapes) else shapes
            )
            choices.picks[f"extent {number}"] = options[number].index(templates.extent_of(shapes, group))
        return shapes

    def _broadcast(self, draw: ArrayDraw, shapes: Shapes) -> Shapes:
        choices, kinds = draw._choices, list(_BROADCASTS)
        is_plain = choices.group == 0 or choices.structure.random() < 0.6
        smaller = {}
        for name, shape in shapes.items():
            # Where the examples broadcast, they show which operand has the whole shape.
            is_whole = len(set(shapes.values())) > 1 and shape == np.broadcast_shapes(*shapes.values())
            drawn = (
                "none"
                if is_plain or is_whole or choices.structure.random() < 0.4
                else str(choices.structure.choice(kinds[1:]))
            )
            smaller[name] = _BROADCASTS[choices.pick(f"broadcast of {name}", kinds, drawn)](shape)
        if smaller == shapes or not self._takes(smaller):
            return shapes
        draw._guess = draw._guess if self._must_broadcast else "operands that broadcast"
        return smaller

    def __call__(self, draw: ArrayDraw) -> Any:
        shapes = self._shapes(draw)
        shapes = self._broadcast(draw, shapes) if self._broadcasts else shapes
        dtypes = {name: each.example.dtype for name, each in self._operands.items()}
        dtypes = {name: DTYPES[draw._dtype] if each == self._dtype else each for name, each in dtypes.items()}
        return self._examples.packed({name: self._drawn(draw, name, shapes, dtypes[name]) for name in dtypes})
