"""JAX, with its own autodiff."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..arrays import Array, array
from ..errors import Error, UnsupportedError
from ..graph import Node
from .jax_operators import COMPOSITES, PRIMITIVES, as_dtype
from .job import Job
from .walk import Framework, Request

#: JAX declines these dtypes and shapes on purpose, with no exception class of their own.
_REFUSALS = ("failed to legalize", "zero-size array to reduction")

Values = dict[int, jax.Array]
#: Takes a function of trees of arrays, and gives what runs in its place, as `jax.jit` does.
Compiler: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Jax(Framework):
    name = "jax"
    primitives = PRIMITIVES
    composites = COMPOSITES

    def array(self, value: Array) -> jax.Array:
        # `jnp.array` would compile a copy for each type.
        return jax.device_put(value)

    def cast(self, value: jax.Array, node: Node) -> jax.Array:
        return as_dtype(value, node.dtype)

    def with_gradients(self, operands: Sequence[jax.Array], pullback: Any) -> Any:
        first = jax.custom_vjp(lambda *given: given[0])
        first.defvjp(
            lambda *given: (given[0], given), lambda given, cotangent: tuple(pullback(cotangent, given))
        )
        return first(*operands)


@jax.custom_jvp
def _probed(value: jax.Array, probe: jax.Array) -> jax.Array:
    """The value. The gradient by the probe is the value's cotangent, which JAX gives in no other way."""
    return value


@functools.partial(_probed.defjvp, symbolic_zeros=True)
def _probed_jvp(primals: Sequence[jax.Array], tangents: Sequence[Any]) -> tuple[jax.Array, jax.Array]:
    """An array of zeros, or `+` for `lax.add`, would be compiled for each type, to no effect."""
    terms = [each for each in tangents if not isinstance(each, SymbolicZero)]
    return primals[0], functools.reduce(jax.lax.add, terms) if terms else tangents[0]


def run_job(job: Job, compiler: Compiler | None, barriers: bool = False) -> dict[str, Array]:
    """Eagerly, if there is no `compiler`.

    A compiler may compute a value twice, and return the copy that its consumers did not read. `barriers` stop
    that for each value that is asked for, and for its gradient.
    """
    request, framework, nodes = Request.of(job, inner_gradients=True), _Jax(), job.network.nodes
    held = set(request.values.values()) if barriers else set()

    def forward(probes: Values, leaves: Values) -> tuple[Any, Values]:
        def after(node: Node, value: jax.Array) -> jax.Array:
            value = jax.lax.optimization_barrier(value) if node.number in held else value
            return _probed(value, probes[node.number]) if node.number in probes else value

        values = framework.walk(job.network, leaves, request.roots, after)
        target = None if request.target is None else values[request.target]
        return target, {number: values[number] for number in request.values.values()}

    def compute(leaves: Values, seed: jax.Array | None) -> tuple[Values, Values]:
        if request.target is None:
            return {}, forward({}, leaves)[1]
        probes = {
            number: framework.array(np.zeros(nodes[number].shape, nodes[number].dtype))
            for number in request.gradients.values()
        }
        _, pullback, values = jax.vjp(lambda probes: forward(probes, leaves), probes, has_aux=True)
        return pullback(seed)[0], values

    try:
        with jax.enable_x64(True):
            leaves = {number: framework.array(value) for number, value in request.leaves.items()}
            seed = None if job.cotangent is None else framework.array(job.cotangent)
            gradients, values = (compiler(compute) if compiler else compute)(leaves, seed)
    except Error:
        raise
    except (RuntimeError, ValueError) as error:
        if not isinstance(error, NotImplementedError) and not any(text in str(error) for text in _REFUSALS):
            raise
        raise UnsupportedError(f"jax cannot run this model: {error}") from error
    results = {name: array(values[number]) for name, number in request.values.items()}
    return results | {name: array(gradients[number]) for name, number in request.gradients.items()}
