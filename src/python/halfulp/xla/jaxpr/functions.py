"""The functions of JAX that are one operation here.

A name or a last step only suggests a function and its arguments. It is recognised if JAX's own function,
traced for those arguments, gives the same steps. Anything else is imported step by step.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import nn

from ... import ops
from ...arrays import Array, array
from ...value import Value
from ..lowerings import relu6
from .matching import Matcher
from .programs import Origin, Step, Term

Ints = tuple[int, ...]
#: No function that is looked for has as many values.
_SEARCHED = 64


@dataclasses.dataclass(frozen=True)
class Guess:
    """That a value is `function(*operands, *numbers, **options)`. `record` takes the operands."""

    function: Callable[..., Any]
    operands: Sequence[Term]
    record: Callable[..., Value]
    numbers: Sequence[float] = ()
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


class _Elementwise(NamedTuple):
    function: Callable[..., Any]
    #: It takes the same numbers after its operands.
    record: Callable[..., Value]
    operands: int = 1


_ELEMENTWISE = {
    "relu": _Elementwise(nn.relu, ops.relu),
    "relu6": _Elementwise(nn.relu6, relu6),
    "leaky_relu": _Elementwise(nn.leaky_relu, ops.leaky_relu),
    "softplus": _Elementwise(nn.softplus, ops.softplus),
    "soft_sign": _Elementwise(nn.soft_sign, ops.softsign),
    "log_sigmoid": _Elementwise(nn.log_sigmoid, ops.log_sigmoid),
    "silu": _Elementwise(nn.silu, ops.silu),
    "mish": _Elementwise(nn.mish, ops.mish),
    "elu": _Elementwise(nn.elu, ops.elu),
    "celu": _Elementwise(nn.celu, ops.celu),
    "selu": _Elementwise(nn.selu, ops.selu),
    "hard_sigmoid": _Elementwise(nn.hard_sigmoid, ops.hard_sigmoid),
    "hard_silu": _Elementwise(nn.hard_silu, ops.hard_swish),
    "logaddexp": _Elementwise(jnp.logaddexp, ops.logaddexp, 2),
    "sinc": _Elementwise(jnp.sinc, ops.sinc),
    "i0": _Elementwise(jnp.i0, ops.i0),
    "logit": _Elementwise(jax.scipy.special.logit, ops.logit),
    "log_ndtr": _Elementwise(jax.scipy.special.log_ndtr, ops.log_ndtr),
    "det": _Elementwise(jnp.linalg.det, ops.det),
}


def as_written(number: Array) -> float:
    """The shortest decimal that rounds to it. JAX has rounded the number that the user wrote."""
    decimals = (float(f"{float(number):.{digits}g}") for digits in range(1, 18))
    return next((each for each in decimals if array(each, number.dtype) == number), float(number))


def _nearest_reduction(term: Term | None, x: Term | None = None) -> Step | None:
    """Among the steps that compute `term` from x."""
    terms = [term]
    for each in terms:
        if each is None or each is x or each.step is None or len(terms) > _SEARCHED:
            continue
        if each.step.name.startswith("reduce_") and "axes" in each.step.params:
            return each.step
        terms += each.step.operands
    return None


def _reduced_axes(term: Term, x: Term) -> Ints:
    step = _nearest_reduction(term, x)
    return tuple(map(int, step.params["axes"])) if step else ()


def _reduction(
    function: Callable[..., Any], record: Callable[..., Value], term: Term, x: Term | None, **options: Any
) -> Iterator[Guess]:
    if x is not None and (axes := _reduced_axes(term, x)):
        keep = len(term.shape) == len(x.shape)
        named = {"axis": axes, "keepdims": keep, **options}
        yield Guess(function, [x], lambda x: record(x, axes, keep, **options), options=named)


def _along_an_axis(
    function: Callable[..., Any], record: Callable[..., Value], term: Term, x: Term | None
) -> Iterator[Guess]:
    if x is not None and (axes := _reduced_axes(term, x)) and len(axes) == 1:
        yield Guess(function, [x], lambda x: record(x, axes[0]), options={"axis": axes[0]})


def _standardize(term: Term, x: Term, eps: float = 1e-5) -> Iterator[Guess]:
    if axes := _reduced_axes(term, x):
        for algorithm in ("fast", "stable"):
            options = {"axis": axes, "epsilon": eps, "algorithm": algorithm}
            yield Guess(nn.standardize, [x], lambda x: ops.layer_norm(x, eps=eps, axes=axes), options=options)


def _by_name(term: Term, origin: Origin) -> Iterator[Guess]:
    """The functions that JAX jits, or gives a rule."""
    entry = _ELEMENTWISE.get(origin.name)
    count = entry.operands if entry else 1
    operands, given = origin.operands[:count], [each.number for each in origin.operands[count:]]
    if not operands or any(each is None for each in given):
        return
    x, numbers = operands[0], [as_written(each) for each in given if each is not None]
    if entry:
        yield Guess(entry.function, operands, lambda *given: entry.record(*given, *numbers), numbers)
    elif origin.name == "log_softmax":
        yield from _along_an_axis(nn.log_softmax, ops.log_softmax, term, x)
    elif origin.name == "_softmax":
        yield from _along_an_axis(nn.softmax, ops.softmax, term, x)
    elif origin.name == "standardize":
        yield from _standardize(term, x, *numbers[:1])
    elif origin.name == "norm":
        yield from _reduction(jnp.linalg.vector_norm, ops.norm, term, x)
    elif origin.name in ("_var", "_std") and len(numbers) == 1:
        pair = (jnp.var, ops.variance) if origin.name == "_var" else (jnp.std, ops.standard_deviation)
        # JAX gives NaN where no degree of freedom is left.
        if numbers[0] * term.aval.size < x.aval.size:
            correction = int(numbers[0]) if origin.operands[1].dtype.kind in "iu" else numbers[0]
            yield from _reduction(*pair, term, x, correction=correction)


def _reduced(term: Term) -> Term | None:
    """What the reduction at the head of `term` reads, before any widening."""
    inner: Term | None = term
    while inner is not None and inner.step is not None:
        name, inner = inner.step.name, inner.operand(0)
        if name in ("reduce_sum", "reduce_prod") and inner is not None:
            return inner if inner.dtype == term.dtype else inner.operand(0)
        if name not in ("convert_element_type", "div", "broadcast_in_dim"):
            break
    return None


def _by_last_steps(term: Term) -> Iterator[Guess]:
    """The functions that leave only their steps in a jaxpr."""
    if term.is_from("div") and term.is_from("exp", 0):
        yield from _along_an_axis(nn.softmax, ops.softmax, term, term.operand(0, 0, 0))
    if term.is_from("mul") and term.is_from("tanh", 1, 1, 1) and (x := term.operand(0)):
        yield Guess(nn.gelu, [x], ops.gelu_tanh)
    if term.is_from("mul") and term.is_from("erfc", 1) and (x := term.operand(0, 1)):
        yield Guess(nn.gelu, [x], ops.gelu, options={"approximate": False})
    if term.is_from("add") and term.is_from("log", 0) and term.is_from("stop_gradient", 1):
        largest = _nearest_reduction(term.operand(1))
        yield from _reduction(nn.logsumexp, ops.logsumexp, term, largest.operands[0] if largest else None)
    if term.is_from("log", 0) and (x := term.operand(0, 0)):
        yield from (Guess(jnp.log2, [x], ops.log2), Guess(jnp.log10, [x], ops.log10))
    if term.is_from("div") or term.is_from("convert_element_type"):
        x = _reduced(term)
        yield from _reduction(jnp.mean, ops.mean, term, x)
        # Of a narrow dtype these are taken in f32, and would be rounded twice.
        yield from _reduction(jnp.sum, ops.sum, term, x)
        yield from _reduction(jnp.prod, ops.prod, term, x)


def _holds(guess: Guess, term: Term, matcher: Matcher) -> bool:
    return all(each.dtype == term.dtype for each in guess.operands) and matcher.is_result(
        term, guess.function, guess.operands, *guess.numbers, **guess.options
    )


def recognised(term: Term, matcher: Matcher) -> Guess | None:
    """The outermost function whose result it is."""
    if not term.is_floating:
        return None
    named = (guess for origin in term.origins for guess in _by_name(term, origin))
    return next((each for each in (*named, *_by_last_steps(term)) if _holds(each, term, matcher)), None)
