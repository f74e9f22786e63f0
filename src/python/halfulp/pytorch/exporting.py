"""From `torch.export`'s program to a network: its leaves, its outputs and their names."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ..arrays import to_torch
from ..errors import DTypeError, UnsupportedError, UsageError
from ..network import Network
from ..tape import Tape
from ..value import Value
from .tracing import Slot, Tracer


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    module = torch.nn.Module()
    try:
        inspect.signature(function)
        module.forward = function
    except ValueError:
        # `export` needs a signature, and torch's built-in functions have none.
        module.forward = lambda *input, **keywords: function(*input, **keywords)
    return module


def _example(leaf: Any) -> Any:
    """A tensor of its own for each argument, since `export` would make one input of two that are the same."""
    if isinstance(leaf, torch.Tensor):
        return leaf.detach()
    return to_torch(leaf) if isinstance(leaf, np.ndarray) or hasattr(leaf, "__dlpack__") else leaf


def export(module: Any, example_inputs: Any) -> torch.export.ExportedProgram:
    if not callable(module):
        raise DTypeError(f"from_torch takes a torch module or a function, but got {type(module).__name__}")
    if example_inputs is None:
        raise UsageError(
            "a torch module needs example inputs: a tensor, a tuple or a dict of keyword arguments"
        )
    if isinstance(example_inputs, Mapping):
        arguments, keywords = (), dict(example_inputs)
    else:
        arguments = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
        keywords = {}
    module = module if isinstance(module, torch.nn.Module) else _as_module(module)
    try:
        # Whether the caller is under no_grad is no part of the model.
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
            # They are about torch's own use of itself.
            warnings.filterwarnings("ignore", category=FutureWarning)
            warnings.filterwarnings("ignore", "The tensor attributes self._flat_weights")
            return torch.export.export(
                module, *pytree.tree_map(_example, (arguments, keywords)), strict=False
            )
    except Exception as error:
        raise UnsupportedError(f"torch.export failed: {type(error).__name__}: {error}") from error


def _leaves(program: torch.export.ExportedProgram, tape: Tape) -> list[Any]:
    """One for each placeholder. Tied parameters are one parameter with several names."""
    state = {**program.constants, **program.state_dict}
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    tied: dict[tuple[Any, ...], Slot] = {}
    leaves: list[Any] = []
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        example = node.meta.get("val")
        if spec.kind == InputKind.USER_INPUT and not isinstance(example, torch.Tensor):
            leaves.append(getattr(spec.arg, "value", example))
        elif spec.kind == InputKind.USER_INPUT:
            leaves.append(
                Slot(tape.input(_unused(tape, node.name), [int(n) for n in example.shape], example.dtype))
            )
        elif spec.kind == InputKind.PARAMETER:
            tensor = state[spec.target]
            identity = (tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride())
            if identity in tied:
                tape.name(tied[identity].read(), spec.target)
            else:
                tied[identity] = Slot(tape.parameter(spec.target, tensor))
            leaves.append(tied[identity])
        elif spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            constant = tape.constant(state[spec.target])
            leaves.append(
                Slot(tape.name(constant, spec.target) if spec.kind == InputKind.BUFFER else constant)
            )
        else:
            raise UnsupportedError(f"the exported program takes {node.name}, a {spec.kind.name.lower()}")
    return leaves


def _unused(tape: Tape, name: str) -> str:
    while name in tape:
        name += "_"
    return name


def _key_text(key: Any) -> str:
    return str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))))


def _default_names(program: torch.export.ExportedProgram, count: int) -> list[str]:
    shape = pytree.tree_unflatten(list(range(count)), program.call_spec.out_spec)
    names = ["output"] * count
    for path, position in pytree.tree_flatten_with_path(shape)[0]:
        keys = [_key_text(key) for key in path]
        if isinstance(position, int):
            names[position] = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
    return names


def _list_outputs(
    program: torch.export.ExportedProgram, tape: Tape, results: Sequence[Any], names: Sequence[str] | None
) -> None:
    specs = program.graph_signature.output_specs
    returned = [
        result for result, spec in zip(results, specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT
    ]
    defaults = _default_names(program, len(returned))
    outputs = [
        (name, value) for name, value in zip(defaults, returned, strict=True) if isinstance(value, Value)
    ]
    if names is not None and (isinstance(names, str) or len(names) != len(outputs)):
        raise UsageError(
            f"output_names is {names!r}, but the module's outputs are {[name for name, _ in outputs]}"
        )
    for position, (default, value) in enumerate(outputs):
        tape.output(value, _unused(tape, default) if names is None else names[position])


def convert(module: Any, example_inputs: Any, output_names: Sequence[str] | None) -> Network:
    program = module if isinstance(module, torch.export.ExportedProgram) else export(module, example_inputs)
    tape = Tape()
    tracer = Tracer(tape)
    results = tracer.run(program.graph_module, _leaves(program, tape))
    if tracer.unsupported:
        listed = "; ".join(f"{operator}{why}" for operator, why in tracer.unsupported.items())
        raise UnsupportedError(f"halfulp has no meaning for these ATen operators: {listed}")
    _list_outputs(program, tape, results, output_names)
    for name, value in tracer.module_outputs():
        if name not in tape:
            tape.name(value, name)
    return tape.seal()
