"""From a source to a network: its leaves, its outputs and their names."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import borrowed, holds_pairs
from ..errors import UnsupportedError, UsageError
from ..names import call_of, unused
from ..network import Network, Tape
from ..value import Value
from .recording.isolation import isolated
from .recording.program import Program
from .recording.source import Source
from .recording.steps import Layout, Leaf, ModuleResult, Operation, Recording, operands_of
from .storage import Slot
from .tracing import Computation, Tracer


@dataclasses.dataclass(frozen=True)
class Imported:
    """A network, and how it corresponds to the source that it came from."""

    network: Network
    source: Source
    recording: Recording
    computations: dict[Operation, Computation]
    #: The submodules' results that have their names in the network, and those whose gradients have too.
    module_results: set[str]
    module_gradients: set[str]
    #: From the further names of those results to theirs.
    aliases: dict[str, str]


def _addresses(tensor: Tensor) -> Any:
    size = tensor.element_size()
    return (Layout.of(tensor).places()[:, None] * size + np.arange(size)).ravel()


def _refuse_written_aliases(recording: Recording) -> None:
    """In the network they are independent, so a write to one could not show in the other."""
    sharing: dict[int, list[Leaf]] = {}
    for leaf in recording.leaves:
        sharing.setdefault(leaf.originals[0].untyped_storage().data_ptr(), []).append(leaf)
    used = {id(each) for step in recording.steps for each in operands_of(step)}
    used.update(map(id, recording.outputs.values()))
    for leaves in sharing.values():
        written = [each for each in leaves if id(each.layout.storage) in recording.written]
        for one, other in itertools.product(written, leaves):
            is_pair = one is not other and id(other.tensor) in used
            if is_pair and np.isin(*(_addresses(each.originals[0]) for each in (one, other))).any():
                first, second = (repr(each.names[0]) if each.names else "a constant" for each in (one, other))
                raise UnsupportedError(
                    f"{first} is written in place, and shares its memory with {second}; clone one of them"
                )


def _slot(tape: Tape, leaf: Leaf, borrows: bool = False) -> Slot:
    if leaf.role == "input":
        value = tape.input(leaf.names[0], leaf.layout.shape, leaf.layout.dtype)
    elif holds_pairs(leaf.originals[0]) or leaf.layout.dtype == torch.float8_e8m0fnu:
        # Also if it is a parameter, since these hold no gradient.
        value = tape.constant(leaf.originals[0].detach().view(leaf.layout.dtype))
    elif leaf.role == "parameter":
        value = tape.parameter(leaf.names[0], borrowed(leaf.originals[0]) if borrows else leaf.originals[0])
    else:
        value = tape.constant(leaf.originals[0])
    for name in leaf.names:
        if name not in tape:
            tape.name(value, name)
    return Slot.fresh(value, leaf.layout, leaf.is_differentiable)


def _output_names(recording: Recording) -> list[str]:
    """What a submodule stored in a cache has its path in front, so that a fault there names the layer."""
    #: The submodule that made each tensor and did not return it, and the last that wrote to each storage.
    makers: dict[int, str] = {}
    writers: dict[int, str] = {}
    for step in recording.steps:
        if isinstance(step, Operation) and step.writes:
            writers |= {id(each.storage): step.module[0] for each in step.layouts}
        elif isinstance(step, Operation):
            for each in step.results:
                makers.setdefault(id(each), step.module[0])
        elif isinstance(step, ModuleResult):
            makers |= {id(each): "" for each in step.tensors.values() if makers.get(id(each)) == step.call}
    names = []
    for name, tensor in recording.outputs.items():
        path = writers.get(id(tensor.untyped_storage()), makers.get(id(tensor)))
        names.append(f"{path}:{name}" if path and id(tensor) in recording.held else name)
    return names


def _list_outputs(tape: Tape, outputs: dict[str, Value], names: Sequence[str] | None) -> None:
    if names is not None and (isinstance(names, str) or len(names) != len(outputs)):
        raise UsageError(f"output_names is {names!r}, but the module's outputs are {list(outputs)}")
    for position, (default, value) in enumerate(outputs.items()):
        tape.output(value, unused(default, tape) if names is None else names[position])


def _aliases(recording: Recording) -> dict[str, str]:
    """A call also gives its own name to a part of its result, if no other is a tensor or is read after it."""
    read, aliases = set(map(id, recording.outputs.values())), {}
    for step in reversed(recording.steps):
        read.update(map(id, operands_of(step)))
        if isinstance(step, ModuleResult) and not step.input_of and step.call not in step.tensors:
            names = [name for name, each in step.tensors.items() if id(each) in read] or list(step.tensors)
            if len({id(step.tensors[name]) for name in names}) == 1:
                aliases[step.call] = names[0]
            aliases |= {alias: name for alias, name in step.aliases.items() if alias not in step.tensors}
    return aliases


def _name_results(tape: Tape, results: Mapping[str, Value], aliases: Mapping[str, str]) -> set[str]:
    """Returns the names that no input, weight or output had taken."""
    named = {name for name in [*results, *aliases] if name not in tape and aliases.get(name, name) in results}
    for name, value in results.items():
        # The shortest comes first, and is the node's own.
        for each in (call_of(name), name):
            if each in named and aliases.get(each, each) == name and each not in tape:
                tape.name(value, each)
    for alias, name in aliases.items():
        if alias in named and alias not in tape:
            tape.name(results[name], alias)
    return named


def source_of(code: Any, example_inputs: Any) -> Source:
    if isinstance(code, Source):
        return code
    return Program(code) if isinstance(code, torch.export.ExportedProgram) else Source(code, example_inputs)


def import_recording(
    source: Source,
    recording: Recording,
    output_names: Sequence[str] | None,
    make_tracer: Callable[[Tape, Callable[[Tensor], Slot | None]], Tracer],
) -> Imported:
    with isolated():
        _refuse_written_aliases(recording)
        tape = Tape()
        constants = {id(leaf.tensor): leaf for leaf in recording.leaves if leaf.role == "constant"}
        tracer = make_tracer(
            tape, lambda each: _slot(tape, constants[id(each)]) if id(each) in constants else None
        )
        for leaf in recording.leaves:
            if leaf.role != "constant":
                tracer.give(leaf.tensor, _slot(tape, leaf, source.lends_weights))
        tracer.run(recording.steps)
    values = (tracer.slot(each).read() for each in recording.outputs.values())
    _list_outputs(tape, dict(zip(_output_names(recording), values, strict=True)), output_names)
    aliases = _aliases(recording)
    named = _name_results(tape, tracer.module_results, aliases)
    aliases = {alias: name for alias, name in aliases.items() if alias in named}
    own_gradients = {name for name in named if aliases.get(name, name) in tracer.own_gradients}
    return Imported(tape.seal(), source, recording, tracer.computations, named, own_gradients, aliases)
