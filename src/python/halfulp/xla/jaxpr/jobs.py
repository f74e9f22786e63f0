"""A user's JAX function in the place of a backend."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax

from ...arrays import Array, array
from ...backends.job import GRADIENT, Job
from ...errors import UsageError
from ...names import COMPILED
from .importing import Imported
from .running import Arrays, compiled, differentiable
from .source import Source
from .watching import layer_by_layer


class Ran(NamedTuple):
    #: Under the network's names. Where layers were watched, what the function gave unwatched is `COMPILED`.
    tensors: dict[str, Array]
    #: The outputs under differentiation, where a `custom_vjp` runs another function, if their bits differ.
    again: dict[str, Array]
    weights: Arrays


def _like(example: Any, value: Array) -> Any:
    """With the example's devices, and weakly typed if that is."""
    if array(example).tobytes() == value.tobytes():
        return example
    if example.weak_type:
        return jax.numpy.full_like(example, value)
    return jax.device_put(value, example.sharding)


def _paired(theirs: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """By name if both sides have the same, and otherwise in order if they have as many."""
    is_ordered = set(theirs) != set(ours) and len(theirs) == len(ours)
    return dict(zip(theirs, ours if is_ordered else theirs, strict=True))


def _paired_results(theirs: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """A key that both sides have means the same, whatever the others are called."""
    rest = _paired(
        [each for each in theirs if each not in ours], [each for each in ours if each not in theirs]
    )
    return {name: rest.get(name, name) for name in theirs}


def _arrays(job: Job, source: Source, inputs: dict[str, str]) -> Arrays:
    if not set(inputs.values()) <= job.feeds.keys():
        raise UsageError(f"the function takes {list(inputs)}, but the model was given {list(job.feeds)}")
    given = {name: job.feeds[ours] for name, ours in inputs.items()}
    if not job.has_initial_parameters:
        given |= {name: job.parameters[name] for name in source.weights if name in job.parameters}
    return source.arrays | {name: _like(source.arrays[name], each) for name, each in given.items()}


def run_job(job: Job, function: Any, arguments: Any, imported: Imported | None) -> Ran:
    """`imported` is what the job's network was made of, if that was JAX code."""
    source, network = imported.source.of(function) if imported else Source(function, arguments), job.network
    inputs = _paired(source.inputs, network.input_names)
    ours = dict(zip(imported.keys if imported else network.output_names, network.output_names, strict=True))
    with jax.enable_x64(source.has_x64):
        arrays = _arrays(job, source, inputs)
        run = compiled(source, differentiable(arrays))
        plain = run(arrays, {})
        outputs = {name: ours.get(key, name) for name, key in _paired_results(plain.values, ours).items()}
        if job.grad is not None and job.grad not in outputs.values():
            raise UsageError(f"grad is {job.grad!r}, but must be one of the outputs {list(outputs.values())}")
        # A result of another shape is reported as that, and is not differentiated.
        seeds = {
            name: job.cotangent
            for name, each in plain.values.items()
            if outputs[name] == job.grad and each.shape == network.node(outputs[name]).shape
        }
        whole = run(arrays, seeds) if seeds else plain
        watched = imported and layer_by_layer(source, imported, network, arrays, seeds)

    def named(values: Arrays, gradients: Arrays) -> dict[str, Array]:
        tensors = {outputs.get(name, name): each for name, each in values.items()}
        return tensors | {GRADIENT + inputs.get(name, name): each for name, each in gradients.items()}

    tensors = named(plain.values, whole.gradients)
    if watched:
        tensors = named(*watched) | {COMPILED + name: each for name, each in tensors.items()}
    is_same = all(each.tobytes() == whole.values[name].tobytes() for name, each in plain.values.items())
    weights = {name: arrays[name] for name in source.weights}
    return Ran(tensors, {} if is_same else named(whole.values, {}), weights)
