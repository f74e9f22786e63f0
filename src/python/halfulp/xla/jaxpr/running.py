"""Runs a source in JAX, under `jit`, as its user would."""

import collections
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ...arrays import Array, array, is_floating, is_storage_only
from ...backends.job import GRADIENT, Job
from ...errors import UsageError
from ...pytorch.names import COMPILED, path_of
from .importing import Imported
from .layers import layers_of
from .programs import Program, Step
from .source import Source

Arrays = dict[str, Any]


class Results(NamedTuple):
    values: dict[str, Array]
    gradients: dict[str, Array]


def differentiable(arrays: Mapping[str, Any]) -> list[str]:
    return [
        name for name, each in arrays.items() if is_floating(each.dtype) and not is_storage_only(each.dtype)
    ]


def compiled(
    function: Callable[[Arrays], Arrays], wrt: Collection[str] = ()
) -> Callable[[Arrays, Arrays], Results]:
    """A function of the arrays and of cotangents for some results. Without those it differentiates nothing."""

    def compute(arrays: Arrays, cotangents: Arrays) -> tuple[Arrays, Arrays]:
        def forward(varied: Arrays) -> tuple[Arrays, Arrays]:
            results = function(arrays | varied)
            return {name: results[name] for name in cotangents}, collections.OrderedDict(results)

        if not cotangents:
            return forward({})[1], {}
        targets, pullback, results = jax.vjp(forward, {name: arrays[name] for name in wrt}, has_aux=True)
        return results, pullback(
            {name: cotangents[name].astype(each.dtype) for name, each in targets.items()}
        )[0]

    jitted = jax.jit(compute)
    return lambda *given: Results(*({name: array(x) for name, x in each.items()} for each in jitted(*given)))


@jax.custom_jvp
def _watched(value: Any, probe: Any) -> Any:
    """The gradient by the probe is the value's cotangent. Without the barriers, XLA may hand out another
    rounding of either than its readers got.
    """
    return jax.lax.optimization_barrier(value)


_watched.defjvp(
    lambda primals, tangents: (_watched(*primals), jax.lax.optimization_barrier(tangents[0] + tangents[1]))
)


def _shared_layers(program: Program, imported: Imported, job: Job) -> dict[str, Any]:
    """The terms that mean the same in the network: they have one name, as many calls and one shape."""
    theirs, network = layers_of(program), job.network
    counts = [collections.Counter(map(path_of, each)) for each in (theirs, layers_of(imported.program))]
    taken = {
        network.node(name).number
        for name in (*network.output_names, *network.input_names, *network.parameter_names)
    }
    shared = {}
    for name, term in theirs.items():
        if name in imported.first.layers and counts[0][path_of(name)] == counts[1][path_of(name)]:
            node = network.node(name)
            if (
                node.number not in taken
                and term not in program.outputs
                and (node.shape, node.dtype) == (term.shape, term.dtype)
            ):
                taken.add(node.number)
                shared[name] = term
    return shared


def _layer_by_layer(
    source: Source, imported: Imported, job: Job, arrays: Arrays, cotangents: Arrays
) -> Results | None:
    if not imported.first.layers:
        return None
    program, keys = source.trace()
    layers = _shared_layers(program, imported, job)
    if not layers:
        return None
    names = {term: name for name, term in layers.items()}
    probes = {name: np.zeros(term.shape, term.dtype) for name, term in layers.items() if term.is_floating}

    def forward(given: Arrays) -> Arrays:
        seen = {}

        def apply(step: Step, *operands: Any) -> list[Any]:
            results = step.evaluate(*operands)
            for at, term in enumerate(step.results):
                if name := names.get(term):
                    results[at] = seen[name] = (
                        _watched(results[at], given[name]) if name in probes else results[at]
                    )
            return results

        return (
            dict(zip(keys, program.evaluate([given[name] for name in source.arrays], apply), strict=True))
            | seen
        )

    wrt = [*differentiable(arrays), *(name for name in probes if imported.first.layers[name])]
    return compiled(forward, wrt)(arrays | probes, cotangents)


def _like(example: Any, value: Array) -> Any:
    """With the example's devices, and weakly typed if that is."""
    if array(example).tobytes() == value.tobytes() or example.shape != value.shape:
        return example
    return (
        jax.numpy.full_like(example, value) if example.weak_type else jax.device_put(value, example.sharding)
    )


def _paired(theirs: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """By name if both sides have the same, and otherwise in order if they have as many."""
    is_ordered = set(theirs) != set(ours) and len(theirs) == len(ours)
    return dict(zip(theirs, ours if is_ordered else theirs, strict=True))


class Ran(NamedTuple):
    #: Under the network's names. Where layers were watched, what the function gave unwatched is `COMPILED`.
    tensors: dict[str, Array]
    #: The outputs as they were under differentiation, where a `custom_vjp` runs another function.
    again: dict[str, Array]
    weights: Arrays


def run_job(job: Job, function: Any, arguments: Any, imported: Imported | None) -> Ran:
    """`imported` is what the job's network was made of, if that was JAX code."""
    source = imported.source.of(function) if imported else Source(function, arguments)
    inputs = _paired(source.inputs, job.network.input_names)
    if not set(inputs.values()) <= job.feeds.keys():
        raise UsageError(f"the function takes {list(inputs)}, but the model was given {list(job.feeds)}")
    given = {name: job.feeds[ours] for name, ours in inputs.items()}
    if not job.has_initial_parameters:
        given |= {name: job.parameters[name] for name in source.weights if name in job.parameters}
    with jax.enable_x64(source.has_x64):
        arrays = source.arrays | {name: _like(source.arrays[name], each) for name, each in given.items()}
        run = compiled(source, differentiable(arrays))
        plain = run(arrays, {})
        keys = imported.keys if imported else job.network.output_names
        ours = dict(zip(keys, job.network.output_names, strict=True))
        outputs = {name: ours.get(key, name) for name, key in _paired(plain.values, keys).items()}
        cotangents = {name: job.cotangent for name, own in outputs.items() if own == job.grad}
        if job.grad is not None and not cotangents:
            raise UsageError(f"grad is {job.grad!r}, but must be one of the outputs {list(outputs.values())}")
        # A result of another shape is reported as that.
        cotangents = {
            name: each for name, each in cotangents.items() if np.shape(each) == plain.values[name].shape
        }
        whole = run(arrays, cotangents) if cotangents else plain
        watched = (
            _layer_by_layer(source, imported, job, arrays, cotangents)
            if imported and job.intermediates
            else None
        )

    def named(values: Arrays, gradients: Arrays) -> dict[str, Array]:
        tensors = {outputs.get(name, name): each for name, each in values.items()}
        return tensors | {GRADIENT + inputs.get(name, name): each for name, each in gradients.items()}

    tensors, again = named(plain.values, whole.gradients), named(whole.values, {})
    if watched is not None:
        tensors = named(*watched) | {COMPILED + name: each for name, each in tensors.items()}
    is_same = all(each.tobytes() == whole.values[name].tobytes() for name, each in plain.values.items())
    return Ran(tensors, {} if is_same else again, {name: arrays[name] for name in source.weights})
