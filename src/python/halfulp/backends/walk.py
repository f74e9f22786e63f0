"""Running a network node by node with another framework's operators."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from ..arrays import Array, is_floating
from ..errors import UnsupportedError, accepts
from ..gradients import CUSTOM_GRADIENT
from ..graph import Graph, Node
from ..network import Tape
from ..value import Value
from .job import GRADIENT, Job

#: `function(node, *operands, **attributes)`. For a composite, NotImplemented leaves it to its recipe.
Operators: TypeAlias = Mapping[str, Callable[..., Any]]
Ints: TypeAlias = list[int]


class Window(NamedTuple):
    """The attributes of a convolution, a pooling or a fold."""

    size: Ints
    stride: Ints
    dilation: Ints
    pad_before: Ints
    pad_after: Ints
    groups: int = 1


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """The operator of a function that takes only the operands."""
    return lambda node, *operands: function(*operands)


def windowed(function: Callable[..., Any]) -> Callable[..., Any]:
    """The operator of `function(node, *operands, window)`."""
    return lambda node, *operands, **attributes: function(node, *operands, window=Window(**attributes))


class Framework(abc.ABC):
    name: str
    primitives: Operators
    #: The framework's own functions for built-in composites.
    composites: Operators

    @abc.abstractmethod
    def array(self, value: Array) -> Any: ...

    @abc.abstractmethod
    def cast(self, value: Any, node: Node) -> Any:
        """To the dtype of the node."""

    @abc.abstractmethod
    def with_gradients(
        self, operands: Sequence[Any], pullback: Callable[[Any, Sequence[Any]], list[Any]]
    ) -> Any:
        """The first operand. `pullback(cotangent, operands)` gives a gradient or None for each."""

    def walk(
        self,
        network: Graph,
        leaves: Mapping[int, Any],
        wanted: Iterable[int],
        after: Callable[[Node, Any], Any] = lambda node, value: value,
    ) -> dict[int, Any]:
        """The wanted values by number, and all that they need. `after` may replace each result."""
        values: dict[int, Any] = {}
        for node in ancestors(network, wanted):
            if node.operands:
                value = self._apply(node, [values[number] for number in node.operands], network)
            elif node.number in leaves or node.value is None:
                value = leaves[node.number]
            else:
                value = self.array(node.value)
            values[node.number] = after(node, value)
        return values

    def _apply(self, node: Node, operands: list[Any], network: Graph) -> Any:
        stop = self.primitives["stop_gradient"]
        for position, passes in enumerate(node.passes_cotangent):
            if (
                not passes
                and is_floating(node.dtype)
                and is_floating(network.nodes[node.operands[position]].dtype)
            ):
                operands[position] = stop(node, operands[position])
        if node.recipe is None:
            if node.operation not in self.primitives:
                raise UnsupportedError(f"{self.name} has no operator for {node.operation}")
            return self.primitives[node.operation](node, *operands, **node.attributes)
        if node.operation == CUSTOM_GRADIENT:
            return self.with_gradients(operands, functools.partial(self._pull_back, node, network))
        fused = self.composites.get(node.operation) if network.is_builtin(node) else None
        fits = fused is not None and accepts(fused, node, *operands, **node.attributes)
        result = fused(node, *operands, **node.attributes) if fused and fits else NotImplemented
        return self._follow(node.recipe, node, operands) if result is NotImplemented else result

    def _pull_back(self, node: Node, network: Graph, cotangent: Any, operands: Sequence[Any]) -> list[Any]:
        """By the node's own rules, which are no derivative of its recipe."""
        tape, types = Tape(), [network.nodes[number] for number in (node.number, *node.operands)]
        seed, *inputs = (tape.input(f"x{at}", each.shape, each.dtype) for at, each in enumerate(types))
        result = Value(_core.apply_again(network._handle, node.number, [each._handle for each in inputs]))
        passing = [at for at, passes in enumerate(node.passes_cotangent) if passes]
        gradients = tape.vjp(result, seed, [inputs[at] for at in passing])
        rules = tape.seal()
        numbers = {at: rules.node(each).number for at, each in zip(passing, gradients, strict=True)}
        values = self.walk(rules, dict(enumerate([cotangent, *operands])), numbers.values())
        return [values[numbers[at]] if at in numbers else None for at in range(len(operands))]

    def _follow(self, recipe: Graph, node: Node, operands: Sequence[Any]) -> Any:
        """A recipe is written for the range and precision of f64, and so runs in f64 here too."""
        inputs = map(recipe.node, recipe.input_names)
        leaves = {
            each.number: self.cast(operand, each) for each, operand in zip(inputs, operands, strict=True)
        }
        result = recipe.node(recipe.output_names[0]).number
        return self.cast(self.walk(recipe, leaves, [result])[result], node)


