"""A module or a function with its example arguments, and the names of what goes in and comes out."""

import collections
import contextlib
import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ...arrays import to_torch
from ...errors import DTypeError, UnsupportedError, UsageError
from ...network import Tape
from .isolation import Snapshot
from .steps import ModuleResult


class ModuleCalls:
    """Follows the calls of submodules, and names their results."""

    def __init__(self, report: Callable[[ModuleResult], None]) -> None:
        self._report = report
        self._counts: collections.Counter[str] = collections.Counter()
        self._open = [("", "")]

    @property
    def innermost(self) -> tuple[str, str]:
        """Its path and its class."""
        return self._open[-1]

    def enter(self, paths: Sequence[str], kind: str) -> None:
        """A module with several paths takes those under its caller in turn."""
        caller = self.innermost[0]
        near = [path for path in paths if path.startswith(f"{caller}.")] or paths
        self._open.append((min(near, key=self._counts.__getitem__), kind))

    def leave(self, result: Any) -> None:
        path, _ = self._open.pop()
        call = f"{path}@{self._counts[path]}" if self._counts[path] else path
        self._counts[path] += 1
        parts = {at: leaf for at, leaf in enumerate(pytree.tree_leaves(result)) if isinstance(leaf, Tensor)}
        named = {f"{call}:{at}" if len(parts) > 1 else call: part for at, part in parts.items()}
        self._report(ModuleResult(call, named))

    @contextlib.contextmanager
    def watching(self, root: torch.nn.Module) -> Iterator[None]:
        paths = collections.defaultdict(list)
        for path, module in root.named_modules(remove_duplicate=False):
            if path and not isinstance(module, torch.jit.ScriptModule):
                paths[module].append(path)
        with contextlib.ExitStack() as hooks:
            for module in paths:
                before = module.register_forward_pre_hook(
                    lambda called, _: self.enter(paths[called], type(called).__name__), prepend=True
                )
                hooks.enter_context(before)
                after = module.register_forward_hook(
                    lambda _, __, result: self.leave(result), always_call=True
                )
                hooks.enter_context(after)
            yield


def unused(name: str, taken: Container[str] | Tape) -> str:
    while name in taken:
        name += "_"
    return name


def _path_text(path: Sequence[Any]) -> list[str]:
    return [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]


def _by_parameter(function: Callable[..., Any], arguments: Sequence[Any]) -> dict[str, Any]:
    """The positional arguments under the names that the function gives them."""
    try:
        return dict(inspect.signature(function).bind_partial(*arguments).arguments)
    except (TypeError, ValueError):
        # torch's built-in functions have no signature.
        return {"input": tuple(arguments)}


def _as_tensor(leaf: Any) -> Any:
    is_array = isinstance(leaf, np.ndarray) or hasattr(leaf, "__dlpack__")
    return to_torch(leaf) if is_array and not isinstance(leaf, Tensor) else leaf


def _hides_tensors(leaf: Any) -> bool:
    with Snapshot() as snapshot:
        snapshot.keep(leaf)
        return bool(snapshot.tensors) and not isinstance(leaf, Tensor)


class Source:
    def __init__(self, function: Any, example_inputs: Any) -> None:
        if not callable(function):
            raise DTypeError(
                f"from_torch takes a torch module or a function, but got {type(function).__name__}"
            )
        if example_inputs is None:
            raise UsageError(
                "a torch module needs example inputs: a tensor, a tuple or a dict of keyword arguments"
            )
        if isinstance(example_inputs, Mapping):
            arguments, keywords = (), dict(example_inputs)
        else:
            arguments = (
                tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
            )
            keywords = {}
        is_module = isinstance(function, torch.nn.Module)
        self.function = function
        #: What gives parameters, buffers and submodules their names. A function has none.
        self.module = function if is_module else torch.nn.Module()
        leaves, self._structure = pytree.tree_flatten((arguments, keywords))
        self.arguments = [_as_tensor(leaf) for leaf in leaves]
        #: The names of the tensors among `arguments`, with their positions.
        self.inputs: dict[str, int] = {}
        self._name_inputs(self._argument_names(arguments, keywords))

    def _argument_names(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[str]:
        function = self.module.forward if self.function is self.module else self.function
        groups = _by_parameter(function, arguments), keywords
        return ["_".join(_path_text(path[1:])) for path, _ in pytree.tree_flatten_with_path(groups)[0]]

    def _name_inputs(self, names: Sequence[str]) -> None:
        state = [*self.module.named_parameters(remove_duplicate=False), *self.module.named_buffers()]
        taken = {name for name, _ in state}
        for position, (name, leaf) in enumerate(zip(names, self.arguments, strict=True)):
            if isinstance(leaf, Tensor):
                self.inputs[unused(name, taken | self.inputs.keys())] = position

    @property
    def examples(self) -> dict[str, Tensor]:
        return {name: self.arguments[position] for name, position in self.inputs.items()}

    def call(self, inputs: Mapping[str, Tensor], calls: ModuleCalls | None = None) -> Any:
        leaves = list(self.arguments)
        for name, position in self.inputs.items():
            leaves[position] = inputs[name]
        return self._call(leaves, calls)

    def _call(self, leaves: list[Any], calls: ModuleCalls | None) -> Any:
        arguments, keywords = pytree.tree_unflatten(leaves, self._structure)
        with calls.watching(self.module) if calls else contextlib.nullcontext():
            return self.function(*arguments, **keywords)


def named_outputs(result: Any) -> dict[str, Tensor]:
    """By their keys or fields, else "output", or "output_0", "output_1" and so on."""
    outputs: dict[str, Tensor] = {}
    for path, leaf in pytree.tree_flatten_with_path(result)[0]:
        keys = _path_text(path)
        name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        if isinstance(leaf, Tensor):
            outputs[unused(name, outputs)] = leaf
        elif isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool):
            raise UnsupportedError(f"the result {name!r} is a number read from a tensor; return the tensor")
        elif _hides_tensors(leaf):
            raise UnsupportedError(
                f"the result {name!r} is a {type(leaf).__name__} that holds tensors; "
                "return them in a tuple or a dict, or leave it out (use_cache=False, in transformers)"
            )
    return outputs
