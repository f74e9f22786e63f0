"""JAX, with its own autodiff."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ..arrays import Array, array
from ..errors import UnsupportedError
from ..graph import Node
from .jax_operators import COMPOSITES, PRIMITIVES
from .job import Job
from .walk import Framework, Request

Values = dict[int, jax.Array]


class _Jax(Framework):
    name = "jax"
    primitives = PRIMITIVES
    composites = COMPOSITES

    def array(self, value: Array) -> jax.Array:
        return jnp.array(value)

    def cast(self, value: jax.Array, node: Node) -> jax.Array:
        return value.astype(node.dtype)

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


_probed.defjvp(lambda primals, tangents: (primals[0], tangents[0] + tangents[1]))


def run_job(job: Job, jit: bool) -> dict[str, Array]:
    request, framework, nodes = Request.of(job, inner_gradients=True), _Jax(), job.network.nodes

    def forward(probes: Values, leaves: Values) -> tuple[Any, Values]:
        def after(node: Node, value: jax.Array) -> jax.Array:
            return _probed(value, probes[node.number]) if node.number in probes else value

        values = framework.walk(job.network, leaves, request.roots, after)
        target = None if request.target is None else values[request.target]
        return target, {number: values[number] for number in request.values.values()}

    def compute(leaves: Values, seed: jax.Array | None) -> tuple[Values, Values]:
        if request.target is None:
            return {}, forward({}, leaves)[1]
        probes = {
            number: jnp.zeros(nodes[number].shape, nodes[number].dtype)
            for number in request.gradients.values()
        }
        _, pullback, values = jax.vjp(lambda probes: forward(probes, leaves), probes, has_aux=True)
        return pullback(seed)[0], values

    try:
        with jax.enable_x64(True):
            leaves = {number: framework.array(value) for number, value in request.leaves.items()}
            seed = None if job.cotangent is None else framework.array(job.cotangent)
            gradients, values = (jax.jit(compute) if jit else compute)(leaves, seed)
    except RuntimeError as error:
        if not isinstance(error, NotImplementedError) and "failed to legalize" not in str(error):
            raise
        raise UnsupportedError(f"jax cannot run this model: {error}") from error
    results = {name: array(values[number]) for name, number in request.values.items()}
    return results | {name: array(gradients[number]) for name, number in request.gradients.items()}