def ancestors(network: Graph, roots: Iterable[int]) -> list[Node]:
    """In recording order, with the roots."""
    needed = set(roots)
    for node in reversed(network.nodes):
        if node.number in needed:
            needed.update(node.operands)
    return [node for node in network.nodes if node.number in needed]


@dataclasses.dataclass(frozen=True)
class Request:
    """A job by the numbers of its nodes."""

    values: dict[str, int]
    #: By their grad/<name>.
    gradients: dict[str, int]
    target: int | None
    #: All of those.
    roots: list[int]
    #: The parameters and inputs that are needed or differentiated by.
    leaves: dict[int, Array]

    @classmethod
    def of(cls, job: Job, inner_gradients: bool) -> "Request":
        network, values = job.network, job.value_names()
        target = None if job.grad is None else network.node(job.grad)
        gradients: dict[str, int] = {}
        if target is not None:
            names = network.names
            wrt = {name: names[name] for name in network.differentiable_names}
            if inner_gradients and job.intermediates:
                reached = _reached(network, target, set(wrt.values()))
                wrt |= {name: number for name, number in values.items() if number in reached}
            gradients = {GRADIENT + name: number for name, number in wrt.items()}
        roots = [*values.values(), *gradients.values(), *([] if target is None else [target.number])]
        variables = (node for node in ancestors(network, roots) if node.operation in ("parameter", "input"))
        leaves = {node.number: job.leaf(node) for node in variables if not node.operands}
        return cls(values, gradients, None if target is None else target.number, roots, leaves)


def _reached(network: Graph, target: Node, sources: set[int]) -> set[int]:
    """The nodes that a cotangent passes on its way from the target to any of the sources."""

    def passing(node: Node) -> list[int]:
        return [number for number, passes in zip(node.operands, node.passes_cotangent, strict=True) if passes]

    above, below = set(sources), {target.number}
    for node in network.nodes:
        if above.intersection(passing(node)):
            above.add(node.number)
    for node in reversed(network.nodes):
        if node.number in below:
            below.update(passing(node))
    return (above & below) - {target.number}


def span(start: Ints, step: Ints, shape: Sequence[int]) -> tuple[tuple[slice, ...], Ints]:
    """The elements start + i * step as slices that ascend, and the axes to flip after taking them."""
    slices = []
    for first, stride, count in zip(start, step, shape, strict=True):
        low, high = sorted((first, first + (count - 1) * stride))
        slices.append(slice(low, high + 1, abs(stride) or 1) if count > 0 else slice(0, 0))
    return tuple(slices), [axis for axis, stride in enumerate(step) if stride < 0]


def taps(image: Sequence[int], window: Window) -> Array:
    """[positions..., taps...]: the row-major place in the image of each tap of a window with no padding."""
    reach = [(extent - 1) * step + 1 for extent, step in zip(window.size, window.dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(math.prod(image)).reshape(image), reach)
    return windows[tuple(slice(None, None, step) for step in [*window.stride, *window.dilation])]


def by_channel(vector: Any, rank: int) -> Any:
    """So that it broadcasts along axis 1."""
    return vector.reshape(-1, *[1] * (rank - 2))


def shares_heads(q: Any, other: Any) -> bool:
    """Whether each head of the keys or values serves several heads of the queries."""
    return bool(min(q.ndim, other.ndim) >= 3 and q.shape[-3] > other.shape[-3])


def causal_mask(queries: int, keys: int, window: int) -> Array:
    seen = np.tri(queries, keys, dtype=bool)
    return seen & ~np.tri(queries, keys, -window, dtype=bool) if window else seen


#: By a loss's attribute "reduction".
REDUCTIONS = ("none", "mean", "sum")
