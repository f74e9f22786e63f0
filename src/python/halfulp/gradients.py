"""Values whose gradient is not the derivative of what computed them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NoReturn

from . import _core, ops
from .arrays import DTYPES, is_floating
from .errors import UnsupportedError
from .network import Network
from .recipe import Recipe
from .value import Value

#: The name of each such composite. Its value is its first operand.
CUSTOM_GRADIENT = "custom_gradient"
_HIGHEST_ORDER = 3

_Rule = Callable[..., Value] | Literal[False]


def _first(value: Value, *_: Value) -> Value:
    return value


def in_one_dtype(values: Sequence[Value]) -> list[Value]:
    """As a recipe needs its floats. No value changes."""
    floats = {each.dtype for each in values if is_floating(each.dtype)}
    wide = DTYPES["f64"] if DTYPES["f64"] in floats else DTYPES["f32"]
    return [each.astype(wide) if len(floats) > 1 and is_floating(each.dtype) else each for each in values]


_WITH_GRADIENT_OF = Recipe(CUSTOM_GRADIENT, _first, [False, lambda cotangent, *_: cotangent])


def with_gradient_of(value: Value, carrier: Value) -> Value:
    """What a write leaves that autograd did not see: `value`, whose cotangent goes on to `carrier`."""
    return _WITH_GRADIENT_OF(value, carrier)


def _packed(values: Sequence[Value]) -> Value:
    """A recipe has one result, and a backward need not treat its cotangents one by one."""
    return values[0] if len(values) == 1 else ops.concat([each.reshape(-1) for each in values])


def _unpacked(packed: Value, shapes: Sequence[tuple[int, ...]]) -> list[Value]:
    if len(shapes) == 1:
        return [packed]
    parts = ops.split(packed, [math.prod(shape) for shape in shapes])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _applied(recipe: Recipe, outputs: Sequence[Value], operands: Sequence[Value]) -> list[Value]:
    widened = in_one_dtype([*outputs, *operands])
    packed = recipe(_packed(widened[: len(outputs)]), *widened[len(outputs) :])
    results = _unpacked(packed, [each.shape for each in outputs])
    return [result.astype(output.dtype) for result, output in zip(results, outputs, strict=True)]


def refusal(reason: str) -> Callable[..., NoReturn]:
    """A rule or a hook that makes the gradient through it an error."""

    def refuse(*_: object) -> NoReturn:
        raise UnsupportedError(reason)

    return refuse


def refusing(reason: str, outputs: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """`outputs`, with an error for any gradient that would go through them to `inputs`."""
    rules: list[_Rule] = [refusal(reason)] * len(inputs)
    return _applied(Recipe(CUSTOM_GRADIENT, _first, [False, *rules]), outputs, inputs)


def _replayed(network: Network, output: str, argument: Callable[[int], Value], beside: Value) -> Value:
    """An output of the network, recorded again on the tape of `beside`. Its inputs are its first nodes."""
    needed = {network.node(output).number}
    for node in reversed(network.nodes):
        if node.number in needed:
            needed.update(node.operands)
    values: dict[int, Value] = {}
    for node in (network.nodes[number] for number in sorted(needed)):
        if node.operands:
            operands = [values[number]._handle for number in node.operands]
            value = Value(_core.apply_again(network._handle, node.number, operands))
            if is_floating(node.dtype) and not any(node.passes_cotangent):
                value = ops.stop_gradient(value)
        elif node.value is None:
            value = argument(node.number).astype(node.dtype)
        else:
            value = beside.constant(node.value)
        values[node.number] = value
    return value.astype("f64")


def with_backward(
    backward: Network, outputs: Sequence[Value], inputs: Sequence[Value], context: Sequence[Value]
) -> list[Value]:
    """`outputs`, whose gradients reach `inputs` through `backward`.

    That takes a cotangent for each output, then the outputs, the inputs and the context. Its output "0" is
    the gradient of the first input, and so on; one that it lacks gets none.
    """
    shapes, names = [each.shape for each in outputs], [str(at) for at in range(len(inputs))]

    def recipe(order: int) -> Recipe:
        rules: list[_Rule] = [name in backward and functools.partial(rule, order, name) for name in names]
        return Recipe(CUSTOM_GRADIENT, _first, [False, *rules])

    def rule(order: int, output: str, cotangent: Value, *operands: Value) -> Value:
        if order > _HIGHEST_ORDER:
            raise UnsupportedError(f"a backward that reads its outputs is followed to order {_HIGHEST_ORDER}")

        def argument(at: int) -> Value:
            if at < len(shapes):
                return _unpacked(cotangent, shapes)[at]
            if at < 2 * len(shapes):
                # Through the operation again, so that the next derivative sees how an output came about.
                return _unpacked(recipe(order + 1)(*operands), shapes)[at - len(shapes)]
            return operands[1 + at - 2 * len(shapes)]

        return _replayed(backward, output, argument, cotangent)

    return _applied(recipe(1), outputs, [*inputs, *context])
