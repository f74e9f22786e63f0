"""Runs a function's jaxpr again, and keeps the values of its layers and the gradients by them."""

import collections
from typing import Any

import jax
import numpy as np

from ...names import path_of
from ...network import Network
from .importing import Imported
from .layers import layers_of, named_by_user
from .programs import Program, Step, Term
from .running import Arrays, Results, compiled, differentiable
from .source import Source


@jax.custom_jvp
def _watched(value: Any, probe: Any) -> Any:
    """The gradient by the probe is the value's cotangent. Without the barriers, XLA may hand out another
    rounding of either than its readers got.
    """
    return jax.lax.optimization_barrier(value)


@_watched.defjvp
def _tangent(primals: Any, tangents: Any) -> Any:
    return _watched(*primals), jax.lax.optimization_barrier(tangents[0] + tangents[1])


def _wiring(program: Program) -> list[Any]:
    """Each step's primitive and the places of its operands."""
    terms = [*program.inputs, *(each for step in program.steps for each in step.results)]
    places = {term: at for at, term in enumerate(terms)}
    return [(step.name, *map(places.get, step.operands)) for step in program.steps]


def _shared_layers(program: Program, imported: Imported, network: Network) -> dict[str, Term]:
    """The terms that mean the same in the network: they have one name, as many calls and one type."""
    is_alike = _wiring(program) == _wiring(imported.program)
    theirs, ours = map(layers_of if is_alike else named_by_user, (program, imported.program))
    counts = [collections.Counter(map(path_of, each)) for each in (theirs, ours)]
    ends = (*network.output_names, *network.input_names, *network.parameter_names)
    taken = {network.node(name).number for name in ends}
    shared: dict[str, Term] = {}
    for name, term in theirs.items():
        if name in imported.first.layers and counts[0][path_of(name)] == counts[1][path_of(name)]:
            node = network.node(name)
            is_new = node.number not in taken and term not in program.outputs
            if is_new and term.is_floating and (node.shape, node.dtype) == (term.shape, term.dtype):
                taken.add(node.number)
                shared[name] = term
    return shared


def layer_by_layer(
    source: Source, imported: Imported, network: Network, arrays: Arrays, cotangents: Arrays
) -> Results | None:
    """None if it has no layer in common with the import, or cannot be run from its jaxpr."""
    if not imported.first.layers:
        return None
    program, keys = source.trace()
    layers = _shared_layers(program, imported, network)
    # The writes to a mutable array are not among the steps that are kept.
    is_pure = all(
        isinstance(each.aval, jax.core.ShapedArray) for step in program.steps for each in step.operands
    )
    if not layers or not is_pure:
        return None
    names = {term: name for name, term in reversed(layers.items())}

    def forward(given: Arrays) -> Arrays:
        seen = {}

        def apply(step: Step, *operands: Any) -> list[Any]:
            results = step.evaluate(*operands)
            for at, term in enumerate(step.results):
                if name := names.get(term):
                    results[at] = seen[name] = _watched(results[at], given[name])
            return results

        outputs = program.evaluate([given[name] for name in source.arrays], apply)
        return dict(zip(keys, outputs, strict=True)) | seen

    probes = {name: np.zeros(term.shape, term.dtype) for term, name in names.items()}
    wrt = [*differentiable(arrays), *(name for name in probes if imported.first.layers[name])]
    try:
        return compiled(forward, wrt)(arrays | probes, cotangents)
    # A rule that closes over a traced value serves only while its function is traced.
    except (jax.errors.UnexpectedTracerError, TypeError):
        return None
